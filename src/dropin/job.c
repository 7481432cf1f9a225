#include "dropin/job.h"

#include "base/hash.h"
#include "base/numbers.h"
#include "coll/negotiation.h"
#include "core/environment.h"
#include "dropin/company.h"
#include "dropin/contexts.h"
#include "dropin/peers.h"
#include "dropin/plain.h"
#include "dropin/report.h"
#include "dropin/stand_in.h"
#include "dropin/witness.h"
#include "options/layers.h"
#include "sys/launcher.h"

#include <unistd.h>

gsq_job_state gsq_job;
GSQ_THREAD_LOCAL bool gsq_inside;

static atomic_bool saw_init, saw_bypass;

/* Library momentum would be missing from every call that stays exact, so the optimizer keeps it. */
static const char first_rules[] = "momentum=0";
static const char last_rules[] = "env=off; *: momentum=0";

void gsq_job_abort(const char *message)
{
    gsq_warn("%s", message);
    usleep(100000); /* launchers drop the output that is still on its way */
    PMPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    _Exit(EXIT_FAILURE);
}

static const char *own_argument(void)
{
    const char *argument = getenv("GSQ_DROPIN_OPTIONS");
    return argument ? argument : "";
}

/* This has to be known before the ranks can talk. Errors are reported once they can, and a
 * rank without the memory to find out asks for the thread, which does no harm. */
static bool options_ask_for_thread(void)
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
                           environment->variable, last_rules,     gsq_stand_in_rules};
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
        status = gsq_plain_ask_mpi(&gsq_job.cuda_aware);
    if (status == GSQ_OK)
        status = gsq_environment_parse(&environment, own_argument(), NULL, "MPI_Init", &as_written,
                                       statement);
    if (status == GSQ_OK && !(gsq_job.options_text = join_options(&environment)))
        status = GSQ_ERR_MEMORY;
    if (status == GSQ_OK)
        status = gsq_options_load(gsq_job.options_text, &gsq_job.options);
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
    gsq_group world = {.comm = gsq_job.world, .rank = gsq_job.rank, .size = gsq_job.ranks};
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

static gsq_status apply_options(void)
{
    gsq_tensor_settings defaults;
    gsq_options_tensor(gsq_job.options, NULL, &defaults);
    gsq_job.min_size = gsq_max(defaults.min_size, 1);
    gsq_job.settings = gsq_options_context(gsq_job.options);
    if (defaults.momentum > 0)
        return GSQ_FAIL(GSQ_ERR_OPTION, "momentum cannot be used with the drop-in, since sums that "
                                        "stay exact would lack it; leave it to the optimizer");

    int level, multiple;
    PMPI_Query_thread(&level);
    multiple = gsq_job.any_thread = level == MPI_THREAD_MULTIPLE;
    PMPI_Allreduce(MPI_IN_PLACE, &multiple, 1, MPI_INT, MPI_MIN, gsq_job.world);
    gsq_job.threads = multiple && gsq_job.settings->progress != GSQ_PROGRESS_CALLER;
    if (!multiple && gsq_job.settings->progress == GSQ_PROGRESS_THREAD)
        return GSQ_FAIL(GSQ_ERR_OPTION,
                        "progress=thread needs MPI_THREAD_MULTIPLE, which some rank did not get; "
                        "give the option to every rank, as gsq-run -o does");
    return GSQ_OK;
}

/* The sizes of Fortran's types depend on how MPI was built, and it may lack them. */
static void list_real_types(void)
{
    const MPI_Datatype types[] = {
        MPI_FLOAT, MPI_DOUBLE, MPI_REAL, MPI_DOUBLE_PRECISION,
#ifdef MPI_REAL4
        MPI_REAL4,
#endif
#ifdef MPI_REAL8
        MPI_REAL8,
#endif
    };
    for (size_t i = 0; i < GSQ_COUNT_OF(types); i++) {
        int size = 0;
        if (types[i] != MPI_DATATYPE_NULL)
            PMPI_Type_size(types[i], &size);
        if (size != sizeof(float) && size != sizeof(double))
            continue;
        gsq_job.reals[gsq_job.real_count].type = types[i];
        gsq_job.reals[gsq_job.real_count++].dtype = size == sizeof(float) ? GSQ_F32 : GSQ_F64;
    }
}

static void set_up(void)
{
    PMPI_Comm_rank(MPI_COMM_WORLD, &gsq_job.rank);
    PMPI_Comm_size(MPI_COMM_WORLD, &gsq_job.ranks);
    gsq_company_check_launcher();
    gsq_company_check_ranks();
    PMPI_Comm_dup(MPI_COMM_WORLD, &gsq_job.world);
    if (agree_on_options() != GSQ_OK || apply_options() != GSQ_OK) {
        if (gsq_job.rank == 0)
            gsq_warn("%s", gsq_last_error());
        PMPI_Finalize();
        fflush(NULL);
        _Exit(EXIT_FAILURE); /* the program's exit handlers may expect a working MPI */
    }
    list_real_types();
    gsq_peers_start();
    gsq_job.running = true;
}

int gsq_job_start(int *argc, char ***argv, int required, int *provided)
{
    int code, level;
    gsq_company_check_library();
    gsq_witness_note_mpi();
    saw_init = true;
    if (options_ask_for_thread())
        code = PMPI_Init_thread(argc, argv, MPI_THREAD_MULTIPLE, provided ? provided : &level);
    else
        code = provided ? PMPI_Init_thread(argc, argv, required, provided) : PMPI_Init(argc, argv);
    if (code == MPI_SUCCESS)
        set_up();
    return code;
}

static bool mpi_has_started(void)
{
    int started = 0;
    return PMPI_Initialized(&started) == MPI_SUCCESS && started;
}

void gsq_job_adopt(void)
{
    if (saw_init || !mpi_has_started())
        return;
    gsq_witness_note_mpi();
    saw_init = true;
    set_up();
}

static bool is_own_glob(const char *glob)
{
    return strcmp(glob, "*") == 0 || gsq_stand_in_owns(glob);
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
static void review_globs(void)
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
}

void gsq_job_stop(void)
{
    if (gsq_job.running) {
        gsq_peers_finish();
        gsq_job.running = false;
        gsq_contexts_finish();
        gsq_devices_finish();
        gsq_report_finish();
        review_globs();
        PMPI_Comm_free(&gsq_job.world);
        free_options();
    }
}

int gsq_job_finish(void)
{
    gsq_job_stop();
    return PMPI_Finalize();
}

static const char bypassed[] = "MPI was started without a call to the drop-in's MPI_Init. Another "
                               "tool may come before it in LD_PRELOAD or on the link line";

void gsq_job_explain_bypass(void)
{
    if (saw_init || saw_bypass || atomic_exchange(&saw_bypass, true))
        return;
    gsq_company_check_library();
    gsq_witness_note_mpi();
    if (gsq_launcher_is_first_rank())
        gsq_warn("nothing is compressed: %s",
                 mpi_has_started() ? bypassed
                                   : "the program sums without having called MPI_Init, as one that "
                                     "uses MPI sessions may. The drop-in needs MPI_COMM_WORLD");
}

__attribute__((destructor)) static void explain_idleness(void)
{
    if (saw_init || saw_bypass)
        return;
    if (mpi_has_started()) {
        gsq_witness_note_mpi();
        gsq_warn("nothing was compressed: %s", bypassed);
    } else if (gsq_witness_saw_nothing() && gsq_launcher_is_first_rank()) {
        gsq_warn("nothing was compressed: no call to MPI_Init or MPI_Allreduce was seen. The "
                 "drop-in cannot reach Gloo, NCCL or an MPI that is linked statically");
    }
}
