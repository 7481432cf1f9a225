#ifndef GSQ_DROPIN_REDUCE_H
#define GSQ_DROPIN_REDUCE_H

#include "dropin/peers.h"

/* Collective and blocking: checks a large sum, then compresses it or hands it to MPI. Returns an
 * MPI error code; for a blocking sum, the communicator's error handler has seen it. */
int gsq_reduce(gsq_peers *peers, const gsq_sum *sum);

#endif
