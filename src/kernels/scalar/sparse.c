#include "kernels/sparse.h"

#include "kernels/dispatch.h"
#include "kernels/lane.h"

static size_t find(size_t n, const float *held, uint32_t threshold, uint16_t *offsets)
{
    size_t count = 0;
    for (size_t i = 0; i < n; i++)
        if (gsq_magnitude_bits(held[i]) >= threshold)
            offsets[count++] = (uint16_t)i;
    return count;
}

static size_t add_and_find(size_t n, const gsq_addend *addend, float *held, uint32_t threshold,
                           uint16_t *offsets)
{
    const gsq_addend a = *addend;
    for (size_t i = 0; a.velocity && i < n; i++)
        a.velocity[i] = gsq_canonical(fmaf(a.momentum, a.velocity[i], a.input[i]));
    const float *added = a.velocity ? a.velocity : a.input;
    for (size_t i = 0; i < n; i++)
        held[i] += added[i];
    if (a.cleared)
        memset(a.cleared, 0, n * sizeof *a.cleared);
    return find(n, held, threshold, offsets);
}

const gsq_sparse_kernels gsq_sparse_kernels_scalar = {find, add_and_find};

GSQ_KERNEL_DISPATCH(sparse)
