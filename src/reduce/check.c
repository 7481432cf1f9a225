#include "reduce/check.h"

#include "base/numbers.h"
#include "base/tensor.h"

/* Streaming would overwrite input that is still to be read, unless each result lands on its own. */
static gsq_status check_output(const gsq_tensor *tensor, const gsq_item *item)
{
    gsq_tensor output = {.name = tensor->name,
                         .data = item->buffers.output,
                         .dtype = item->buffers.dtype,
                         .ndim = 1,
                         .shape = {item->buffers.output_count}};
    size_t count, width = gsq_dtype_size(item->buffers.dtype);
    GSQ_TRY(gsq_tensor_check(&output, &count));
    uintptr_t in = (uintptr_t)item->buffers.input, out = (uintptr_t)item->buffers.output;
    bool overlap = count && gsq_buffers_overlap(item->buffers.input, item->buffers.count * width,
                                                item->buffers.output, count * width);
    if (overlap && out != in + item->buffers.output_begin * width)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT,
                        "the send and receive buffers of tensor '%.200s' overlap; use MPI_IN_PLACE",
                        tensor->name ? tensor->name : "(unnamed)");
    return GSQ_OK;
}

static gsq_status set_shard(const gsq_call *call, size_t index, gsq_item *item, int rank,
                            size_t *limits)
{
    gsq_item_buffers *buffers = &item->buffers;
    GSQ_TRY(gsq_call_limits(call, index, buffers->count, rank, limits));
    buffers->limits = limits;
    buffers->output = call->shards[index].data;
    buffers->output_begin = limits[rank];
    buffers->output_count = limits[rank + 1] - limits[rank];
    /* The shard is built where its input lies, and moved to the front at the end. */
    if (call->recv_holds_input && buffers->count)
        buffers->output =
            (char *)call->recv + buffers->output_begin * gsq_dtype_size(buffers->dtype);
    return check_output(&call->tensors[index], item);
}

static gsq_status set_outputs(gsq_transactions *txns, const gsq_call *call, int rank)
{
    if (call->shards) {
        GSQ_TRY(gsq_buffer_reserve(&txns->limits, txns->count, (call->ranks + 1) * sizeof(size_t)));
        GSQ_TRY(gsq_buffer_reserve(&txns->flags, txns->count, 2 * sizeof(bool)));
        size_t *limits = txns->limits.data;
        for (size_t i = 0; i < txns->count; i++, limits += call->ranks + 1)
            GSQ_TRY(set_shard(call, i, &txns->list[i].item, rank, limits));
    } else if (call->flat && call->recv != call->tensors->data) {
        txns->list->item.buffers.output = call->recv;
        return check_output(call->tensors, &txns->list->item);
    }
    return GSQ_OK;
}

/* Tied weights listed under both their names would be summed twice. */
static gsq_status check_overlap(gsq_transactions *txns, const gsq_call *call)
{
    GSQ_TRY(gsq_extents_start(&txns->extents, (call->shards ? 2 : 1) * txns->count));
    for (size_t i = 0; i < txns->count; i++) {
        const gsq_item_buffers *buffers = &txns->list[i].item.buffers;
        const char *name = call->tensors[i].name;
        size_t width = gsq_dtype_size(buffers->dtype);
        gsq_extents_add(&txns->extents, buffers->input, buffers->count * width, name);
        if ((uintptr_t)buffers->output != (uintptr_t)buffers->input + buffers->output_begin * width)
            gsq_extents_add(&txns->extents, buffers->output, buffers->output_count * width, name);
    }
    return gsq_extents_check(&txns->extents);
}

gsq_status gsq_transactions_open(gsq_transactions *txns, const gsq_call *call, gsq_store *store,
                                 const gsq_group *world)
{
    if (call->op != GSQ_SUM && call->op != GSQ_MEAN)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the operation %d is neither GSQ_SUM nor GSQ_MEAN",
                        (int)call->op);
    GSQ_TRY(gsq_buffer_reserve(&txns->memory, call->tensor_count, sizeof(gsq_transaction)));
    txns->list = txns->memory.data;
    store->call++;
    for (size_t i = 0; i < call->tensor_count; i++) {
        gsq_transaction *txn = &txns->list[i];
        GSQ_TRY(gsq_transaction_open(txn, store, &call->tensors[i], call->flat));
        txns->count++;
        txn->item.post.divisor = call->op == GSQ_MEAN ? (float)world->size : 1;
        txn->next.averaged = call->op == GSQ_MEAN;
        if (!txn->entry)
            txn->item.key = i;
        if (call->terms)
            txn->step_offset = call->terms->step_offset;
        /* A name's own count would depend on how many of its calls this rank has ended so far. */
        if (call->terms && call->terms->is_stateless)
            txn->next.step = call->terms->step;
    }
    GSQ_TRY(set_outputs(txns, call, world->rank));
    return call->flat ? GSQ_OK : check_overlap(txns, call);
}

void gsq_transactions_cancel(gsq_transactions *txns, gsq_store *store)
{
    while (txns->count)
        gsq_transaction_cancel(&txns->list[--txns->count], store);
}

void gsq_transactions_free(gsq_transactions *txns)
{
    gsq_buffer_free(&txns->memory);
    gsq_buffer_free(&txns->limits);
    gsq_buffer_free(&txns->flags);
    gsq_buffer_free(&txns->extents.memory);
}
