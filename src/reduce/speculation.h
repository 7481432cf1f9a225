/* Runs a call's collectives before it is certain that the call counts: while the ranks still
 * negotiate, or while an earlier call has yet to end.
 *
 * The block collective of an allreduce waits before it writes any output. All else that a
 * collective may write, such as a residual, is first copied to a backup, so that the run can be
 * undone. The entries themselves do not change until their transactions begin. */
#ifndef GSQ_REDUCE_SPECULATION_H
#define GSQ_REDUCE_SPECULATION_H

#include "coll/hold.h"
#include "reduce/check.h"

typedef struct {
    gsq_transactions *txns;
    gsq_routes *routes;
    gsq_buffer backup;
    size_t backup_bytes;
    bool defers_output; /* of the block collective */
    bool has_begun;
} gsq_speculation;

/* Once the call is planned. Returns whether its backup takes at most `most_bytes`, and could be
 * allocated. The call has no GPU memory, and no task has a channel. */
bool gsq_speculation_prepare(gsq_speculation *speculation, const gsq_call *call,
                             gsq_transactions *txns, gsq_routes *routes, size_t most_bytes);

/* Must come before the routes advance. */
void gsq_speculation_begin(gsq_speculation *speculation, gsq_workers *workers);

/* The call will not count, but the other ranks need this one to finish its collectives. */
void gsq_speculation_drop_output(gsq_speculation *speculation);

/* Each ends it, if it has begun. */
void gsq_speculation_keep(gsq_speculation *speculation);
void gsq_speculation_undo(gsq_speculation *speculation);

#endif
