#include "contender.h"

#include "base/numbers.h"
#include "check.h"
#include "element.h"
#include "gpu.h"
#include "job.h"
#include "machine.h"
#include "plain.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static void reduce_plainly(const contender *c, void *data, size_t count)
{
    const workload *w = c->workload;
    void *host = w->gpu_buffer ? w->pinned : data;
    if (w->gpu_buffer)
        gpu_copy(host, data, count * element_size(w->dtype));
    if (c->result.method == METHOD_RING)
        plain_ring(host, count, w->dtype, c->scratch);
    else
        plain_allreduce(host, count, w->dtype);
    if (w->gpu_buffer)
        gpu_copy(data, host, count * element_size(w->dtype));
}

void contender_reduce(const contender *c, size_t copy)
{
    workload *w = c->workload;
    void *data = workload_select_for_call(w, copy);
    if (!c->context && w->kind == WORKLOAD_TENSORS)
        for (size_t t = 0; t < w->n; t++)
            reduce_plainly(c, w->tensors[t].data, tensor_count(&w->tensors[t]));
    else if (!c->context)
        reduce_plainly(c, data, w->count);
    else if (w->kind == WORKLOAD_TENSORS || w->kind == WORKLOAD_MODEL)
        job_require(gsq_allreduce_many(c->context, w->tensors, w->n, GSQ_SUM));
    else
        job_require(gsq_allreduce(c->context, w->tensors[0].name, MPI_IN_PLACE, data, w->count,
                                  w->dtype, GSQ_SUM));
}

void contender_refill(contender *c, size_t copy, distribution kind)
{
    workload_select(c->workload, copy);
    data_fill(&(data_source){kind, ++c->steps, job.rank}, c->workload);
    workload_upload(c->workload);
}

void contender_expect(contender *c, bool passed, const char *failure)
{
    if (!passed && !c->result.failure)
        c->result.failure = failure;
}

/* Checks the copy that was filled last, and returns its error. */
static double check(contender *c, distribution kind)
{
    workload_download(c->workload);
    contender_expect(c, check_ranks_agree(c->workload), "the ranks got different bytes");
    if (!c->context && element_size(c->workload->dtype) == 2)
        return NAN; /* added as integers */
    double error = check_error(c->workload, kind, c->steps);
    contender_expect(c, isfinite(error), "finite inputs gave Inf or NaN");
    return error;
}

static void check_timed_step(contender *c)
{
    double error = check(c, c->settings->data);
    contender_expect(c, !(error > c->settings->max_error), "the error is above --max-error");
    c->result.error = fmax(c->result.error, error);
}

static gsq_stats stats_of(const contender *c)
{
    gsq_stats stats = {.size = sizeof stats};
    if (c->context)
        job_require(gsq_get_stats(c->context, &stats));
    return stats;
}

void contender_create(contender *c, const settings *s, workload *w, method how, option_set options)
{
    *c = (contender){.settings = s, .workload = w};
    c->result = (result){.name = options.text, .method = how, .error = NAN, .hidden = NAN};
    for (size_t copy = 0; copy < w->batch; copy++)
        contender_refill(c, copy, s->data); /* so that the caller's buffers are resident already */

    double resident = machine_reset_peak_memory();
    if (how == METHOD_GSQ)
        job_require(gsq_create(MPI_COMM_WORLD, options.text, &c->context));
    if (how == METHOD_RING)
        c->scratch = job_allocate(w->count / (size_t)job.ranks + 1, element_size(w->dtype));
    for (size_t step = 0; step < gsq_max(options.warmup, w->batch); step++) {
        contender_refill(c, 0, s->data);
        contender_reduce(c, 0);
    }
    c->result.peak_bytes = job_max(machine_peak_memory() - resident);
    c->warmed = stats_of(c);
}

void contender_destroy(contender *c)
{
    if (c->context)
        job_require(gsq_destroy(&c->context));
    free(c->scratch);
}

double contender_time(contender *c)
{
    size_t batch = c->workload->batch;
    for (size_t copy = 0; copy < batch; copy++)
        contender_refill(c, copy, c->settings->data);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (size_t copy = 0; copy < batch; copy++)
        contender_reduce(c, copy);
    double seconds = job_max(MPI_Wtime() - start);
    check_timed_step(c);
    return seconds / (double)batch;
}

double contender_time_overlap(contender *c, double sleep_seconds)
{
    workload *w = c->workload;
    struct timespec pause = {(time_t)sleep_seconds, (long)(1e9 * fmod(sleep_seconds, 1))};
    gsq_request *request;
    contender_refill(c, 0, c->settings->data);
    workload_select_for_call(w, 0);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    job_require(gsq_iallreduce_many(c->context, w->tensors, w->n, GSQ_SUM, &request));
    while (nanosleep(&pause, &pause) != 0 && errno == EINTR)
        continue;
    job_require(gsq_wait(&request));
    double seconds = job_max(MPI_Wtime() - start);
    check_timed_step(c);
    return seconds - sleep_seconds;
}

static gsq_tensor_stats stats_of_tensor(const contender *c, size_t tensor)
{
    gsq_tensor_stats stats = {.size = sizeof stats};
    job_require(gsq_get_tensor_stats(c->context, c->workload->tensors[tensor].name, &stats));
    return stats;
}

static void count_staged(contender *c)
{
    for (size_t t = 0; t < c->workload->n; t++) {
        gsq_tensor_stats stats = stats_of_tensor(c, t);
        if (strcmp(stats.memory, "staged") == 0 && !c->result.staged++)
            c->result.staged_because = stats.staged_because;
    }
}

void contender_count_bytes(contender *c)
{
    result *r = &c->result;
    gsq_stats stats = stats_of(c);
    r->state_bytes = job_max((double)stats.state_bytes);
    if (!c->context) {
        /* MPI does not say what it sent. This is the least that an exact sum can. */
        int parties = job.hosts > 1 ? job.hosts : job.ranks;
        r->sent_bytes = (double)c->workload->bytes * 2 * (parties - 1) / parties;
        r->ratio = 1;
        return;
    }
    count_staged(c);
    double calls = (double)(stats.calls - c->warmed.calls);
    double sent = (double)(stats.sent_bytes - c->warmed.sent_bytes) / calls;
    double plain = job_sum((double)(stats.plain_bytes - c->warmed.plain_bytes) / calls);
    r->ratio = plain / job_sum(sent);
    if (job.hosts > 1)
        MPI_Allreduce(MPI_IN_PLACE, &sent, 1, MPI_DOUBLE, MPI_SUM, job.host);
    r->sent_bytes = job_max(sent);
}
