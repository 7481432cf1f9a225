/* Where a piece of the block collective lies at each stage, and how it is encoded there. */
#ifndef GSQ_COLL_BLOCK_PIECE_H
#define GSQ_COLL_BLOCK_PIECE_H

#include "coll/block/pipeline.h"
#include "encode/block.h"

/* Leg l goes to the owners on level l, and the leg after the last level brings their sums back. */
gsq_coding gsq_piece_coding(const gsq_pipeline *p, const gsq_piece *piece, int leg);
gsq_coding gsq_piece_result_coding(const gsq_pipeline *p, const gsq_piece *piece);

void gsq_piece_set_header(char *header, bool nonfinite);

/* Whether this rank will add the piece's copies on a level, and so keeps its own unencoded. */
bool gsq_piece_is_own(const gsq_pipeline *p, const gsq_piece *piece, int level);

/* Where an own piece's unencoded values wait, in bytes from the start of the round's. */
size_t gsq_piece_kept_at(const gsq_pipeline *p, const gsq_piece *piece);

/* ---- Reducing, on a level ---- */

/* The copy from the peer `shift` places on, and where a message with it lands. */
const char *gsq_piece_copy(const gsq_pipeline *p, const gsq_piece *piece, int level, int shift);
char *gsq_piece_inbox(const gsq_pipeline *p, const gsq_piece *piece, int level, int shift);
/* From one shift's inbox to the next. */
size_t gsq_piece_inbox_stride(const gsq_pipeline *p, const gsq_piece *piece, int level);
bool gsq_piece_copies_flagged(const gsq_pipeline *p, const gsq_piece *piece, int level);

/* A sum is kept for the next level, encoded and sent, or is this rank's shard. */
typedef enum { GSQ_SUM_KEPT, GSQ_SUM_SENT, GSQ_SUM_OUTPUT } gsq_sum_destination;
gsq_sum_destination gsq_piece_destination(const gsq_pipeline *p, const gsq_piece *piece, int level);
char *gsq_piece_sum_header(const gsq_pipeline *p, const gsq_piece *piece, int level);

/* ---- Decoding ---- */

/* The encodings that add up to a piece's result, in rank order. Returns how many. */
int gsq_piece_terms(const gsq_pipeline *p, const gsq_piece *piece, const char *terms[2]);

/* Whether any rank flagged a piece, once its result has arrived. That of another rank's shard
 * never does. */
bool gsq_piece_flagged(const gsq_pipeline *p, const gsq_piece *piece);

#endif
