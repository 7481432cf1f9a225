/* One large sum: checks it, then compresses it or hands it to MPI. */
#ifndef GSQ_DROPIN_COMPRESS_REDUCE_H
#define GSQ_DROPIN_COMPRESS_REDUCE_H

#include "dropin/compress/communicator.h"

/* Collective. Returns an MPI error code, which the communicator's error handler has seen. A
 * non-blocking sum is copied and gets a request, and blocks only if no thread can be started. */
int gsq_reduce(gsq_communicator *comm, const gsq_sum *sum, MPI_Request *request);

#endif
