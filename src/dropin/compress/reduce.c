#include "dropin/compress/reduce.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/tensor.h"
#include "codecs/registry.h"
#include "core/request.h"
#include "dropin/compress/contexts.h"
#include "dropin/compress/decision.h"
#include "dropin/compress/fallback.h"
#include "dropin/compress/report.h"
#include "dropin/staging/plain.h"
#include "transport/mpi_status.h"

static gsq_mpi_call plain_call(const gsq_communicator *comm, const gsq_sum *sum)
{
    gsq_mpi_call call = sum->call;
    call.comm = sum->nonblocking ? comm->private_comm : comm->handle;
    return call;
}

/* In the same form as the program's call, since MPI may add in another order in each. */
static int sum_exactly(const gsq_communicator *comm, const gsq_sum *sum)
{
    return gsq_plain_run(plain_call(comm, sum), &sum->buffers, sum->nonblocking);
}

/* NULL if a buffer lies on a GPU that cannot be opened. */
static const gsq_sample_values *pick(gsq_sample_values *picked, const gsq_sum *sum)
{
    size_t indices[GSQ_SAMPLE_PLACES];
    if (sum->buffers.on_gpu && !sum->buffers.device)
        return NULL;
    if (!sum->buffers.on_gpu || sum->buffers.input_on_host)
        gsq_sample_pick(picked, sum);
    else
        gsq_device_gather(sum->buffers.device, picked, gsq_mpi_call_input(&sum->call), indices,
                          gsq_sample_places(sum->count, indices), gsq_dtype_size(sum->dtype));
    return picked;
}

static int share_sample(gsq_communicator *comm, const gsq_sum *sum, gsq_sample *total)
{
    gsq_sample_values picked;
    gsq_sample_take(total, sum, pick(&picked, sum), comm->ranks);
    total->unprepared = !gsq_decision_prepare(comm, sum);
    if (total->unprepared)
        GSQ_WARN_ONCE("rank %d: %s; sums stay exact while that lasts", gsq_job.rank,
                      gsq_last_error());
    gsq_mpi_call call = {MPI_IN_PLACE, total, sizeof *total / sizeof(int32_t), MPI_INT32_T,
                         .op = MPI_SUM};
    return sum_exactly(comm, &(gsq_sum){call, .nonblocking = sum->nonblocking});
}

/* Every rank gets the same refusal, so one speaks, and only once. */
static void warn_of_refusal(const gsq_communicator *comm, const char *name)
{
    if (comm->rank == 0)
        GSQ_WARN_ONCE("'%s' is summed exactly: %s", name, gsq_last_error());
}

/* An attempt costs as much as many sums, so in a lasting shortage they become ever rarer. */
static bool may_have_context(gsq_communicator *comm)
{
    bool is_due = !(comm->shortages & (comm->shortages - 1)); /* 0 or a power of two */
    if (!comm->ctx && !is_due)
        comm->shortages++;
    return comm->ctx || (is_due && !comm->refused);
}

static gsq_status open_context(gsq_communicator *comm)
{
    if (comm->ctx)
        return GSQ_OK;
    GSQ_TRY(gsq_mpi_check(gsq_communicator_connect(comm), "MPI_Comm_create_group"));
    gsq_status status = gsq_contexts_open(comm->private_comm, comm->id, &comm->ctx);
    comm->shortages += status == GSQ_ERR_MEMORY;
    comm->refused = status != GSQ_OK && status != GSQ_ERR_MPI && status != GSQ_ERR_MEMORY;
    return status;
}

/* NULL without memory, which the library then refuses on all ranks. */
static void *dry_run_buffer(gsq_communicator *comm, const gsq_sum *sum)
{
    size_t bytes = sum->count * gsq_dtype_size(sum->dtype);
    if (sum->buffers.device)
        return gsq_device_reserve(sum->buffers.device, &comm->gpu_dry_run, bytes);
    return gsq_buffer_reserve(&comm->dry_run, bytes, 1) == GSQ_OK ? comm->dry_run.data : NULL;
}

static void copy_input(const gsq_sum *sum, void *to)
{
    size_t bytes = sum->count * gsq_dtype_size(sum->dtype);
    if (sum->buffers.device)
        gsq_device_copy(sum->buffers.device, to, gsq_mpi_call_input(&sum->call), bytes);
    else
        memmove(to, gsq_mpi_call_input(&sum->call), bytes);
}

static gsq_status call_library(gsq_context *ctx, const char *name, const gsq_sum *sum, void *output,
                               gsq_dropin_terms *terms)
{
    const void *input = gsq_mpi_call_input(&sum->call);
    if (!output && output != sum->call.recv)
        return gsq_refuse(ctx, "out of memory for the buffer of report=only", NULL);
    gsq_tensor tensor = {
        .name = name, .data = (void *)input, .dtype = sum->dtype, .ndim = 1, .shape = {sum->count}};
    gsq_call call = {.tensors = &tensor, .tensor_count = 1, .op = GSQ_SUM, .terms = terms};
    if (!sum->hint || sum->hint->ndim < 2) {
        call.flat = true;
        call.recv = output;
        call.recv_holds_input = input == output;
        return gsq_request_run(ctx, &call);
    }
    tensor.data = output;
    tensor.ndim = sum->hint->ndim;
    memcpy(tensor.shape, sum->hint->shape, sizeof tensor.shape);
    if (output && output != input)
        copy_input(sum, output);
    return gsq_request_run(ctx, &call);
}

static gsq_status compress(gsq_communicator *comm, const gsq_sum *sum, gsq_decision decision,
                           gsq_report_entry *entry)
{
    GSQ_TRY(open_context(comm));
    gsq_context *ctx = comm->ctx;
    const char *name = decision.outcome == GSQ_FALLBACK
                           ? gsq_fallback_next(decision.record, sum->count, decision.brief)
                           : decision.record->name;
    void *output =
        gsq_job.settings->report == GSQ_REPORT_ONLY ? dry_run_buffer(comm, sum) : sum->call.recv;
    /* A name starts afresh when its count changes or its record is dropped. If its random numbers
     * did too, an unbiased codec would make the same error every time. Communicators share the
     * fallbacks' names, and a sum must not meet the rotation of one of its terms on the next. */
    gsq_dropin_terms terms = {.step_offset =
                                  gsq_mix((uint64_t)comm->id - 1, comm->library_calls++)};
    /* The input is ready, and by now the default stream may hold later work of the program's. */
    gsq_set_stream(ctx, sum->buffers.device ? gsq_device_stream(sum->buffers.device) : NULL);
    gsq_stats before = ctx->totals;
    GSQ_TRY(call_library(ctx, name, sum, output, &terms));
    decision.record->in_library |= decision.outcome == GSQ_COMPRESSED;
    const gsq_codec *codec = gsq_table_find(&ctx->store.table, name)->last_codec;
    if (codec == &gsq_codec_none) {
        entry->outcome = GSQ_DECLINED;
        return GSQ_OK;
    }
    entry->codec = codec->name;
    entry->sent_bytes = ctx->totals.sent_bytes - before.sent_bytes;
    entry->compressed_seconds = ctx->totals.seconds - before.seconds;
    return GSQ_OK;
}

static int fail(gsq_communicator *comm, const gsq_sum *sum)
{
    gsq_warn("rank %d: %s", gsq_job.rank, gsq_last_error());
    if (sum->nonblocking)
        comm->owes_handler = true;
    else
        PMPI_Comm_call_errhandler(comm->handle, MPI_ERR_OTHER);
    return MPI_ERR_OTHER;
}

/* Unlike a refusal, this may be one rank's alone. */
static bool has_lost_gpu(const gsq_context *ctx)
{
    return ctx && ctx->placement.gpu && gsq_gpu_has_failed(ctx->placement.gpu);
}

/* A refusal reaches all ranks and leaves the input as it was, so MPI can still take the sum. */
static int carry_out(gsq_communicator *comm, const gsq_sum *sum, gsq_decision decision,
                     gsq_report_entry *entry)
{
    if (decision.outcome > GSQ_FALLBACK)
        return sum_exactly(comm, sum);
    gsq_status status =
        may_have_context(comm) ? compress(comm, sum, decision, entry) : GSQ_ERR_MEMORY;
    if (status == GSQ_ERR_DEVICE && has_lost_gpu(comm->ctx))
        gsq_job_abort(gsq_last_error());
    if (status == GSQ_ERR_MPI || status == GSQ_ERR_TIMEOUT)
        return fail(comm, sum);
    if (status != GSQ_OK) {
        warn_of_refusal(comm, decision.record->name);
        entry->outcome = GSQ_REFUSED;
        return sum_exactly(comm, sum);
    }
    if (gsq_job.settings->report != GSQ_REPORT_ONLY)
        return MPI_SUCCESS;
    double start = gsq_now();
    int code = sum_exactly(comm, sum);
    entry->exact_seconds = gsq_now() - start;
    return code;
}

/* `record` may be NULL. */
static void report(const gsq_communicator *comm, const gsq_sum *sum, const gsq_sum_record *record,
                   gsq_report_entry *entry, double start)
{
    if (!gsq_report_wanted())
        return;
    entry->ranks = comm->ranks;
    entry->seconds = gsq_now() - start;
    entry->name = record ? record->name : NULL;
    entry->key = record ? record->key + (uint64_t)comm->id : 0;
    gsq_report_add(sum, entry);
}

/* Blocks, on the program's thread or the worker's. */
static int run(gsq_communicator *comm, const gsq_sum *sum)
{
    double start = gsq_report_wanted() ? gsq_now() : 0;
    gsq_buffers_await(&sum->buffers);
    gsq_sample total;
    bool checked = gsq_decision_needs_check(comm, sum);
    int code = gsq_communicator_await_name(comm);
    if (code == MPI_SUCCESS && sum->nonblocking)
        code = gsq_communicator_connect(comm);
    if (code == MPI_SUCCESS && checked)
        code = share_sample(comm, sum, &total);
    if (code != MPI_SUCCESS)
        return code;

    gsq_decision decision = gsq_decide(comm, sum, checked ? &total : NULL);
    gsq_report_entry entry = {.outcome = decision.outcome};
    code = carry_out(comm, sum, decision, &entry);
    report(comm, sum, decision.record, &entry, start);
    return code;
}

/* ---- Non-blocking sums. The communicator's worker runs them in order, as blocking ones. ---- */

static bool run_request(gsq_async_request *request)
{
    gsq_communicator *comm = request->argument;
    request->failure.code = run(comm, &request->sum);
    if (comm->owes_handler)
        request->failure.unhandled_on = comm->handle;
    comm->owes_handler = false;
    return true;
}

/* While the worker is idle, MPI can have a sum that needs no check at once, which saves two changes
 * of thread. Ranks need not agree on that, since a worker would make the same call. */
static int start_unchecked(gsq_communicator *comm, const gsq_sum *sum, MPI_Request *handle)
{
    double start = gsq_report_wanted() ? gsq_now() : 0;
    gsq_mpi_call call = plain_call(comm, sum);
    int code = gsq_plain_start(&call, handle);
    gsq_decision decision = gsq_decide(comm, sum, NULL);
    report(comm, sum, decision.record, &(gsq_report_entry){.outcome = decision.outcome}, start);
    return code;
}

static int post(gsq_communicator *comm, const gsq_sum *sum, MPI_Request *handle)
{
    if (gsq_async_is_idle(&comm->worker)) {
        gsq_communicator_copy_handler(comm);
        if (comm->private_comm != MPI_COMM_NULL && !sum->buffers.on_gpu &&
            !gsq_decision_needs_check(comm, sum))
            return start_unchecked(comm, sum, handle);
    }
    gsq_async_request *request = gsq_async_request_start(run_request, comm, handle);
    request->sum = *sum;
    if (sum->hint) {
        request->hint = *sum->hint;
        request->sum.hint = &request->hint;
    }
    if (gsq_async_submit(&comm->worker, request))
        return MPI_SUCCESS;
    /* This thread makes the calls that a worker would, so the other ranks need not know. */
    GSQ_WARN_ONCE("rank %d: %s; until it can, MPI_Iallreduce waits for the other ranks",
                  gsq_job.rank, gsq_last_error());
    gsq_async_run_here(request);
    return MPI_SUCCESS;
}

int gsq_reduce(gsq_communicator *comm, const gsq_sum *sum, MPI_Request *request)
{
    if (sum->nonblocking)
        return post(comm, sum, request);
    gsq_async_drain(&comm->worker);
    gsq_inside = true;
    int code = run(comm, sum);
    gsq_inside = false;
    return code;
}
