#include "gpu/block.h"

#include "base/numbers.h"
#include "kernels/rotation.h"

enum { LARGEST_TASK = 1 << 30 };

_Static_assert(GSQ_KERNEL_encode_rot4 - GSQ_KERNEL_encode_bf16 == GSQ_BLOCK_ROT4 - GSQ_BLOCK_BF16,
               "every format but fp32 has kernels");

bool gsq_gpu_takes_format(const gsq_block_format *format)
{
    if (format->type == GSQ_BLOCK_F32 || format->type == GSQ_BLOCK_BF16)
        return format->type == GSQ_BLOCK_BF16;
    return format->block == gsq_usual_block(format->type) && !format->asymmetric &&
           !format->stochastic && !format->choose_range;
}

gsq_gpu_task gsq_gpu_task_of(const gsq_block_format *format, size_t n)
{
    gsq_gpu_task task = {.n = (uint32_t)n,
                         .format = (uint8_t)format->type,
                         .key = gsq_rot_key(format, 0, 0),
                         .pattern = gsq_rot_pattern(format),
                         .row_slots = (uint32_t)format->row_slots,
                         .divisor = 1};
    if (format->row_slots) { /* within one task, a wider row acts like one of this width */
        size_t left_in_row = format->row_width - format->row_phase % format->row_width;
        task.row_width = (uint32_t)gsq_min(format->row_width, LARGEST_TASK);
        task.row_phase = task.row_width - (uint32_t)gsq_min(left_in_row, task.row_width);
    }
    return task;
}

/* A thread block that takes several tiles fetches its task only once, but a small launch needs all
 * the multiprocessors that it can get. */
size_t gsq_gpu_grid_height(size_t tasks, size_t n, gsq_block_type type)
{
    enum { ENOUGH_THREAD_BLOCKS = 4096, BLOCKS_IN_TILE = GSQ_GPU_THREADS / GSQ_LANES };
    size_t block = type == GSQ_BLOCK_BF16 ? GSQ_INT8_BLOCK : gsq_usual_block(type);
    return gsq_min(gsq_div_up(n, BLOCKS_IN_TILE * block), gsq_div_up(ENOUGH_THREAD_BLOCKS, tasks));
}

static void launch(gsq_gpu *gpu, gsq_gpu_kernel of_bf16, gsq_gpu_task *tasks, size_t count)
{
    for (size_t first = 0, end = 0; first < count; first = end) {
        gsq_block_type type = tasks[first].format;
        size_t longest = 0;
        for (; end < count && tasks[end].format == type; end++)
            longest = gsq_max(longest, tasks[end].n);
        gsq_gpu_launch(gpu, (gsq_gpu_kernel)(of_bf16 + (type - GSQ_BLOCK_BF16)), end - first,
                       gsq_gpu_grid_height(end - first, longest, type), tasks + first);
    }
}

void gsq_gpu_encode(gsq_gpu *gpu, gsq_gpu_task *tasks, size_t count)
{
    launch(gpu, GSQ_KERNEL_encode_bf16, tasks, count);
}

void gsq_gpu_decode(gsq_gpu *gpu, gsq_gpu_task *tasks, size_t count)
{
    launch(gpu, GSQ_KERNEL_decode_bf16, tasks, count);
}
