#include "dropin/compress/library_call.h"

#include "base/numbers.h"
#include "base/tensor.h"
#include "codecs/registry.h"
#include "dropin/compress/contexts.h"
#include "dropin/compress/fallback.h"
#include "transport/mpi_status.h"

/* ---- The context ---- */

/* An attempt costs as much as many sums, so in a lasting shortage they become ever rarer. */
static bool may_try_to_open(gsq_communicator *comm)
{
    bool is_due = !(comm->shortages & (comm->shortages - 1)); /* 0 or a power of two */
    comm->shortages += !is_due;
    return is_due && !comm->refused;
}

gsq_status gsq_library_open(gsq_communicator *comm)
{
    if (comm->ctx)
        return GSQ_OK;
    if (!may_try_to_open(comm))
        return GSQ_ERR_MEMORY;
    GSQ_TRY(gsq_mpi_check(gsq_communicator_connect(comm), "MPI_Comm_create_group"));
    gsq_status status = gsq_contexts_open(comm->private_comm, comm->id, &comm->ctx);
    comm->shortages += status == GSQ_ERR_MEMORY;
    comm->refused = status != GSQ_OK && status != GSQ_ERR_MPI && status != GSQ_ERR_MEMORY;
    if (status != GSQ_OK || !gsq_job.threads)
        return status;
    return gsq_mpi_check(PMPI_Comm_dup(comm->private_comm, &comm->retry_comm), "MPI_Comm_dup");
}

/* ---- What to call ---- */

/* Even without feedback, only a block codec works without its name's residual. */
static bool is_stateless(const gsq_decision *decision)
{
    if (decision->outcome == GSQ_FALLBACK || !decision->record)
        return true;
    const gsq_tensor_settings *settings = &decision->record->settings;
    return !gsq_needs_state(settings) && !settings->warmup && settings->codec->block;
}

static gsq_fallback fallback_of(const gsq_decision *decision, const gsq_sum *sum)
{
    return gsq_fallback_choose(decision->record, sum->count, decision->brief);
}

static bool is_flat(const gsq_sum *sum)
{
    return !sum->hint || sum->hint->ndim < 2;
}

void gsq_library_describe(gsq_library_call *call, const gsq_communicator *comm, const gsq_sum *sum,
                          const gsq_decision *decision)
{
    const char *name = decision->record ? decision->record->name : "";
    uint64_t step = decision->record ? decision->record->steps : 0;
    if (decision->outcome == GSQ_FALLBACK) {
        gsq_fallback fallback = fallback_of(decision, sum);
        name = gsq_fallback_name(fallback);
        step = comm->fallback_steps[fallback];
    }
    memcpy(call->name, name, strlen(name) + 1);
    call->tensor =
        (gsq_tensor){.name = call->name, .dtype = sum->dtype, .ndim = 1, .shape = {sum->count}};
    if (!is_flat(sum)) {
        call->tensor.ndim = sum->hint->ndim;
        memcpy(call->tensor.shape, sum->hint->shape, sizeof call->tensor.shape);
    }
    /* A name starts afresh when its count changes or its record is dropped. If its random numbers
     * did too, an unbiased codec would make the same error every time. Communicators share the
     * fallbacks' names, and a sum must not meet the rotation of one of its terms on the next. */
    uint64_t offset = gsq_mix((uint64_t)comm->id - 1, comm->library_calls);
    call->terms = (gsq_dropin_terms){.confirmation = GSQ_UNCONFIRMED,
                                     .step_offset = offset,
                                     .is_stateless = !comm->has_state && is_stateless(decision),
                                     .step = step};
}

/* ---- Beside other calls ---- */

bool gsq_library_may_queue(const gsq_library_call *call, const gsq_communicator *comm)
{
    return call->terms.is_stateless || comm->has_state;
}

static bool has_shape(const gsq_tensor *tensor, int ndim, const size_t *dims)
{
    return tensor->ndim == ndim && memcmp(tensor->shape, dims, (size_t)ndim * sizeof *dims) == 0;
}

/* Two calls may share a name only if neither changes its entry. */
bool gsq_library_may_follow(const gsq_library_call *call, const gsq_library_call *earlier,
                            const gsq_communicator *comm)
{
    if (strcmp(call->name, earlier->name) != 0)
        return true;
    const gsq_entry *entry = gsq_table_find(&comm->ctx->store.table, call->name);
    return call->terms.is_stateless && entry && entry->last_codec &&
           has_shape(&call->tensor, entry->shape.ndim, entry->shape.dims) &&
           has_shape(&call->tensor, earlier->tensor.ndim, earlier->tensor.shape);
}

/* ---- Calling ---- */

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

static gsq_call with_buffers(gsq_library_call *own, gsq_communicator *comm, const gsq_sum *sum)
{
    const void *input = gsq_mpi_call_input(&sum->call);
    void *output =
        gsq_job.settings->report == GSQ_REPORT_ONLY ? dry_run_buffer(comm, sum) : sum->call.recv;
    if (!output)
        return (gsq_call){
            .status = GSQ_FAIL(GSQ_ERR_ARGUMENT, "out of memory for the buffer of report=only")};
    gsq_call call = {
        .tensors = &own->tensor, .tensor_count = 1, .op = GSQ_SUM, .terms = &own->terms};
    if (is_flat(sum)) {
        call.flat = true;
        call.recv = output;
        call.recv_holds_input = input == output;
    } else if (output != input) {
        copy_input(sum, output);
    }
    own->tensor.data = call.flat ? (void *)input : output;
    return call;
}

void gsq_library_start(gsq_library_call *call, gsq_communicator *comm, const gsq_sum *sum,
                       const gsq_decision *decision)
{
    call->request.names = NULL;
    call->request.call = decision->record
                             ? with_buffers(call, comm, sum)
                             : (gsq_call){.status = GSQ_FAIL(GSQ_ERR_ARGUMENT, "the hint is new")};
    call->seconds_before = comm->ctx->totals.seconds;
    /* The input is ready, and by now the default stream may hold later work of the program's. */
    gsq_set_stream(comm->ctx, sum->buffers.device ? gsq_device_stream(sum->buffers.device) : NULL);
    gsq_request_enqueue(comm->ctx, &call->request);
}

void gsq_library_confirm(gsq_library_call *call, gsq_communicator *comm, const gsq_sum *sum,
                         const gsq_decision *decision)
{
    call->terms.confirmation = GSQ_CONFIRMED;
    comm->library_calls++;
    comm->has_state = !call->terms.is_stateless;
    if (decision->outcome == GSQ_FALLBACK) {
        comm->fallback_steps[fallback_of(decision, sum)]++;
        decision->record->fallbacks++;
    } else {
        decision->record->in_library = true;
        decision->record->steps++;
    }
}

void gsq_library_withdraw(gsq_library_call *call)
{
    call->terms.confirmation = GSQ_WITHDRAWN;
}

gsq_status gsq_library_conclude(const gsq_library_call *call, const gsq_communicator *comm,
                                gsq_report_entry *entry)
{
    const gsq_context *ctx = comm->ctx;
    gsq_status status = gsq_request_outcome(&call->request);
    /* Unlike a refusal, this may be one rank's alone. */
    if (status == GSQ_ERR_DEVICE && ctx->placement.gpu && gsq_gpu_has_failed(ctx->placement.gpu))
        gsq_job_abort(gsq_last_error());
    if (status != GSQ_OK)
        return status;
    const gsq_codec *codec = gsq_table_find(&comm->ctx->store.table, call->name)->last_codec;
    if (codec == &gsq_codec_none) {
        entry->outcome = GSQ_DECLINED;
        return GSQ_OK;
    }
    entry->codec = codec->name;
    entry->sent_bytes = call->terms.sent_bytes;
    entry->compressed_seconds = ctx->totals.seconds - call->seconds_before;
    return GSQ_OK;
}
