#include "dropin/reduce.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/tensor.h"
#include "codecs/registry.h"
#include "core/context.h"
#include "dropin/choice.h"
#include "dropin/contexts.h"
#include "dropin/courier.h"
#include "dropin/job.h"
#include "dropin/plain.h"
#include "dropin/report.h"
#include "dropin/stand_in.h"

static gsq_plain_call plain_call(const gsq_peers *peers, const gsq_sum *sum)
{
    return (gsq_plain_call){.send = sum->send,
                            .recv = sum->recv,
                            .count = (MPI_Count)sum->count,
                            .type = sum->type,
                            .op = MPI_SUM,
                            .comm = sum->nonblocking ? peers->private_comm : peers->comm,
                            .large_count = sum->large_count};
}

/* In the same form as the program's call, since MPI may add in another order in each. */
static int sum_exactly(const gsq_peers *peers, const gsq_sum *sum)
{
    return gsq_plain_run(plain_call(peers, sum), &sum->buffers, sum->nonblocking);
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
        gsq_device_gather(sum->buffers.device, picked, gsq_sum_input(sum), indices,
                          gsq_sample_places(sum->count, indices), gsq_dtype_size(sum->dtype));
    return picked;
}

static int share_sample(gsq_peers *peers, const gsq_sum *sum, gsq_sample *total)
{
    gsq_sample_values picked;
    gsq_sample_take(total, sum, pick(&picked, sum), peers->ranks);
    total->unprepared = !gsq_choice_prepare(peers, sum);
    if (total->unprepared)
        GSQ_WARN_ONCE("rank %d: %s; sums stay exact while that lasts", gsq_job.rank,
                      gsq_last_error());
    return sum_exactly(peers, &(gsq_sum){.send = MPI_IN_PLACE,
                                         .recv = total,
                                         .count = sizeof *total / sizeof(int32_t),
                                         .type = MPI_INT32_T,
                                         .nonblocking = sum->nonblocking});
}

/* Every rank gets the same refusal, so one speaks, and only once. */
static void warn_of_refusal(const gsq_peers *peers, const char *name)
{
    if (peers->rank == 0)
        GSQ_WARN_ONCE("'%s' is summed exactly: %s", name, gsq_last_error());
}

/* An attempt costs as much as many sums, so in a lasting shortage they become ever rarer. */
static bool may_have_context(gsq_peers *peers)
{
    bool is_due = !(peers->shortages & (peers->shortages - 1)); /* 0 or a power of two */
    if (!peers->ctx && !is_due)
        peers->shortages++;
    return peers->ctx || (is_due && !peers->refused);
}

static gsq_status open_context(gsq_peers *peers)
{
    if (peers->ctx)
        return GSQ_OK;
    GSQ_TRY(gsq_mpi_check(gsq_peers_connect(peers), "MPI_Comm_create_group"));
    gsq_status status = gsq_contexts_open(peers->private_comm, peers->id, &peers->ctx);
    peers->shortages += status == GSQ_ERR_MEMORY;
    peers->refused = status != GSQ_OK && status != GSQ_ERR_MPI && status != GSQ_ERR_MEMORY;
    return status;
}

/* NULL without memory, which the library then refuses on all ranks. */
static void *rehearsal_buffer(gsq_peers *peers, const gsq_sum *sum)
{
    size_t bytes = sum->count * gsq_dtype_size(sum->dtype);
    if (sum->buffers.device)
        return gsq_device_reserve(sum->buffers.device, &peers->gpu_rehearsal, bytes);
    if (bytes > peers->rehearsal_bytes) {
        gsq_array_free(peers->rehearsal);
        peers->rehearsal = gsq_array_alloc(bytes, 1);
        peers->rehearsal_bytes = peers->rehearsal ? bytes : 0;
    }
    return peers->rehearsal;
}

static void copy_input(const gsq_sum *sum, void *to)
{
    size_t bytes = sum->count * gsq_dtype_size(sum->dtype);
    if (sum->buffers.device)
        gsq_device_copy(sum->buffers.device, to, gsq_sum_input(sum), bytes);
    else
        memmove(to, gsq_sum_input(sum), bytes);
}

static gsq_status call_library(gsq_context *ctx, const char *name, const gsq_sum *sum, void *output)
{
    const void *input = gsq_sum_input(sum);
    if (!sum->hint || sum->hint->ndim < 2)
        return gsq_allreduce(ctx, name, input == output ? MPI_IN_PLACE : input, output, sum->count,
                             sum->dtype, GSQ_SUM);
    gsq_tensor tensor = {
        .name = name, .data = output, .dtype = sum->dtype, .ndim = sum->hint->ndim};
    memcpy(tensor.shape, sum->hint->shape, sizeof tensor.shape);
    if (output && output != input)
        copy_input(sum, output);
    return gsq_allreduce_many(ctx, &tensor, 1, GSQ_SUM);
}

static gsq_status compress(gsq_peers *peers, const gsq_sum *sum, gsq_choice_made choice,
                           gsq_report_entry *entry)
{
    GSQ_TRY(open_context(peers));
    gsq_context *ctx = peers->ctx;
    const char *name = choice.outcome == GSQ_STAND_IN
                           ? gsq_stand_in_next(choice.record, sum->count, choice.brief)
                           : choice.record->name;
    void *output =
        gsq_job.settings->report == GSQ_REPORT_ONLY ? rehearsal_buffer(peers, sum) : sum->recv;
    /* A name starts afresh when its count changes or its record is dropped. If its random numbers
     * did too, an unbiased codec would make the same error every time. Communicators share the
     * stand-ins' names, and a sum must not meet the rotation of one of its terms on the next. */
    ctx->store.step_offset = gsq_mix((uint64_t)peers->id - 1, peers->library_calls++);
    /* The input is ready, and by now the default stream may hold later work of the program's. */
    gsq_set_stream(ctx, sum->buffers.device ? gsq_device_stream(sum->buffers.device) : NULL);
    gsq_stats before = ctx->totals;
    GSQ_TRY(call_library(ctx, name, sum, output));
    choice.record->in_library |= choice.outcome == GSQ_COMPRESSED;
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

static int fail(gsq_peers *peers, const gsq_sum *sum)
{
    gsq_warn("rank %d: %s", gsq_job.rank, gsq_last_error());
    if (sum->nonblocking)
        peers->owes_handler = true;
    else
        PMPI_Comm_call_errhandler(peers->comm, MPI_ERR_OTHER);
    return MPI_ERR_OTHER;
}

/* Unlike a refusal, this may be one rank's alone. */
static bool has_lost_gpu(const gsq_context *ctx)
{
    return ctx && ctx->placement.gpu && gsq_gpu_has_failed(ctx->placement.gpu);
}

/* A refusal reaches all ranks and leaves the input as it was, so MPI can still take the sum. */
static int carry_out(gsq_peers *peers, const gsq_sum *sum, gsq_choice_made choice,
                     gsq_report_entry *entry)
{
    if (choice.outcome > GSQ_STAND_IN)
        return sum_exactly(peers, sum);
    gsq_status status =
        may_have_context(peers) ? compress(peers, sum, choice, entry) : GSQ_ERR_MEMORY;
    if (status == GSQ_ERR_DEVICE && has_lost_gpu(peers->ctx))
        gsq_job_abort(gsq_last_error());
    if (status == GSQ_ERR_MPI || status == GSQ_ERR_TIMEOUT)
        return fail(peers, sum);
    if (status != GSQ_OK) {
        warn_of_refusal(peers, choice.record->name);
        entry->outcome = GSQ_REFUSED;
        return sum_exactly(peers, sum);
    }
    if (gsq_job.settings->report != GSQ_REPORT_ONLY)
        return MPI_SUCCESS;
    double start = gsq_now();
    int code = sum_exactly(peers, sum);
    entry->exact_seconds = gsq_now() - start;
    return code;
}

/* `record` may be NULL. */
static void report(const gsq_peers *peers, const gsq_sum *sum, const gsq_record *record,
                   gsq_report_entry *entry, double start)
{
    if (!gsq_report_wanted())
        return;
    entry->ranks = peers->ranks;
    entry->seconds = gsq_now() - start;
    if (record)
        gsq_report_add(record->key + (uint64_t)peers->id, record->name, sum, entry);
    else
        gsq_report_add(0, "(unnamed)", sum, entry);
}

bool gsq_reduce_start_unchecked(gsq_peers *peers, const gsq_sum *sum, MPI_Request *request,
                                int *code)
{
    gsq_record *kind = gsq_choice_unchecked_kind(peers, sum);
    if (!kind || peers->private_comm == MPI_COMM_NULL || sum->buffers.on_gpu)
        return false;
    double start = gsq_report_wanted() ? gsq_now() : 0;
    gsq_plain_call call = plain_call(peers, sum);
    *code = gsq_plain_start(&call, request);
    gsq_report_entry entry = {.outcome = gsq_choose(peers, sum, kind, NULL).outcome};
    report(peers, sum, kind, &entry, start);
    return true;
}

static int choose(gsq_peers *peers, const gsq_sum *sum, gsq_choice_made *choice)
{
    gsq_record *kind = gsq_choice_unchecked_kind(peers, sum);
    if (kind) {
        *choice = gsq_choose(peers, sum, kind, NULL);
        return MPI_SUCCESS;
    }
    gsq_sample total;
    int code = share_sample(peers, sum, &total);
    if (code != MPI_SUCCESS)
        return code;
    *choice = total.unprepared ? gsq_choice_forgo(peers, sum)
                               : gsq_choose(peers, sum, gsq_choice_kind(peers, sum), &total);
    return MPI_SUCCESS;
}

int gsq_reduce(gsq_peers *peers, const gsq_sum *sum)
{
    double start = gsq_report_wanted() ? gsq_now() : 0;
    gsq_buffers_await(&sum->buffers);
    int code = gsq_peers_await_name(peers);
    if (code == MPI_SUCCESS && sum->nonblocking)
        code = gsq_peers_connect(peers);
    if (code != MPI_SUCCESS)
        return code;

    gsq_choice_made choice;
    if ((code = choose(peers, sum, &choice)) != MPI_SUCCESS)
        return code;
    gsq_report_entry entry = {.outcome = choice.outcome};
    code = carry_out(peers, sum, choice, &entry);
    report(peers, sum, choice.record, &entry, start);
    return code;
}
