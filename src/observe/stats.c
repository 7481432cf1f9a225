#include "observe/stats.h"

#include "base/tensor.h"
#include "kernels/array.h"

#include <math.h>

void gsq_stats_count_bytes(gsq_stats *totals, const gsq_transaction *txn, int ranks, bool is_shard)
{
    uint64_t bytes = txn->item.buffers.count * gsq_dtype_size(txn->item.buffers.dtype);
    uint64_t half = bytes - bytes / (uint64_t)ranks;
    uint64_t plain = is_shard ? half : 2 * half;
    totals->input_bytes += bytes;
    totals->plain_bytes += plain;
    if (txn->entry)
        txn->entry->counters.plain_bytes += plain;
}

gsq_stats gsq_stats_complete(const gsq_stats *totals, const gsq_store *store)
{
    gsq_stats stats = *totals;
    stats.tensors = gsq_table_size(&store->table);
    stats.state_bytes = store->table.usage.state;
    stats.rollback_bytes = store->table.usage.copy;
    stats.nonfinite = store->nonfinite;
    stats.shape_changes = store->shape_changes;
    return stats;
}

static double sampled_error(const gsq_store *store, const gsq_entry *entry)
{
    const gsq_counters *counters = &entry->counters;
    if (!gsq_options_context(store->options)->summary)
        return NAN;
    return counters->error_squares ? sqrt(counters->error_squares / counters->exact_squares) : 0;
}

static double residual_norm(const gsq_store *store, const gsq_entry *entry)
{
    const gsq_state *state = &entry->state;
    const gsq_array_kernels *kernels =
        gsq_array_kernels_for(gsq_options_context(store->options)->simd);
    double squares = 0;
    for (size_t at = 0, n; state->residual && (n = entry->shape.count - at); at += n) {
        const float *values = gsq_state_read(state, state->residual, at, &n);
        squares += kernels->sum_squares(n, values);
    }
    bool lost = state->residual && state->gpu && gsq_gpu_has_failed(state->gpu);
    return lost ? NAN : sqrt(squares) / store->loss_scale;
}

gsq_tensor_stats gsq_stats_of_entry(const gsq_store *store, const gsq_entry *entry)
{
    const gsq_counters *counters = &entry->counters;
    const gsq_adaptive unknown = {NULL, NAN, NAN, NAN, NAN};
    const gsq_adaptive *seen = entry->adaptive.choice ? &entry->adaptive : &unknown;
    return (gsq_tensor_stats){
        .codec = entry->last_codec->name,
        .count = entry->shape.count,
        .calls = counters->calls,
        .input_bytes = counters->input_bytes,
        .sent_bytes = counters->sent_bytes,
        .plain_bytes = counters->plain_bytes,
        .state_bytes = entry->usage.state,
        .nonfinite = counters->nonfinite,
        .shape_changes = counters->shape_changes,
        .seconds = counters->seconds,
        .residual_norm = residual_norm(store, entry),
        .error = sampled_error(store, entry),
        .variance = seen->variance,
        .small_share = seen->small_share,
        .norm = seen->norm,
        .largest = seen->largest,
        .memory = entry->staged_because  ? "staged"
                  : entry->in_gpu_memory ? "gpu"
                                         : "host",
        .staged_because = entry->staged_because ? entry->staged_because : "",
    };
}
