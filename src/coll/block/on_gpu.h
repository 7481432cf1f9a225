/* The arithmetic on pieces in GPU memory. Each becomes tasks for the kernels, which read and write
 * the round's encodings in pinned memory; nothing else crosses PCIe. */
#ifndef GSQ_COLL_BLOCK_ON_GPU_H
#define GSQ_COLL_BLOCK_ON_GPU_H

#include "coll/block/pipeline.h"

const char *gsq_block_gpu_obstacle(const gsq_task *task, const gsq_item *item, bool momentum);

/* Adds what the batch's stage does with the piece to batch->sums and batch->encodings. */
void gsq_piece_add_gpu_tasks(gsq_batch *batch, gsq_piece *piece);

/* Once those tasks have run. */
void gsq_piece_take_gpu_results(const gsq_batch *batch, const gsq_piece *piece);

#endif
