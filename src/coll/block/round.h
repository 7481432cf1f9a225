/* A round of the block collective, and where its pieces lie at each stage. */
#ifndef GSQ_COLL_BLOCK_ROUND_H
#define GSQ_COLL_BLOCK_ROUND_H

#include "coll/block/cut.h"
#include "coll/block/grid.h"
#include "shm/slots.h"

typedef struct {
    size_t index; /* in the call */
    gsq_slice *slices;
    gsq_piece *pieces;
    char *encoded; /* this rank's values, for their owners */
    /* The peers' copies of this rank's range, nearest shift first. */
    char *incoming[GSQ_MAX_LEVELS];
    char *kept;            /* this rank's unencoded share of its range on level 0 */
    char *kept_on_gpu;     /* the same for pieces in GPU memory */
    char *result;          /* the owners' sums; between two ranks, the other's values */
    size_t pinned_sums_at; /* where `result` starts in a slot of the board */
    size_t next_piece;     /* of the stage that reads or writes the tensor access */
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
    const gsq_task *task;
    const gsq_grid *grid;
    gsq_block_mode mode;
    const gsq_slots *slots; /* where the peers' encodings lie, or NULL if they were received */
    gsq_round *round;
    int level;
    size_t first, end;
} gsq_batch;

typedef enum { GSQ_STAGE_ENCODE, GSQ_STAGE_REDUCE, GSQ_STAGE_DECODE } gsq_stage;

/* How a piece is encoded on one leg of its way. */
typedef struct {
    const gsq_codec *codec;
    gsq_codec_view view;
    size_t unit_bytes;
} gsq_coding;

/* Stage l goes to the owners on level l, and the stage after the last level is their sums. */
gsq_coding gsq_piece_coding(const gsq_batch *batch, const gsq_piece *piece, int stage);
gsq_coding gsq_piece_result_coding(const gsq_batch *batch, const gsq_piece *piece);

void gsq_piece_set_header(char *header, bool nonfinite);

/* Whether the piece with that index in the round lies in this rank's range on a level. */
bool gsq_piece_is_own(const gsq_batch *batch, int level, size_t index);

/* Where an own piece's unencoded values wait, in bytes from the start of the round's. */
size_t gsq_piece_kept_at(const gsq_batch *batch, const gsq_piece *piece);

/* ---- Reducing, on the batch's level ---- */

/* The copy from the peer `shift` places on, and where a message with it lands. */
const char *gsq_piece_copy(const gsq_batch *batch, const gsq_piece *piece, int shift);
char *gsq_piece_inbox(const gsq_batch *batch, const gsq_piece *piece, int shift);
size_t gsq_batch_copy_stride(const gsq_batch *batch); /* from one shift's inbox to the next */
bool gsq_piece_copies_flagged(const gsq_batch *batch, const gsq_piece *piece);

/* A sum is kept for the next level, encoded and sent, or is this rank's shard. */
typedef enum { GSQ_SUM_KEPT, GSQ_SUM_SENT, GSQ_SUM_OUTPUT } gsq_fate;
gsq_fate gsq_piece_fate(const gsq_batch *batch, size_t index);
char *gsq_piece_sum_header(const gsq_batch *batch, const gsq_piece *piece);

/* ---- Decoding ---- */

/* The encodings that add up to a piece's result, in rank order. Returns how many. */
int gsq_piece_terms(const gsq_batch *batch, const gsq_piece *piece, const char *terms[2]);

/* Whether any rank flagged a piece, once its result has arrived. */
bool gsq_piece_flagged(const gsq_batch *batch, const gsq_piece *piece);

#endif
