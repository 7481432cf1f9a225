/* Running the block codecs' kernels. */
#ifndef GSQ_GPU_BLOCK_H
#define GSQ_GPU_BLOCK_H

#include "gpu/device.h"
#include "gpu/task.h"
#include "kernels/block.h"

/* Whether the kernels know this format: each codec's default, with or without rows. */
bool gsq_gpu_takes_format(const gsq_block_format *format);

/* A task for n elements in such a format, at most 2^30. The caller adds the arrays. */
gsq_gpu_task gsq_gpu_task_of(const gsq_block_format *format, size_t n);

/* Each queues one launch for every run of tasks with the same format. The tasks lie in pinned
 * memory, where they get their results, and must be independent of each other. */
void gsq_gpu_encode(gsq_gpu *gpu, gsq_gpu_task *tasks, size_t count);
void gsq_gpu_decode(gsq_gpu *gpu, gsq_gpu_task *tasks, size_t count);

gsq_gpu_kernel gsq_gpu_block_kernel(gsq_block_type type, bool decodes);

/* The y dimension of the grid for so many tasks, the longest of which has n elements. */
size_t gsq_gpu_grid_height(size_t tasks, size_t n, gsq_block_type type);

#endif
