/* The arithmetic on pieces in host memory. Each function is a gsq_work_fn, whose argument is a
 * gsq_batch and whose index is that of a piece in the batch's `on_cpu`. */
#ifndef GSQ_COLL_BLOCK_ON_CPU_H
#define GSQ_COLL_BLOCK_ON_CPU_H

#include <stddef.h>

/* Reads a piece, and encodes it for its owner or keeps it. */
void gsq_piece_encode(void *argument, size_t index, size_t worker);

/* Adds the copies from a level's peers, then encodes the sum, keeps it, or outputs a shard. */
void gsq_piece_reduce(void *argument, size_t index, size_t worker);

/* Writes a piece's result. */
void gsq_piece_decode(void *argument, size_t index, size_t worker);

#endif
