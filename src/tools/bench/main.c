/* gsq-bench: times gradsqueeze beside plain MPI. docs/performance.md explains the method. */
#include "gpu.h"
#include "job.h"
#include "machine.h"
#include "report.h"

#include <stdlib.h>

/* Finds a misspelt codec before any time is spent. */
static void try_options(const settings *s)
{
    for (size_t i = 0; i < s->option_set_count; i++) {
        gsq_context *context;
        job_require(gsq_create(MPI_COMM_WORLD, s->option_sets[i].text, &context));
        job_require(gsq_destroy(&context));
    }
}

static bool all_passed(const workload *w, const comparison *outcome)
{
    bool passed = true;
    for (size_t i = 0; i < outcome->count; i++) {
        const result *r = &outcome->results[i];
        if (r->failure)
            job_say("'%.1000s' failed on %s of %zu elements: %s", r->name, w->title, w->count,
                    r->failure);
        passed = passed && !r->failure;
    }
    return passed;
}

/* On a long link even the smallest call can be timed alone, and a full batch would take minutes. */
static void limit_batch(workload *w, double latency)
{
    static const double batch_seconds = 0.02;
    double calls = batch_seconds / (latency * (double)w->n);
    if (calls < (double)w->batch)
        w->batch = 1 + (size_t)calls;
}

static int run(const settings *s)
{
    const report_format *report = s->json ? &report_json : &report_table;
    double link_speed = s->link_speed > 0 ? s->link_speed : machine_link_speed();
    double latency = machine_latency();
    int status = EXIT_SUCCESS;
    if (job.rank == 0)
        report->begin(s, link_speed);
    for (size_t i = 0; i < s->workload_count; i++) {
        workload w;
        comparison outcome;
        workload_create(&w, &s->workloads[i], s->dtype, s->scale);
        limit_batch(&w, latency);
        if (s->gpu)
            workload_use_gpu(&w);
        compare_variants(&outcome, s, &w, link_speed);
        if (job.rank == 0)
            report->workload(s, &w, &outcome, i);
        fflush(stdout);
        if (!all_passed(&w, &outcome))
            status = EXIT_WRONG_RESULT;
        workload_destroy(&w);
    }
    if (job.rank == 0 && report->end)
        report->end();
    fflush(stdout);
    return status;
}

int main(int argc, char **argv)
{
    settings s;
    settings_parse(&s, argc, argv);
    if (s.help || s.version) {
        if (s.help)
            fputs(settings_usage, stdout);
        else
            printf("gsq-bench %s\n", gsq_version());
        return EXIT_SUCCESS;
    }
    job_start(s.overlap);
    if (s.problem[0])
        JOB_FAIL("%s", s.problem);
    if (s.gpu)
        gpu_start();
    try_options(&s);
    int status = run(&s);
    MPI_Finalize();
    return status;
}
