/* Finding the Inf and NaN of a reduction, so that a skipped step stays out of the state. `gpu` is
 * the call's, or NULL; its failure is reported when the results are delivered. */
#ifndef GSQ_REDUCE_NONFINITE_H
#define GSQ_REDUCE_NONFINITE_H

#include "reduce/check.h"
#include "tensor/compute.h"

/* Whether an input of this rank is not finite, and would reach state that cannot be restored. */
bool gsq_nonfinite_threatens_state(const gsq_transactions *txns, const gsq_store *store,
                                   gsq_workers *workers, gsq_gpu *gpu);

/* Flags the results that overflowed unnoticed by their collective among `hosts` hosts. Returns
 * whether there could be any, which is the same on all ranks. */
bool gsq_nonfinite_find_overflow(gsq_transactions *txns, const gsq_store *store, int hosts,
                                 gsq_workers *workers, gsq_gpu *gpu);

/* Fills a flagged result with NaN, where its collective has not. */
void gsq_nonfinite_fill(const gsq_transaction *txn, bool is_shard, const gsq_compute *compute);

/* Each rank sees only its own shards of a reduce-scatter, so they pool what they found there. */
gsq_butterfly gsq_nonfinite_share(const gsq_transactions *txns, gsq_transport *transport,
                                  const gsq_group *world);
void gsq_nonfinite_take_shared(gsq_transactions *txns);

#endif
