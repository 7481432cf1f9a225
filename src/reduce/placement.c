#include "reduce/placement.h"

#include "base/numbers.h"
#include "base/tensor.h"
#include "gpu/selftest.h"

static bool is_on_gpu(gsq_location memory)
{
    return memory.kind == GSQ_MEMORY_DEVICE || memory.kind == GSQ_MEMORY_MANAGED;
}

/* ---- At the call ---- */

static gsq_status open_gpu(gsq_placement *placement, const gsq_location *memory, int rank)
{
    gsq_gpu *gpu;
    GSQ_TRY(gsq_gpu_open(memory, &gpu));
    gsq_status status = placement->staging_only ? GSQ_OK : gsq_gpu_start_kernels(gpu);
    if (status == GSQ_ERR_MEMORY || gsq_gpu_has_failed(gpu)) {
        gsq_gpu_close(gpu);
        return status;
    }
    if (status != GSQ_OK)
        gsq_warn("rank %d stages its GPU tensors through host memory, which is slower: %s", rank,
                 gsq_last_error());
    placement->gpu = gpu;
    return GSQ_OK;
}

/* Any GPU can reach managed memory, so plain device memory has the first say in which is meant. */
static gsq_location find_gpu_memory(const gsq_call *call, const char **name)
{
    gsq_location found = gsq_locate(call->recv);
    for (size_t i = 0; found.kind != GSQ_MEMORY_DEVICE && i < call->tensor_count; i++) {
        gsq_location memory = gsq_locate(call->tensors[i].data);
        if (call->shards && !is_on_gpu(memory))
            memory = gsq_locate(call->shards[i].data);
        if (memory.kind == GSQ_MEMORY_DEVICE || !is_on_gpu(found)) {
            found = memory;
            *name = call->tensors[i].name;
        }
    }
    return found;
}

gsq_status gsq_placement_mark(gsq_placement *placement, gsq_call *call, int rank)
{
    if (!(call->may_use_cuda = call->tensor_count && gsq_cuda_driver()))
        return GSQ_OK;
    const char *name = call->tensors->name;
    gsq_location memory = find_gpu_memory(call, &name);
    if (!is_on_gpu(memory))
        return GSQ_OK;
    if (!placement->gpu)
        GSQ_TRY(open_gpu(placement, &memory, rank));
    GSQ_TRY(gsq_gpu_check_location(placement->gpu, &memory, name ? name : "(unnamed)"));
    GSQ_TRY(gsq_gpu_mark(placement->gpu, placement->stream, &call->input_ready));
    call->gpu = placement->gpu;
    return GSQ_OK;
}

void gsq_placement_unmark(gsq_call *call)
{
    if (!call->gpu)
        return;
    gsq_gpu_drop_mark(call->gpu, &call->input_ready);
    gsq_gpu_defer_frees(call->gpu, false);
}

/* ---- Staging ---- */

static size_t bytes_of(const gsq_item *item, size_t count)
{
    return count * gsq_dtype_size(item->buffers.dtype);
}

static bool is_in_place(const gsq_item *item)
{
    return item->buffers.output == gsq_values_input_at(&item->buffers, item->buffers.output_begin);
}

/* With NULL memory it only counts. */
static size_t lay_out_copies(gsq_transaction *txn, char *memory)
{
    gsq_item *item = &txn->item;
    bool own_output = txn->staging.output && !is_in_place(item);
    size_t input =
        txn->staging.input ? gsq_round_up(bytes_of(item, item->buffers.count), GSQ_CACHE_LINE) : 0;
    size_t output =
        own_output ? gsq_round_up(bytes_of(item, item->buffers.output_count), GSQ_CACHE_LINE) : 0;
    if (memory && txn->staging.output)
        item->buffers.output =
            memory + (own_output ? input : bytes_of(item, item->buffers.output_begin));
    if (memory && txn->staging.input)
        item->buffers.input = memory;
    return input + output;
}

static bool awaits_copy(const gsq_transaction *txn)
{
    return txn->staging.reason && !txn->staging.copied_in;
}

static gsq_status copy_in(gsq_gpu *gpu, gsq_gpu_buffer *buffer, gsq_transaction *txns, size_t n)
{
    size_t bytes = 0;
    for (gsq_transaction *txn = txns; txn < txns + n; txn++)
        bytes += awaits_copy(txn) ? lay_out_copies(txn, NULL) : 0;
    GSQ_TRY(gsq_gpu_reserve(gpu, GSQ_PINNED, buffer, bytes));
    char *next = buffer->data;
    for (gsq_transaction *txn = txns; bytes && txn < txns + n; txn++) {
        if (!awaits_copy(txn))
            continue;
        if (txn->staging.input)
            gsq_gpu_copy_in_batch(gpu, next, txn->staging.input,
                                  bytes_of(&txn->item, txn->item.buffers.count));
        next += lay_out_copies(txn, next);
        txn->staging.copied_in = true;
    }
    return bytes ? gsq_gpu_finish(gpu) : gsq_gpu_status(gpu);
}

static void choose_staging(gsq_transaction *txn, const char *reason)
{
    txn->staging.reason = reason;
    txn->item.buffers.gpu = NULL;
}

gsq_status gsq_placement_locate(const gsq_call *call, const char *name, const void *buffer,
                                bool *on_gpu)
{
    name = name ? name : "(unnamed)";
    gsq_location memory = gsq_locate(buffer);
    if (memory.kind == GSQ_MEMORY_LOST)
        return GSQ_FAIL(GSQ_ERR_DEVICE, "the GPU of tensor '%.200s' has failed", name);
    if (memory.kind == GSQ_MEMORY_UNREADABLE)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT,
                        "tensor '%.200s' is host memory from cuMemCreate that the CPU cannot "
                        "reach; grant the host access with cuMemSetAccess",
                        name);
    *on_gpu = call->gpu && is_on_gpu(memory);
    return *on_gpu ? gsq_gpu_check_location(call->gpu, &memory, name) : GSQ_OK;
}

static gsq_status find(const gsq_call *call, gsq_transaction *txn)
{
    gsq_item *item = &txn->item;
    const char *name = txn->entry ? txn->entry->name : NULL;
    bool input = false;
    GSQ_TRY(gsq_placement_locate(call, name, item->buffers.input, &input));
    bool output = input;
    if (item->buffers.output_count && !is_in_place(item))
        GSQ_TRY(gsq_placement_locate(call, name, item->buffers.output, &output));
    if (!input && !output)
        return GSQ_OK;
    txn->staging.input = input ? item->buffers.input : NULL;
    txn->staging.output = output && item->buffers.output_count ? item->buffers.output : NULL;
    item->buffers.gpu = call->gpu;
    if (input != output)
        choose_staging(txn, "one of its two buffers is on the host");
    else if (txn->entry && txn->entry->settings.clip)
        choose_staging(txn, "the CPU clips it");
    return GSQ_OK;
}

gsq_status gsq_placement_find(gsq_placement *placement, const gsq_call *call, gsq_transaction *txns,
                              size_t n)
{
    for (size_t i = 0; call->may_use_cuda && i < n; i++)
        if (txns[i].item.buffers.count)
            GSQ_TRY(find(call, &txns[i]));
    return call->gpu ? copy_in(call->gpu, &placement->early, txns, n) : GSQ_OK;
}

static const char *obstacle(const gsq_routes *routes, const gsq_call *call,
                            const gsq_transaction *txn)
{
    const gsq_item *item = &txn->item;
    bool momentum = txn->entry && txn->entry->settings.momentum > 0;
    const char *reason = gsq_routes_gpu_obstacle(routes, item, momentum);
    if (reason)
        return reason;
    if (!gsq_gpu_has_kernels(item->buffers.gpu))
        return "the GPU kernels are off, or not usable here";
    if (item->buffers.dtype == GSQ_F64)
        return "the GPU kernels take no f64";
    if (txn->next.residual && item->codec->block && !txn->feedback)
        return "the residual of its last codec drained";
    if (call->recv_holds_input && item->buffers.output_begin &&
        item->buffers.output_begin < item->buffers.output_count)
        return "its shard overlaps the place that it moves to";
    return NULL;
}

void gsq_placement_choose(const gsq_routes *routes, const gsq_call *call, gsq_transaction *txn)
{
    const char *reason = txn->item.buffers.gpu ? obstacle(routes, call, txn) : NULL;
    if (reason)
        choose_staging(txn, reason);
}

gsq_status gsq_placement_stage(gsq_placement *placement, const gsq_call *call,
                               gsq_transaction *txns, size_t n)
{
    return call->gpu ? copy_in(call->gpu, &placement->late, txns, n) : GSQ_OK;
}

gsq_status gsq_placement_deliver(const gsq_call *call, const gsq_transaction *txns, size_t n)
{
    for (const gsq_transaction *txn = txns; txn < txns + n; txn++) {
        const gsq_item *item = &txn->item;
        void *target = call->recv_holds_input ? call->recv
                       : txn->staging.output  ? txn->staging.output
                                              : item->buffers.output;
        if (target == item->buffers.output || !item->buffers.output_count)
            continue;
        if (txn->staging.output)
            gsq_gpu_copy_in_batch(call->gpu, target, item->buffers.output,
                                  bytes_of(item, item->buffers.output_count));
        else
            memmove(target, item->buffers.output, bytes_of(item, item->buffers.output_count));
    }
    return call->gpu ? gsq_gpu_finish(call->gpu) : GSQ_OK;
}

void gsq_placement_free(gsq_placement *placement)
{
    gsq_gpu_buffer_free(&placement->early);
    gsq_gpu_buffer_free(&placement->late);
    gsq_gpu_close(placement->gpu);
}
