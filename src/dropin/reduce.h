#ifndef GSQ_DROPIN_REDUCE_H
#define GSQ_DROPIN_REDUCE_H

#include "dropin/peers.h"

/* Collective and blocking: checks a large sum, then compresses it or hands it to MPI. Returns an
 * MPI error code; for a blocking sum, the communicator's error handler has seen it, and
 * otherwise too unless `owes_handler` is set. */
int gsq_reduce(gsq_peers *peers, const gsq_sum *sum);

/* Starts a non-blocking sum as MPI's own, if it needs no check: that saves two changes of thread.
 * Only while the courier is idle. Ranks need not agree, since a courier would make the same call.
 */
bool gsq_reduce_start_unchecked(gsq_peers *peers, const gsq_sum *sum, MPI_Request *request,
                                int *code);

#endif
