/* The headers are read three times, so that only one is in memory, and yet all are checked before
 * a tensor is read: to learn what the shards share, to plan, and to convert. */
#include "tools/quantize/job.h"

#include "base/memory.h"
#include "base/names.h"
#include "base/terminal.h"
#include "tools/quantize/convert.h"
#include "tools/quantize/draft.h"
#include "tools/quantize/folder.h"
#include "tools/quantize/model_write.h"

#include <stdlib.h>

typedef struct {
    const job_settings *settings;
    shard_set shards; /* has no folder if the input is one file */
    output_folder folder;
    const char *shard; /* the present one's name */
    bool is_first, is_last;
    model_facts facts;
    bool *rule_used;
    size_t kept_scales;
    report progress;
} model_job;

typedef gsq_status input_visitor(model_job *job, const input_file *input);

static gsq_status visit_file(model_job *job, const char *path, input_visitor *visit)
{
    input_file input;
    gsq_status status = input_open(path, &input);
    if (status == GSQ_OK)
        status = visit(job, &input);
    input_close(&input);
    return status;
}

static gsq_status each_input(model_job *job, input_visitor *visit)
{
    job->is_first = job->is_last = true;
    if (!job->shards.folder)
        return visit_file(job, job->settings->input, visit);
    for (size_t i = 0, count = json_array_size(job->shards.names); i < count; i++) {
        job->shard = shard_name(&job->shards, i);
        job->is_first = i == 0;
        job->is_last = i == count - 1;
        char *path = join_path(job->shards.folder, job->shard);
        gsq_status status = path ? visit_file(job, path, visit) : GSQ_ERR_MEMORY;
        free(path);
        GSQ_TRY(status);
    }
    return GSQ_OK;
}

static gsq_status inspect(model_job *job, const input_file *input)
{
    const gsq_rules *rules = job->settings->rules;
    const file_header *header = &input->header;
    model_inspect(header, &job->facts);
    for (size_t r = 0; r < rules->count; r++)
        for (size_t i = 0; rules->items[r].glob && !job->rule_used[r] && i < header->count; i++)
            job->rule_used[r] = gsq_glob_matches(rules->items[r].glob, header->entries[i].name);
    return input_blame(input, shards_check(&job->shards, job->shard, header));
}

static gsq_status make_model(const model_job *job, const input_file *input, model *made)
{
    return input_blame(input,
                       job->settings->restore
                           ? model_read(&input->header, made)
                           : model_plan(&input->header, job->settings->rules, &job->facts, made));
}

static gsq_status plan(model_job *job, const input_file *input)
{
    model planned;
    gsq_status status = make_model(job, input, &planned);
    if (status == GSQ_OK) {
        job->kept_scales += planned.kept_scales;
        report_expect(&job->progress, &planned);
        status = shards_record(&job->shards, job->shard, &planned);
    }
    model_free(&planned);
    return status;
}

static void print_warnings(const model_job *job)
{
    const gsq_rules *rules = job->settings->rules;
    for (size_t r = 0; r < rules->count; r++) {
        if (!rules->items[r].glob || job->rule_used[r])
            continue;
        fputs("gsq-quantize: warning: no tensor matches '", stderr);
        gsq_print_escaped(stderr, rules->items[r].glob);
        fputs("'\n", stderr);
    }
    if (job->kept_scales)
        fprintf(stderr,
                "gsq-quantize: warning: the model is quantised in part already, so %zu tensors of "
                "scales or zero points are kept whatever the rules say\n",
                job->kept_scales);
}

static gsq_status write_model(model_job *job, model *all, const input_file *input,
                              output_file *output)
{
    const char *path = job->settings->output;
    GSQ_TRY(job->shard ? folder_member(&job->folder, job->shard, &path) : GSQ_OK);
    GSQ_TRY(output_open(path, input, output));
    GSQ_TRY(model_write_header(all, &input->header, output));
    if (job->is_first) {
        print_warnings(job);
        report_begin(&job->progress);
    }
    gsq_status status = convert_tensors(all, input, output, &job->progress);
    report_hide_progress(&job->progress);
    GSQ_TRY(status);
    report_file(&job->progress, (uint64_t)input->status.st_size, output->size);
    GSQ_TRY(job->is_last ? report_end(&job->progress) : GSQ_OK);
    return output_commit(output);
}

static gsq_status convert(model_job *job, const input_file *input)
{
    model all;
    output_file output = {0};
    gsq_status status = make_model(job, input, &all);
    if (status == GSQ_OK)
        status = write_model(job, &all, input, &output);
    output_close(&output);
    model_free(&all);
    return status;
}

static gsq_status run(model_job *job)
{
    bool sharded = names_shards(job->settings->input);
    GSQ_TRY(sharded ? shards_open(job->settings->input, &job->shards) : GSQ_OK);
    GSQ_TRY(each_input(job, inspect));
    GSQ_TRY(each_input(job, plan));
    if (!sharded)
        return each_input(job, convert);
    GSQ_TRY(folder_open(job->settings->output, &job->folder));
    GSQ_TRY(folder_copy_extras(&job->folder, &job->shards));
    GSQ_TRY(each_input(job, convert));
    return folder_commit(&job->folder, &job->shards);
}

gsq_status job_run(const job_settings *settings)
{
    model_job job = {.settings = settings,
                     .rule_used = gsq_calloc(settings->rules->count, sizeof(bool)),
                     .progress = report_make(settings->restore, settings->quiet)};
    gsq_status status = job.rule_used ? run(&job) : GSQ_ERR_MEMORY;
    drafts_end();
    folder_close(&job.folder);
    shards_close(&job.shards);
    free(job.rule_used);
    return status;
}
