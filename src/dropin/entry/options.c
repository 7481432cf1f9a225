#include "dropin/entry/options.h"

#include "base/hash.h"
#include "base/numbers.h"
#include "codecs/registry.h"
#include "coll/negotiation.h"
#include "core/environment.h"
#include "dropin/compress/fallback.h"
#include "dropin/compress/report.h"
#include "options/layers.h"
#include "transport/over_mpi.h"

#include <unistd.h>

/* Library momentum would be missing from every call that stays exact, so the optimizer keeps it. */
static const char first_rules[] = "momentum=0";
static const char last_rules[] = "env=off; *: momentum=0";

/* An extension that Open MPI and MPICH share. */
__attribute__((weak)) int MPIX_Query_cuda_support(void);

static gsq_status find_cuda_support(bool *cuda_aware)
{
    const char *setting = getenv("GSQ_DROPIN_CUDA_AWARE");
    if (!setting || !*setting)
        *cuda_aware = MPIX_Query_cuda_support && MPIX_Query_cuda_support() == 1;
    else if (strcmp(setting, "0") == 0 || strcmp(setting, "1") == 0)
        *cuda_aware = *setting == '1';
    else
        return GSQ_FAIL(GSQ_ERR_OPTION, "GSQ_DROPIN_CUDA_AWARE must be 0 or 1, not '%.80s'",
                        setting);
    return GSQ_OK;
}

static const char *own_argument(void)
{
    const char *argument = getenv("GSQ_DROPIN_OPTIONS");
    return argument ? argument : "";
}

/* A rank without the memory to find out asks for the thread, which does no harm. */
bool gsq_job_asks_for_thread(void)
{
    gsq_options *options = NULL;
    gsq_status status = gsq_options_load(own_argument(), &options);
    bool asked = status == GSQ_OK ? gsq_options_context(options)->progress == GSQ_PROGRESS_THREAD
                                  : status == GSQ_ERR_MEMORY;
    gsq_options_free(options);
    return asked;
}

/* One text for every later context, whose own rank 0 may not have the job's environment. */
static char *join_options(const gsq_environment *environment)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    const char *parts[] = {first_rules,           own_argument(), environment->file_text,
                           environment->variable, last_rules,     gsq_fallback_rules};
    size_t size = 1, used = 0, mark = strlen(byte_order_mark);
    for (size_t i = 0; i < GSQ_COUNT_OF(parts); i++) {
        parts[i] = parts[i] ? parts[i] : "";
        parts[i] += strncmp(parts[i], byte_order_mark, mark) == 0 ? mark : 0;
        size += strlen(parts[i]) + 2;
    }
    char *text = gsq_calloc(size, 1);
    for (size_t i = 0; text && i < GSQ_COUNT_OF(parts); i++)
        used += (size_t)snprintf(text + used, size - used, "%s\n\n", parts[i]);
    return text;
}

/* The options are parsed first as the user wrote them, so that an error names its source. */
static gsq_status read_options(const gsq_group *world, char **statement, bool *warned)
{
    gsq_environment environment = {0};
    gsq_options *as_written = NULL;
    gsq_status status = gsq_environment_share(&environment, world, own_argument());
    if (status == GSQ_OK)
        status = find_cuda_support(&gsq_job.cuda_aware);
    if (status == GSQ_OK)
        status = gsq_environment_parse(&environment, own_argument(), NULL, "MPI_Init", &as_written,
                                       statement);
    if (status == GSQ_OK && !(gsq_job.options_text = join_options(&environment)))
        status = GSQ_ERR_MEMORY;
    if (status == GSQ_OK)
        status = gsq_options_load(gsq_job.options_text, &gsq_job.options);
    if (status == GSQ_OK && gsq_job.rank == 0)
        status = gsq_report_open_file(gsq_options_context(gsq_job.options)->report_file);
    if (status == GSQ_OK && gsq_job.rank == 0 && !*warned)
        *warned = gsq_options_warn_unread(as_written, true);
    gsq_options_free(as_written);
    gsq_environment_free(&environment);
    return status;
}

static void free_options(void)
{
    gsq_options_free(gsq_job.options);
    free(gsq_job.options_text);
    gsq_job.options = NULL;
    gsq_job.options_text = NULL;
}

/* Memory can be short for a moment while a host starts its ranks, so they all try again. */
static gsq_status agree_on_options(void)
{
    enum { ATTEMPTS = 8, FIRST_PAUSE_MICROSECONDS = 2000 };
    gsq_group world = gsq_group_of(gsq_job.world);
    bool warned = false;
    for (unsigned attempt = 0;; attempt++) {
        char *statement = NULL;
        gsq_status status = read_options(&world, &statement, &warned);
        status = gsq_negotiate(&world, status, statement ? statement : "");
        free(statement);
        if (status != GSQ_ERR_MEMORY || attempt + 1 == ATTEMPTS)
            return status;
        free_options();
        usleep(FIRST_PAUSE_MICROSECONDS << attempt);
    }
}

static bool is_own_glob(const char *glob)
{
    return strcmp(glob, "*") == 0 || gsq_fallback_owns(glob);
}

/* A trial is for all sums of a communicator, so it must not overrule a codec that a rule names. */
static bool leaves_all_to_auto(const gsq_options *options)
{
    for (const gsq_layer *layer = options->layers; layer < options->layers + options->layer_count;
         layer++) {
        const gsq_choice *choice = layer->choice;
        if (choice && choice->policy != GSQ_POLICY_AUTO && choice->codec != &gsq_codec_none &&
            !(layer->glob && gsq_fallback_owns(layer->glob)))
            return false;
    }
    return true;
}

gsq_status gsq_job_load_options(void)
{
    GSQ_TRY(agree_on_options());
    gsq_tensor_settings defaults;
    gsq_options_tensor(gsq_job.options, NULL, &defaults);
    gsq_job.min_size = gsq_max(defaults.min_size, 1);
    gsq_job.settings = gsq_options_context(gsq_job.options);
    if (defaults.momentum > 0)
        return GSQ_FAIL(GSQ_ERR_OPTION, "momentum cannot be used with the drop-in, since sums that "
                                        "stay exact would lack it; leave it to the optimizer");

    int level;
    PMPI_Query_thread(&level);
    gsq_job.any_thread = level == MPI_THREAD_MULTIPLE;
    int on_all[] = {gsq_job.any_thread, leaves_all_to_auto(gsq_job.options)};
    PMPI_Allreduce(MPI_IN_PLACE, on_all, 2, MPI_INT, MPI_MIN, gsq_job.world);
    bool multiple = on_all[0];
    gsq_job.has_trials = on_all[1] && defaults.policy == GSQ_POLICY_AUTO &&
                         gsq_job.settings->report != GSQ_REPORT_ONLY;
    gsq_job.threads = multiple && gsq_job.settings->progress != GSQ_PROGRESS_CALLER;
    if (!multiple && gsq_job.settings->progress == GSQ_PROGRESS_THREAD)
        return GSQ_FAIL(GSQ_ERR_OPTION,
                        "progress=thread needs MPI_THREAD_MULTIPLE, which some rank did not get; "
                        "give the option to every rank, as gsq-run -o does");
    return GSQ_OK;
}

/* Never 0. The bottom layer has no glob. */
static uint64_t glob_key(const gsq_layer *layer)
{
    return (layer->glob ? gsq_hash(layer->glob, strlen(layer->glob), 0) : 0) | 1;
}

static int has_matched(uint64_t key)
{
    for (size_t i = 0; i < gsq_job.options->layer_count; i++)
        if (gsq_job.options->layers[i].matched && glob_key(&gsq_job.options->layers[i]) == key)
            return true;
    return false;
}

/* From `*at` on. NULL if there is none. */
static gsq_layer *next_unmatched(size_t *at)
{
    while (*at < gsq_job.options->layer_count) {
        gsq_layer *layer = &gsq_job.options->layers[(*at)++];
        if (!layer->matched && !(layer->glob && is_own_glob(layer->glob)))
            return layer;
    }
    return NULL;
}

/* A glob may be for a communicator that rank 0 is not in. It names each that it asks about, since
 * options that mean the same on all ranks need not have the same layers. */
void gsq_job_unload_options(void)
{
    for (size_t at = 0;;) {
        gsq_layer *layer = gsq_job.rank == 0 ? next_unmatched(&at) : NULL;
        uint64_t key = layer ? glob_key(layer) : 0;
        if (PMPI_Bcast(&key, 1, MPI_UINT64_T, 0, gsq_job.world) != MPI_SUCCESS || !key)
            break;
        int own = has_matched(key), any = 0;
        PMPI_Reduce(&own, &any, 1, MPI_INT, MPI_LOR, 0, gsq_job.world);
        if (layer)
            layer->matched = any;
    }
    if (gsq_job.rank == 0)
        gsq_options_warn_unmatched(gsq_job.options, is_own_glob);
    free_options();
}
