#include "variant.h"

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

static void reduce_plainly(const variant *v, void *data, size_t count)
{
    const workload *w = v->workload;
    void *host = w->gpu_buffer ? w->pinned : data;
    if (w->gpu_buffer)
        gpu_copy(host, data, count * gsq_dtype_size(w->dtype));
    if (v->result.method == METHOD_RING)
        plain_ring(host, count, w->dtype, v->scratch);
    else
        plain_allreduce(host, count, w->dtype);
    if (w->gpu_buffer)
        gpu_copy(data, host, count * gsq_dtype_size(w->dtype));
}

static void reduce_in_requests(const variant *v)
{
    const workload *w = v->workload;
    gsq_request **requests = job_allocate(w->n, sizeof(gsq_request *));
    for (size_t t = 0; t < w->n; t++)
        job_require(gsq_iallreduce_many(v->context, &w->tensors[t], 1, GSQ_SUM, &requests[t]));
    for (size_t t = 0; t < w->n; t++)
        job_require(gsq_wait(&requests[t]));
    free(requests);
}

void variant_reduce(const variant *v, size_t copy)
{
    workload *w = v->workload;
    void *data = workload_select_for_call(w, copy);
    if (w->nonblocking && v->context)
        reduce_in_requests(v);
    else if (w->nonblocking && v->result.method == METHOD_MPI)
        plain_requests(data, w->n, w->count / w->n, w->dtype);
    else if (!v->context && w->kind == WORKLOAD_TENSORS)
        for (size_t t = 0; t < w->n; t++)
            reduce_plainly(v, w->tensors[t].data, tensor_count(&w->tensors[t]));
    else if (!v->context)
        reduce_plainly(v, data, w->count);
    else if (w->kind == WORKLOAD_TENSORS || w->kind == WORKLOAD_MODEL)
        job_require(gsq_allreduce_many(v->context, w->tensors, w->n, GSQ_SUM));
    else
        job_require(gsq_allreduce(v->context, w->tensors[0].name, MPI_IN_PLACE, data, w->count,
                                  w->dtype, GSQ_SUM));
}

void variant_refill(variant *v, size_t copy, distribution kind)
{
    workload_select(v->workload, copy);
    data_fill(&(data_source){kind, ++v->steps, job.rank}, v->workload);
    workload_upload(v->workload);
}

void variant_expect(variant *v, bool passed, const char *failure)
{
    if (!passed && !v->result.failure)
        v->result.failure = failure;
}

/* Checks the copy that was filled last, and returns its error. */
static double check(variant *v, distribution kind)
{
    workload_download(v->workload);
    variant_expect(v, check_ranks_agree(v->workload), "the ranks got different bytes");
    if (!v->context && gsq_dtype_size(v->workload->dtype) == 2)
        return NAN; /* added as integers */
    double error = check_error(v->workload, kind, v->steps);
    variant_expect(v, isfinite(error), "finite inputs gave Inf or NaN");
    return error;
}

static void check_timed_step(variant *v)
{
    double error = check(v, v->settings->data);
    variant_expect(v, !(error > v->settings->max_error), "the error is above --max-error");
    v->result.error = fmax(v->result.error, error);
}

static gsq_stats stats_of(const variant *v)
{
    gsq_stats stats = {.size = sizeof stats};
    if (v->context)
        job_require(gsq_get_stats(v->context, &stats));
    return stats;
}

void variant_create(variant *v, const settings *s, workload *w, method how, option_set options)
{
    *v = (variant){.settings = s, .workload = w};
    v->result = (result){.name = options.text, .method = how, .error = NAN, .hidden = NAN};
    for (size_t copy = 0; copy < w->batch; copy++)
        variant_refill(v, copy, s->data); /* so that the caller's buffers are resident already */

    double resident = machine_reset_peak_memory();
    if (how == METHOD_GSQ)
        job_require(gsq_create(MPI_COMM_WORLD, options.text, &v->context));
    if (how == METHOD_RING)
        v->scratch = job_allocate(w->count / (size_t)job.ranks + 1, gsq_dtype_size(w->dtype));
    for (size_t step = 0; step < gsq_max(options.warmup, w->batch); step++) {
        variant_refill(v, 0, s->data);
        variant_reduce(v, 0);
    }
    v->result.peak_bytes = job_max(machine_peak_memory() - resident);
    v->warmed = stats_of(v);
}

void variant_destroy(variant *v)
{
    if (v->context)
        job_require(gsq_destroy(&v->context));
    free(v->scratch);
}

double variant_time(variant *v)
{
    size_t batch = v->workload->batch;
    for (size_t copy = 0; copy < batch; copy++)
        variant_refill(v, copy, v->settings->data);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (size_t copy = 0; copy < batch; copy++)
        variant_reduce(v, copy);
    double seconds = job_max(MPI_Wtime() - start);
    check_timed_step(v);
    return seconds / (double)batch;
}

double variant_time_overlap(variant *v, double sleep_seconds)
{
    workload *w = v->workload;
    struct timespec pause = {(time_t)sleep_seconds, (long)(1e9 * fmod(sleep_seconds, 1))};
    gsq_request *request;
    variant_refill(v, 0, v->settings->data);
    workload_select_for_call(w, 0);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    job_require(gsq_iallreduce_many(v->context, w->tensors, w->n, GSQ_SUM, &request));
    while (nanosleep(&pause, &pause) != 0 && errno == EINTR)
        continue;
    job_require(gsq_wait(&request));
    double seconds = job_max(MPI_Wtime() - start);
    check_timed_step(v);
    return seconds - sleep_seconds;
}

static gsq_tensor_stats stats_of_tensor(const variant *v, size_t tensor)
{
    gsq_tensor_stats stats = {.size = sizeof stats};
    job_require(gsq_get_tensor_stats(v->context, v->workload->tensors[tensor].name, &stats));
    return stats;
}

static void count_staged(variant *v)
{
    for (size_t t = 0; t < v->workload->n; t++) {
        gsq_tensor_stats stats = stats_of_tensor(v, t);
        if (strcmp(stats.memory, "staged") == 0 && !v->result.staged++)
            v->result.staged_because = stats.staged_because;
    }
}

void variant_count_bytes(variant *v)
{
    result *r = &v->result;
    gsq_stats stats = stats_of(v);
    r->state_bytes = job_max((double)stats.state_bytes);
    if (!v->context) {
        /* MPI does not say what it sent. This is the least that an exact sum can. */
        int parties = job.hosts > 1 ? job.hosts : job.ranks;
        r->sent_bytes = (double)v->workload->bytes * 2 * (parties - 1) / parties;
        r->ratio = 1;
        return;
    }
    count_staged(v);
    double calls = (double)(stats.calls - v->warmed.calls);
    if (v->workload->nonblocking)
        calls /= (double)v->workload->n;
    double sent = (double)(stats.sent_bytes - v->warmed.sent_bytes) / calls;
    double plain = job_sum((double)(stats.plain_bytes - v->warmed.plain_bytes) / calls);
    r->ratio = plain / job_sum(sent);
    if (job.hosts > 1)
        MPI_Allreduce(MPI_IN_PLACE, &sent, 1, MPI_DOUBLE, MPI_SUM, job.host);
    r->sent_bytes = job_max(sent);
}
