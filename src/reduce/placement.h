/* Tensors in GPU memory: finding them, and staging those that the GPU's kernels cannot take.
 *
 * Both ways give the same bytes, so each rank decides alone, and ranks need not agree on where
 * their tensors lie. */
#ifndef GSQ_REDUCE_PLACEMENT_H
#define GSQ_REDUCE_PLACEMENT_H

#include "coll/routes.h"
#include "reduce/call.h"

typedef struct {
    /* The calling thread's. */
    gsq_gpu *gpu; /* opened by the first call with device memory */
    void *stream;
    bool staging_only;
    /* The driver's. Pinned copies: of what is staged before codecs are chosen, and of the rest. */
    gsq_gpu_buffer early, late;
} gsq_placement;

/* In the caller's thread: if the call has device memory, sets its `gpu` and `input_ready`. */
gsq_status gsq_placement_mark(gsq_placement *placement, gsq_call *call, int rank);
/* When the call has ended, well or not. */
void gsq_placement_unmark(gsq_call *call);

/* Whether a buffer of the tensor of that name, or NULL, is on the call's GPU. */
gsq_status gsq_placement_locate(const gsq_call *call, const char *name, const void *buffer,
                                bool *on_gpu);

/* Sets the `gpu` of each item that has its buffers there, or stages it at once. */
gsq_status gsq_placement_find(gsq_placement *placement, const gsq_call *call, gsq_transaction *txns,
                              size_t n);

/* Once the item has its codec, and before it gets its state. */
void gsq_placement_choose(const gsq_routes *routes, const gsq_call *call, gsq_transaction *txn);

/* Gives the items that were chosen for it their pinned copies. */
gsq_status gsq_placement_stage(gsq_placement *placement, const gsq_call *call,
                               gsq_transaction *txns, size_t n);

/* After the collectives: takes every result to the caller's buffer, also the shard of a
 * reduce-scatter in place, and waits for the GPU. */
gsq_status gsq_placement_deliver(const gsq_call *call, const gsq_transaction *txns, size_t n);

/* Last, since state and collectives hold memory of its GPU. */
void gsq_placement_free(gsq_placement *placement);

#endif
