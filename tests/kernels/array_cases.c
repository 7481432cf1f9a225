#include "kernels/array.h"
#include "kernels/harness.h"

static const size_t dtype_sizes[] = {[GSQ_F32] = 4, [GSQ_F64] = 8, [GSQ_F16] = 2, [GSQ_BF16] = 2};

KERNEL_CASE(array_conversions)
{
    const gsq_array_kernels *kernels = gsq_array_kernels_for(run->simd);
    size_t n = run->n;
    const float *in = kernel_floats(run, n);
    for (gsq_dtype dtype = GSQ_F32; dtype <= GSQ_BF16; dtype++) {
        const void *any = kernel_noise(run, n, dtype_sizes[dtype]);
        kernels->widen(n, any, dtype, kernel_noise(run, n, sizeof(float)));
        KERNEL_RECORD(run, float, kernels->largest(n, any, dtype));
        float divisor = (float)(1 + kernel_choose(run, 5));
        kernels->narrow(n, in, divisor, dtype, kernel_noise(run, n, dtype_sizes[dtype]));
    }
}

KERNEL_CASE(array_arithmetic)
{
    const gsq_array_kernels *kernels = gsq_array_kernels_for(run->simd);
    size_t n = run->n;
    float *a = kernel_floats(run, n), *b = kernel_floats(run, n);
    kernels->add(n, a, b, kernel_noise(run, n, sizeof(float)));
    KERNEL_RECORD(
        run, bool,
        kernels->add_into_both(n, a, kernel_floats(run, n), kernel_noise(run, n, sizeof(float))));
    KERNEL_RECORD(
        run, bool,
        kernels->add_and_check(n, a, kernel_floats(run, n), kernel_noise(run, n, sizeof(float))));
    kernels->copy(n * sizeof(float), kernel_noise(run, n, sizeof(float)),
                  kernel_noise(run, n, sizeof(float)));
    float *ring = kernel_floats(run, n + 3);
    kernels->divide_and_copy(n, ring + kernel_choose(run, 4), (float)(1 + kernel_choose(run, 5)),
                             kernel_noise(run, n, sizeof(float)), a, ring);
    kernels->scale_add(n, 0.9F, a, b, b);
    kernels->scale(n, a, -1.7F, a);

    double *c = kernel_noise(run, n, sizeof *c), *d = kernel_noise(run, n, sizeof *d);
    kernels->add_f64(n, c, d, d);
}

KERNEL_CASE(array_reductions)
{
    const gsq_array_kernels *kernels = gsq_array_kernels_for(run->simd);
    const float *in = kernel_floats(run, run->n);
    gsq_moments moments = kernels->moments(run->n, in, 0.5F);
    KERNEL_RECORD(run, double, moments.sum);
    KERNEL_RECORD(run, double, moments.sum_squares);
    KERNEL_RECORD(run, float, moments.largest);
    KERNEL_RECORD(run, size_t, moments.small);
    KERNEL_RECORD(run, double, kernels->sum_squares(run->n, in));
    KERNEL_RECORD(run, float, kernels->largest(run->n, in, GSQ_F32));
    KERNEL_RECORD(run, bool, kernels->all_finite(run->n, in));
}
