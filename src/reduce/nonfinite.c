#include "reduce/nonfinite.h"

#include "base/numbers.h"
#include "state/rollback.h"
#include "tensor/finite.h"

#include <math.h>

bool gsq_nonfinite_threatens_state(const gsq_transactions *txns, const gsq_store *store,
                                   gsq_workers *workers, gsq_gpu *gpu)
{
    if (!gsq_rollback_needs_look(store, txns->list, txns->count))
        return false;
    float probe = 0;
    for (size_t i = txns->count; isfinite(probe) && i-- > 0;)
        if (gsq_rollback_heeds(&txns->list[i]))
            gsq_probe_input(&txns->list[i].item, workers, &probe);
    if (gpu)
        gsq_gpu_finish(gpu);
    return !isfinite(probe);
}

/* A collective flags neither a sum that F16 cannot hold, nor that of two swapped encodings. Reading
 * the result again pays only where there is state that could be restored. */
static bool may_hide_overflow(const gsq_transaction *txn, const gsq_store *store, int hosts)
{
    const gsq_item *item = &txn->item;
    return txn->protection == GSQ_SNAPSHOT && store->has_had_arrays &&
           gsq_store_rollback_mode(store) == GSQ_ROLLBACK_STEP &&
           (item->buffers.dtype == GSQ_F16 || (item->codec->block && hosts == 2));
}

bool gsq_nonfinite_find_overflow(gsq_transactions *txns, const gsq_store *store, int hosts,
                                 gsq_workers *workers, gsq_gpu *gpu)
{
    bool possible = false;
    GSQ_EACH_TRANSACTION (txn, txns) {
        if (!may_hide_overflow(txn, store, hosts))
            continue;
        possible = true;
        if (!txn->item.outcome.nonfinite)
            gsq_probe_output(&txn->item, workers, &txn->output_probe);
    }
    if (gpu)
        gsq_gpu_finish(gpu);
    GSQ_EACH_TRANSACTION (txn, txns)
        txn->item.outcome.nonfinite |= !isfinite(txn->output_probe);
    return possible;
}

gsq_butterfly gsq_nonfinite_share(const gsq_transactions *txns, gsq_transport *transport,
                                  const gsq_group *world)
{
    bool *flags = txns->flags.data;
    for (size_t i = 0; i < txns->count; i++)
        flags[i] = txns->list[i].item.outcome.nonfinite;
    gsq_butterfly butterfly = gsq_butterfly_any(transport, world, GSQ_TAG_STATISTICS, flags);
    butterfly.incoming = flags + txns->count;
    butterfly.size = butterfly.capacity = txns->count * sizeof *flags;
    return butterfly;
}

void gsq_nonfinite_take_shared(gsq_transactions *txns)
{
    const bool *flags = txns->flags.data;
    for (size_t i = 0; i < txns->count; i++)
        txns->list[i].item.outcome.nonfinite = flags[i];
}

/* The Inf or NaN may lie in another rank's shard, and a loss scaler on this one must see it too.
 * And a compressed tensor that was summed exactly to spare its state must still give NaN. */
static bool needs_nan(const gsq_transaction *txn, bool is_shard)
{
    if (!txn->entry || !txn->item.outcome.nonfinite)
        return false;
    return is_shard || (txn->protection == GSQ_BYPASS && txn->entry->last_codec != &gsq_codec_none);
}

void gsq_nonfinite_fill(const gsq_transaction *txn, bool is_shard, const gsq_compute *compute)
{
    const gsq_item *item = &txn->item;
    if (!needs_nan(txn, is_shard))
        return;
    if (item->buffers.gpu) {
        gsq_values_fill_gpu_nan(&item->buffers, item->buffers.output_begin,
                                item->buffers.output_count);
        return;
    }
    void *nans = gsq_compute_scratch(compute, 0, 0);
    for (size_t at = 0; at < item->buffers.output_count; at += GSQ_CHUNK) {
        size_t n = gsq_min(GSQ_CHUNK, item->buffers.output_count - at);
        gsq_values_fill_nan(item, n, nans);
        gsq_values_store(compute->kernels, item, item->buffers.output_begin + at, n, nans);
    }
}
