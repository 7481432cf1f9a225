#include "kernels/harness.h"
#include "kernels/lane.h"
#include "kernels/sparse.h"

static void record(kernel_run *run, const uint16_t *offsets, size_t count)
{
    KERNEL_RECORD(run, size_t, count);
    memcpy(kernel_noise(run, run->n, sizeof *offsets), offsets, count * sizeof *offsets);
}

KERNEL_CASE(sparse_find)
{
    const gsq_sparse_kernels *kernels = gsq_sparse_kernels_for(run->simd);
    size_t n = run->n;
    float *input = kernel_floats(run, n);
    float *held = kernel_floats(run, n);
    uint16_t *offsets = kernel_scratch(run, n + GSQ_OFFSETS_SLACK, sizeof *offsets);
    uint32_t threshold = n ? gsq_magnitude_bits(held[kernel_choose(run, n)]) : 1;
    if (threshold == 0 || threshold > GSQ_INF_BITS)
        threshold = threshold ? GSQ_INF_BITS : 1;

    record(run, offsets, kernels->find(n, held, threshold, offsets));
    gsq_addend addend = {.input = input, .momentum = 0.9F};
    record(run, offsets, kernels->add_and_find(n, &addend, held, threshold, offsets));
    addend.velocity = kernel_floats(run, n);
    record(run, offsets, kernels->add_and_find(n, &addend, held, threshold, offsets));
    addend.cleared = input;
    if (kernel_choose(run, 2))
        addend.velocity = NULL;
    record(run, offsets, kernels->add_and_find(n, &addend, held, threshold, offsets));
    for (size_t i = 0; i < n; i++)
        held[i] = gsq_canonical(held[i]);
}
