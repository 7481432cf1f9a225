/* The facts of a reduction are: what kind it is, then each tensor, then each shard's rows. */
#include "reduce/call.h"

#include "base/hash.h"
#include "base/numbers.h"
#include "base/tensor.h"

#include <stdio.h>

static size_t all_rows(const gsq_tensor *tensor)
{
    return tensor->ndim ? tensor->shape[0] : 1;
}

static size_t rows_of(const gsq_call *call, size_t index, size_t rank)
{
    if (call->shards[index].rows)
        return call->shards[index].rows[rank];
    size_t all = all_rows(&call->tensors[index]);
    size_t most = all / call->ranks + (all % call->ranks != 0);
    return gsq_min(most, all - gsq_min(all, most * rank));
}

gsq_status gsq_call_limits(const gsq_call *call, size_t index, size_t count, int rank,
                           size_t *limits)
{
    const gsq_tensor *tensor = &call->tensors[index];
    size_t all = all_rows(tensor), rows = 0;
    bool overflows = false;
    limits[0] = 0;
    for (size_t r = 0; r < call->ranks; r++) {
        overflows |= __builtin_add_overflow(rows, rows_of(call, index, r), &rows);
        limits[r + 1] = count ? rows * (count / all) : 0;
    }
    if (overflows || rows != all)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT,
                        "the shards of tensor '%.200s' do not add up to its %zu rows",
                        tensor->name ? tensor->name : "(unnamed)", all);
    gsq_tensor shard = {.name = tensor->name,
                        .data = call->shards[index].data,
                        .dtype = tensor->dtype,
                        .ndim = 1,
                        .shape = {limits[rank + 1] - limits[rank]}};
    return gsq_tensor_check(&shard, &count);
}

static uint64_t hash_tensor(uint64_t hash, const gsq_tensor *tensor)
{
    hash = tensor->name ? gsq_hash(tensor->name, strlen(tensor->name), hash) : gsq_mix(hash, 0);
    hash = gsq_mix(hash, (uint64_t)tensor->dtype << 8 | (uint64_t)tensor->ndim);
    for (int d = 0; d < tensor->ndim; d++)
        hash = gsq_mix(gsq_mix(hash, 0), tensor->shape[d]);
    return hash;
}

static uint64_t hash_facts(const void *self, size_t first)
{
    const gsq_call *call = self;
    uint64_t kind = (uint64_t)call->op << 2 | (uint64_t)call->flat << 1 | (call->shards != NULL);
    uint64_t hash = gsq_mix(0, kind | (uint64_t)call->gathers << 3);
    for (size_t i = 0; i < call->tensor_count && 1 + i < first; i++)
        hash = hash_tensor(hash, &call->tensors[i]);
    for (size_t i = 0; call->shards && 1 + call->tensor_count + i < first; i++)
        hash = gsq_mix(gsq_mix(hash, 0), rows_of(call, i / call->ranks, i % call->ranks));
    return hash;
}

static void describe_kind(const gsq_call *call, char text[GSQ_FACT_SIZE])
{
    const char *function = call->shards ? "reduce_scatter" : "allreduce";
    const char *op = call->op == GSQ_MEAN ? " for the mean" : " for the sum";
    snprintf(text, GSQ_FACT_SIZE, "a call to gsq_%s%s%s", call->gathers ? "allgather" : function,
             call->flat ? "" : "_many", call->gathers ? "" : op);
}

static void describe_rows(const gsq_call *call, size_t index, size_t rank, char text[GSQ_FACT_SIZE])
{
    const char *name = call->tensors[index].name;
    size_t rows = rows_of(call, index, rank);
    if (call->flat)
        snprintf(text, GSQ_FACT_SIZE, "counts[%zu] = %zu", rank, rows);
    else
        snprintf(text, GSQ_FACT_SIZE, "%zu rows of tensor '%.200s' for rank %zu", rows,
                 name ? name : "(unnamed)", rank);
}

static void describe_fact(const void *self, size_t index, char text[GSQ_FACT_SIZE])
{
    const gsq_call *call = self;
    if (index == 0) {
        describe_kind(call, text);
    } else if (--index < call->tensor_count) {
        size_t used = (size_t)snprintf(text, GSQ_FACT_SIZE, "tensor %zu as ", index);
        gsq_tensor_describe(&call->tensors[index], text + used, GSQ_FACT_SIZE - used);
    } else {
        index -= call->tensor_count;
        describe_rows(call, index / call->ranks, index % call->ranks, text);
    }
}

gsq_facts gsq_call_facts(const gsq_call *call)
{
    if (call->statement)
        return gsq_facts_of_text(call->statement);
    size_t count = 1 + call->tensor_count + (call->shards ? call->tensor_count * call->ranks : 0);
    return (gsq_facts){call, count, hash_facts, describe_fact, 0};
}

void gsq_call_describe(const gsq_call *call, size_t index, char *text, size_t size)
{
    if (call->statement) {
        snprintf(text, size, "%.*s", (int)strcspn(call->statement, ";"), call->statement);
        return;
    }
    if (call->status != GSQ_OK || !call->tensor_count) {
        snprintf(text, size, "a reduction");
        return;
    }
    const char *name = call->tensors[index].name;
    size_t used = (size_t)snprintf(text, size, "tensor '%.200s'", name ? name : "(unnamed)");
    if (call->tensor_count > 1 && used < size)
        snprintf(text + used, size - used, " (one of %zu)", call->tensor_count);
}
