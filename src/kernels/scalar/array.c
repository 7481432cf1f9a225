#include "kernels/array.h"

#include "kernels/dispatch.h"
#include "kernels/lane.h"

static float load(const void *in, size_t i, gsq_dtype dtype)
{
    switch (dtype) {
    case GSQ_F64: return (float)((const double *)in)[i];
    case GSQ_F16: return gsq_from_f16(((const uint16_t *)in)[i]);
    case GSQ_BF16: return gsq_from_bf16(((const uint16_t *)in)[i]);
    default: return ((const float *)in)[i];
    }
}

static void store(void *out, size_t i, gsq_dtype dtype, float x)
{
    switch (dtype) {
    case GSQ_F64: ((double *)out)[i] = gsq_canonical_f64(x); break;
    case GSQ_F16: ((uint16_t *)out)[i] = gsq_to_f16(x); break;
    case GSQ_BF16: ((uint16_t *)out)[i] = gsq_to_bf16(x); break;
    default: ((float *)out)[i] = gsq_canonical(x);
    }
}

static void copy(size_t size, const void *in, void *out)
{
    memcpy(out, in, size);
}

static void widen(size_t n, const void *in, gsq_dtype dtype, float *out)
{
    for (size_t i = 0; i < n; i++)
        out[i] = gsq_canonical(load(in, i, dtype));
}

static void narrow(size_t n, const float *in, float divisor, gsq_dtype dtype, void *out)
{
    for (size_t i = 0; i < n; i++)
        store(out, i, dtype, in[i] / divisor);
}

static void divide_and_copy(size_t n, const float *in, float divisor, float *out, const float *from,
                            float *to)
{
    narrow(n, in, divisor, GSQ_F32, out);
    copy(n * sizeof *to, from, to);
}

static void add(size_t n, const float *a, const float *b, float *out)
{
    for (size_t i = 0; i < n; i++)
        out[i] = gsq_canonical(a[i] + b[i]);
}

static bool add_and_check(size_t n, const float *a, const float *b, float *out)
{
    bool finite = true;
    for (size_t i = 0; i < n; i++) {
        out[i] = gsq_canonical(a[i] + b[i]);
        finite &= isfinite(out[i]) != 0;
    }
    return finite;
}

static bool add_into_both(size_t n, const float *a, float *b, float *out)
{
    bool finite = true;
    for (size_t i = 0; i < n; i++) {
        out[i] = b[i] = gsq_canonical(a[i] + b[i]);
        finite &= isfinite(out[i]) != 0;
    }
    return finite;
}

static void add_f64(size_t n, const double *a, const double *b, double *out)
{
    for (size_t i = 0; i < n; i++)
        out[i] = gsq_canonical_f64(a[i] + b[i]);
}

static void scale(size_t n, const float *in, float factor, float *out)
{
    for (size_t i = 0; i < n; i++)
        out[i] = gsq_canonical(in[i] * factor);
}

static void scale_add(size_t n, float factor, const float *a, const float *b, float *out)
{
    for (size_t i = 0; i < n; i++)
        out[i] = gsq_canonical(fmaf(factor, a[i], b[i]));
}

static bool all_finite(size_t n, const float *in)
{
    for (size_t i = 0; i < n; i++)
        if (!isfinite(in[i]))
            return false;
    return true;
}

static float largest_of(size_t n, const void *in, gsq_dtype dtype)
{
    uint32_t largest = 0;
    for (size_t i = 0; i < n; i++) {
        uint32_t magnitude = gsq_magnitude_bits(load(in, i, dtype));
        largest = magnitude > largest ? magnitude : largest;
    }
    return gsq_canonical(gsq_bits_float(largest));
}

static gsq_moments moments(size_t n, const float *in, float threshold)
{
    double sums[GSQ_LANES] = {0}, squares[GSQ_LANES] = {0};
    uint32_t largest = 0;
    size_t small = 0;
    for (size_t i = 0; i < n; i++) {
        double x = in[i];
        sums[i % GSQ_LANES] += x;
        squares[i % GSQ_LANES] += x * x;
        if (gsq_magnitude_bits(in[i]) > largest)
            largest = gsq_magnitude_bits(in[i]);
        small += fabsf(in[i]) < threshold;
    }
    return (gsq_moments){.sum = gsq_canonical_f64(gsq_lane_sum_f64(sums)),
                         .sum_squares = gsq_canonical_f64(gsq_lane_sum_f64(squares)),
                         .largest = gsq_canonical(gsq_bits_float(largest)),
                         .small = small};
}

static double sum_squares(size_t n, const float *in)
{
    return moments(n, in, 0).sum_squares;
}

const gsq_array_kernels gsq_array_kernels_scalar = {
    copy,    widen, narrow,    divide_and_copy, add,        add_and_check, add_into_both,
    add_f64, scale, scale_add, all_finite,      largest_of, sum_squares,   moments,
};

GSQ_KERNEL_DISPATCH(array)
