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

static gsq_status set_output(const gsq_call *call, gsq_item *item, int rank)
{
    item->buffers.output = call->recv;
    if (call->counts) {
        for (int before = 0; before < rank; before++)
            item->buffers.output_begin += call->counts[before];
        item->buffers.output_count = call->counts[rank];
        /* The shard is built where its input lies, and moved to the front at the end. */
        if (call->recv_holds_input && item->buffers.count)
            item->buffers.output = (char *)call->recv +
                                   item->buffers.output_begin * gsq_dtype_size(item->buffers.dtype);
    }
    return check_output(call->tensors, item);
}

typedef struct {
    uintptr_t begin, end;
    const char *name;
} extent;

static int by_address(const void *a, const void *b)
{
    uintptr_t first = ((const extent *)a)->begin, second = ((const extent *)b)->begin;
    return (first > second) - (first < second);
}

/* Tied weights listed under both their names would be summed twice. */
static gsq_status check_overlap(gsq_transactions *txns)
{
    GSQ_TRY(gsq_buffer_reserve(&txns->extents, txns->count, sizeof(extent)));
    extent *extents = txns->extents.data;
    size_t n = 0;
    bool sorted = true;
    GSQ_EACH_TRANSACTION (txn, txns) {
        uintptr_t begin = (uintptr_t)txn->item.buffers.input;
        if (!txn->item.buffers.count)
            continue;
        sorted &= n == 0 || extents[n - 1].begin <= begin;
        extents[n++] = (extent){
            begin, begin + txn->item.buffers.count * gsq_dtype_size(txn->item.buffers.dtype),
            txn->entry ? txn->entry->name : "(unnamed)"};
    }
    if (!sorted)
        qsort(extents, n, sizeof *extents, by_address);
    for (size_t i = 1; i < n; i++)
        if (extents[i].begin < extents[i - 1].end)
            return GSQ_FAIL(GSQ_ERR_ARGUMENT,
                            "tensors '%.200s' and '%.200s' share memory; list a tied weight once",
                            extents[i - 1].name, extents[i].name);
    return GSQ_OK;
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
            txn->step_offset =
                call->terms->step_offset - (call->terms->is_stateless ? txn->next.step : 0);
    }
    return call->flat ? set_output(call, &txns->list->item, world->rank) : check_overlap(txns);
}

void gsq_transactions_cancel(gsq_transactions *txns, gsq_store *store)
{
    while (txns->count)
        gsq_transaction_cancel(&txns->list[--txns->count], store);
}

void gsq_transactions_free(gsq_transactions *txns)
{
    gsq_buffer_free(&txns->memory);
    gsq_buffer_free(&txns->extents);
}
