/* The facts of a reduction are: what kind it is, then each tensor, then each rank's count. */
#include "reduce/call.h"

#include "base/hash.h"
#include "base/numbers.h"
#include "base/tensor.h"

#include <stdio.h>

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
    uint64_t kind = (uint64_t)call->op << 2 | (uint64_t)call->flat << 1 | (call->counts != NULL);
    uint64_t hash = gsq_mix(0, kind);
    for (size_t i = 0; i < call->tensor_count && 1 + i < first; i++)
        hash = hash_tensor(hash, &call->tensors[i]);
    for (size_t i = 0; call->counts && 1 + call->tensor_count + i < first; i++)
        hash = gsq_mix(gsq_mix(hash, 0), call->counts[i]);
    return hash;
}

static void describe_fact(const void *self, size_t index, char text[GSQ_FACT_SIZE])
{
    const gsq_call *call = self;
    if (index == 0) {
        const char *function = call->flat ? "gsq_allreduce" : "gsq_allreduce_many";
        snprintf(text, GSQ_FACT_SIZE, "a call to %s for the %s",
                 call->counts ? "gsq_reduce_scatter" : function,
                 call->op == GSQ_MEAN ? "mean" : "sum");
    } else if (--index < call->tensor_count) {
        size_t used = (size_t)snprintf(text, GSQ_FACT_SIZE, "tensor %zu as ", index);
        gsq_tensor_describe(&call->tensors[index], text + used, GSQ_FACT_SIZE - used);
    } else {
        index -= call->tensor_count;
        snprintf(text, GSQ_FACT_SIZE, "counts[%zu] = %zu", index, call->counts[index]);
    }
}

gsq_facts gsq_call_facts(const gsq_call *call)
{
    if (call->statement)
        return gsq_facts_of_text(call->statement);
    size_t count = 1 + call->tensor_count + (call->counts ? call->ranks : 0);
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
