/* A round of the block collective, and the arithmetic on its pieces. */
#ifndef GSQ_COMM_BLOCK_ROUND_H
#define GSQ_COMM_BLOCK_ROUND_H

#include "comm/block/cut.h"
#include "comm/block/grid.h"
#include "comm/board.h"

typedef struct {
    size_t index; /* in the call */
    gsq_slice *slices;
    gsq_piece *pieces;
    char *encoded; /* this rank's values, for their owners */
    /* The peers' copies of this rank's range, nearest shift first. */
    char *incoming[GSQ_MAX_LEVELS];
    char *kept;            /* this rank's unencoded share of its range on level 0 */
    char *result;          /* the owners' sums; between two ranks, the other's values */
    size_t pinned_sums_at; /* where `result` starts in a slot of the board */
    size_t next_piece;     /* of the stage that reads or writes the port */
    /* Transfers pending. */
    size_t scattering[GSQ_MAX_LEVELS], gathering[GSQ_MAX_LEVELS], sending;
} gsq_round;

typedef enum {
    GSQ_BLOCK_SWAP,   /* one or two ranks: both encode everything and add both encodings */
    GSQ_BLOCK_OWNERS, /* reduce-scatter, then allgather */
    GSQ_BLOCK_SHARDS  /* reduce-scatter alone */
} gsq_block_mode;

/* Consecutive pieces of a round. */
typedef struct {
    const gsq_stream *stream;
    const gsq_grid *grid;
    gsq_block_mode mode;
    const gsq_board *board; /* where the peers' encodings lie, or NULL if they were received */
    gsq_round *round;
    int level;
    size_t first, end;
} gsq_batch;

/* `index` is that of a piece in the batch's round. */
typedef void (*gsq_piece_task)(const gsq_batch *batch, size_t index, size_t worker);

/* Reads a piece, and encodes it for its owner or keeps it. */
void gsq_piece_encode(const gsq_batch *batch, size_t index, size_t worker);

/* Adds the copies from a level's peers, then encodes the sum, keeps it, or outputs a shard. */
void gsq_piece_reduce(const gsq_batch *batch, size_t index, size_t worker);

/* Writes a piece's result. */
void gsq_piece_decode(const gsq_batch *batch, size_t index, size_t worker);

/* Whether any rank flagged a piece, once its result has arrived. */
bool gsq_piece_flagged(const gsq_batch *batch, const gsq_piece *piece);

#endif
