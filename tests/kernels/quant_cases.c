#include "kernels/harness.h"
#include "kernels/quant.h"
#include "kernels/quant_feedback.h"
#include "kernels/quant_rounding.h"

/* Any width and sign, with parameters for every element. */
static gsq_quant_grid any_grid(kernel_run *run)
{
    int bits = kernel_choose(run, 3) == 0 ? 8 : 1 + (int)kernel_choose(run, 16);
    float low = kernel_choose(run, 2) ? 0 : -(float)(1 << (bits - 1));
    float *scale = kernel_noise(run, run->n + 1, sizeof *scale);
    float *zero = kernel_noise(run, run->n + 1, sizeof *zero);
    for (size_t i = 0; i <= run->n; i++) {
        scale[i] = (float)(1 + kernel_choose(run, 100)) / 512;
        zero[i] = low + (float)kernel_choose(run, 1U << bits);
    }
    bool each = kernel_choose(run, 2);
    return (gsq_quant_grid){scale, zero, each, bits > 8, low, low + (float)((1 << bits) - 1), 100};
}

KERNEL_CASE(quant_codes)
{
    const gsq_quant_kernels *kernels = gsq_quant_kernels_for(run->simd);
    size_t n = run->n;
    gsq_quant_grid grid = any_grid(run);
    float *in = kernel_floats(run, n);
    void *codes = kernel_noise(run, n, 1 + grid.wide);
    kernels->decode(n, codes, &grid, kernel_noise(run, n, sizeof(float)));
    bool finite = kernels->encode(n, in, &grid, codes);
    KERNEL_RECORD(run, bool, finite);
    float *out = kernel_noise(run, n, sizeof *out);
    kernels->snap(n, in, &grid, out, kernel_noise(run, n, 1));
    kernels->snap(n, in, &grid, in, NULL);
}

KERNEL_CASE(quant_statistics)
{
    const gsq_quant_kernels *kernels = gsq_quant_kernels_for(run->simd);
    size_t n = run->n;
    const float *in = kernel_floats(run, n);
    bool finite = kernels->bounds(n, in, kernel_noise(run, 2, sizeof(float)));
    KERNEL_RECORD(run, bool, finite);
    KERNEL_RECORD(run, size_t, kernels->count_outside(n, in, (gsq_interval){0.25F, 1}));
    float *low = kernel_floats(run, n), *high = kernel_floats(run, n);
    kernels->extend(n, in, low, high);
    gsq_quant_grid grid = any_grid(run);
    KERNEL_RECORD(run, gsq_fit, kernels->fit(n, in, &grid));
    kernels->histogram(n, in, 1024, -2000,
                       kernel_noise(run, GSQ_HISTOGRAM_BINS + GSQ_LANES, sizeof(uint64_t)));
}

/* Finite values from 0 to 1. */
static void *shares(kernel_run *run, size_t bytes)
{
    float *values = kernel_noise(run, bytes / sizeof *values, sizeof *values);
    for (size_t i = 0; i < bytes / sizeof *values; i++)
        values[i] = (float)kernel_choose(run, 1000) / 999;
    return values;
}

KERNEL_CASE(quant_rounding)
{
    const gsq_quant_rounding_kernels *kernels = gsq_quant_rounding_kernels_for(run->simd);
    size_t m = run->n % 20, k = run->n % 7;
    const float *a = shares(run, m * k * sizeof *a);
    gsq_panel_row *in = shares(run, k * sizeof *in), *out = shares(run, m * sizeof *out);
    kernels->multiply(m, k, (gsq_strided){a, k, 1}, in, out);
    kernels->multiply(m, k, (gsq_strided){a, 1, m}, in, out);
    gsq_soft_row *soft = shares(run, m * sizeof *soft);
    kernels->descend(m, out, 0.7F, 0.1F, soft, shares(run, m * sizeof *out));
}

KERNEL_CASE(quant_feedback)
{
    size_t n = run->n % 6;
    gsq_feedback feedback = {n, shares(run, n * n * sizeof(float)), shares(run, n * sizeof(float))};
    gsq_strip_grid *grid = shares(run, sizeof *grid);
    for (size_t l = 0; l < GSQ_STRIP; l++) {
        grid->scale.of[l] = (grid->scale.of[l] + 0.1F) / 4;
        grid->low.of[l] = -(float)kernel_choose(run, 3);
        grid->high.of[l] = (float)kernel_choose(run, 9);
    }
    gsq_strip *weights = shares(run, n * sizeof *weights),
              *levels = shares(run, n * sizeof *levels);
    gsq_strip *errors = shares(run, n * sizeof *errors), *loss = shares(run, sizeof *loss);
    gsq_quant_feedback_kernels_for(run->simd)->round(&feedback, weights, grid, levels, errors,
                                                     loss);
}
