/* The arithmetic on pieces in GPU memory. Each becomes tasks for the kernels, which read and write
 * the round's encodings in pinned memory; nothing else crosses PCIe. */
#ifndef GSQ_COLL_BLOCK_ON_GPU_H
#define GSQ_COLL_BLOCK_ON_GPU_H

#include "coll/block/round.h"
#include "gpu/task.h"

/* In pinned memory, with room in each for a task for every piece. Sums run first. */
typedef struct {
    gsq_gpu_task *sums, *encodings;
    size_t sum_count, encoding_count;
} gsq_task_lists;

const char *gsq_block_gpu_obstacle(const gsq_task *task, const gsq_item *item, bool momentum);

/* `index` is that of a piece in the batch's round. */
void gsq_piece_add_tasks(const gsq_batch *batch, size_t index, gsq_stage stage,
                         gsq_task_lists *lists);

/* Once its tasks have run: takes their results. */
void gsq_piece_conclude(const gsq_batch *batch, size_t index, gsq_stage stage);

#endif
