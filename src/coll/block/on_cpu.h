/* The arithmetic on pieces in host memory. */
#ifndef GSQ_COLL_BLOCK_ON_CPU_H
#define GSQ_COLL_BLOCK_ON_CPU_H

#include "coll/block/round.h"

/* `index` is that of a piece in the batch's round. */
typedef void (*gsq_piece_task)(const gsq_batch *batch, size_t index, size_t worker);

/* Reads a piece, and encodes it for its owner or keeps it. */
void gsq_piece_encode(const gsq_batch *batch, size_t index, size_t worker);

/* Adds the copies from a level's peers, then encodes the sum, keeps it, or outputs a shard. */
void gsq_piece_reduce(const gsq_batch *batch, size_t index, size_t worker);

/* Writes a piece's result. */
void gsq_piece_decode(const gsq_batch *batch, size_t index, size_t worker);

#endif
