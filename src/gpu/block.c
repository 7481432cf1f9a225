#include "gpu/block.h"

#include "base/numbers.h"
#include "kernels/rotation.h"

enum { LARGEST_TASK = 1 << 30 };

#define KERNELS(name)                                                                              \
    {                                                                                              \
        true, GSQ_KERNEL_encode_##name, GSQ_KERNEL_decode_##name                                   \
    }

/* A tensor whose format has no row here is staged. */
static const struct {
    bool exist;
    gsq_gpu_kernel encode, decode;
} kernels[] = {
    [GSQ_BLOCK_BF16] = KERNELS(bf16),     [GSQ_BLOCK_F16] = KERNELS(fp16),
    [GSQ_BLOCK_INT8] = KERNELS(int8),     [GSQ_BLOCK_INT4] = KERNELS(int4),
    [GSQ_BLOCK_ONEBIT] = KERNELS(onebit), [GSQ_BLOCK_ROT05] = KERNELS(rot05),
    [GSQ_BLOCK_ROT1] = KERNELS(rot1),     [GSQ_BLOCK_ROT2] = KERNELS(rot2),
    [GSQ_BLOCK_ROT4] = KERNELS(rot4),
};

bool gsq_gpu_takes_format(const gsq_block_format *format)
{
    if (format->type >= GSQ_COUNT_OF(kernels) || !kernels[format->type].exist)
        return false;
    return format->type == GSQ_BLOCK_BF16 ||
           (format->block == gsq_usual_block(format->type) && !gsq_block_has_options(format));
}

gsq_gpu_kernel gsq_gpu_block_kernel(gsq_block_type type, bool decodes)
{
    return decodes ? kernels[type].decode : kernels[type].encode;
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

static void launch(gsq_gpu *gpu, bool decodes, gsq_gpu_task *tasks, size_t count)
{
    for (size_t first = 0, end = 0; first < count; first = end) {
        gsq_block_type type = tasks[first].format;
        size_t longest = 0;
        for (; end < count && tasks[end].format == type; end++)
            longest = gsq_max(longest, tasks[end].n);
        gsq_gpu_launch(gpu, gsq_gpu_block_kernel(type, decodes), end - first,
                       gsq_gpu_grid_height(end - first, longest, type), tasks + first);
    }
}

void gsq_gpu_encode(gsq_gpu *gpu, gsq_gpu_task *tasks, size_t count)
{
    launch(gpu, false, tasks, count);
}

void gsq_gpu_decode(gsq_gpu *gpu, gsq_gpu_task *tasks, size_t count)
{
    launch(gpu, true, tasks, count);
}
