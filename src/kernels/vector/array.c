#include "kernels/array.h"

#include "kernels/vec.h"

/* Floats to prefetch ahead: enough to cover a line's way from a core that shares no cache. */
enum { AHEAD = 256 };

VEC_INLINE vf32 load(const void *in, size_t i, size_t lanes, gsq_dtype dtype)
{
    switch (dtype) {
    case GSQ_F64: return vf32_from_f64(vf64_load_n((const double *)in + i, lanes));
    case GSQ_F16: return vf32_from_f16(v16_load_n((const uint16_t *)in + i, lanes));
    case GSQ_BF16: return vf32_from_bf16(v16_load_n((const uint16_t *)in + i, lanes));
    default: return vf32_load_n((const float *)in + i, lanes);
    }
}

VEC_INLINE void store(void *out, size_t i, size_t lanes, gsq_dtype dtype, vf32 x)
{
    x = vf32_canonical(x);
    switch (dtype) {
    case GSQ_F64: vf64_store_n((double *)out + i, vf64_from_f32(x), lanes); break;
    case GSQ_F16: v16_store_n((uint16_t *)out + i, vf32_to_f16(x), lanes); break;
    case GSQ_BF16: v16_store_n((uint16_t *)out + i, vf32_to_bf16(x), lanes); break;
    default: vf32_store_n((float *)out + i, x, lanes);
    }
}

static void copy(size_t size, const void *in, void *out)
{
    VEC_LOOP(i, lanes, size / sizeof(float), {
        vec_prefetch(in, i + AHEAD);
        vf32_store_n((float *)out + i, vf32_load_n((const float *)in + i, lanes), lanes);
    });
}

static void widen(size_t n, const void *in, gsq_dtype dtype, float *out)
{
    VEC_LOOP(i, lanes, n, { store(out, i, lanes, GSQ_F32, load(in, i, lanes, dtype)); });
}

/* The reciprocal of a power of two is exact, and multiplying is faster. */
typedef struct {
    bool multiply;
    vf32 operand;
} division;

VEC_INLINE division division_by(float divisor)
{
    bool multiply = gsq_float_bits(divisor) << (32 - GSQ_FRACTION_BITS) == 0;
    return (division){multiply, vf32_splat(multiply ? 1 / divisor : divisor)};
}

VEC_INLINE vf32 load_divided(const float *in, size_t i, size_t lanes, division by)
{
    vec_prefetch(in, i + AHEAD);
    vf32 x = vf32_load_n(in + i, lanes);
    return by.multiply ? vf32_mul(x, by.operand) : vf32_div(x, by.operand);
}

VEC_INLINE void narrow_to(gsq_dtype dtype, size_t n, const float *in, division by, void *out)
{
    VEC_LOOP(i, lanes, n, { store(out, i, lanes, dtype, load_divided(in, i, lanes, by)); });
}

/* The usual mean gets a loop with no tests in it. */
static void narrow(size_t n, const float *in, float divisor, gsq_dtype dtype, void *out)
{
    division by = division_by(divisor);
    if (dtype == GSQ_F32 && by.multiply)
        narrow_to(GSQ_F32, n, in, by, out);
    else
        narrow_to(dtype, n, in, by, out);
}

static void divide_and_copy(size_t n, const float *in, float divisor, float *out, const float *from,
                            float *to)
{
    division by = division_by(divisor);
    VEC_LOOP(i, lanes, n, {
        vec_prefetch(from, i + AHEAD);
        store(out, i, lanes, GSQ_F32, load_divided(in, i, lanes, by));
        vf32_store_n(to + i, vf32_load_n(from + i, lanes), lanes);
    });
}

static void add(size_t n, const float *a, const float *b, float *out)
{
    VEC_LOOP(i, lanes, n, {
        vec_prefetch(a, i + AHEAD);
        vec_prefetch(b, i + AHEAD);
        vf32 sum = vf32_add(vf32_load_n(a + i, lanes), vf32_load_n(b + i, lanes));
        store(out, i, lanes, GSQ_F32, sum);
    });
}

/* For short arrays, so it saves instructions: NaNs get a pass of their own. */
static bool add_and_check(size_t n, const float *a, const float *b, float *out)
{
    vi32 largest = vi32_splat(0);
    VEC_LOOP_UNROLLED(i, lanes, n, {
        vf32 sum = vf32_add(vf32_load_n(a + i, lanes), vf32_load_n(b + i, lanes));
        largest = vi32_max(largest, vf32_magnitude_bits(sum));
        vf32_store_n(out + i, sum, lanes);
    });
    if ((uint32_t)vi32_largest(largest) < GSQ_INF_BITS)
        return true;
    widen(n, out, GSQ_F32, out);
    return false;
}

static bool add_into_both(size_t n, const float *a, float *b, float *out)
{
    vi32 largest = vi32_splat(0);
    VEC_LOOP(i, lanes, n, {
        vec_prefetch(a, i + AHEAD);
        vec_prefetch(b, i + AHEAD);
        vf32 sum = vf32_canonical(vf32_add(vf32_load_n(a + i, lanes), vf32_load_n(b + i, lanes)));
        largest = vi32_max(largest, vf32_magnitude_bits(sum));
        vf32_store_n(b + i, sum, lanes);
        vf32_store_n(out + i, sum, lanes);
    });
    return (uint32_t)vi32_largest(largest) < GSQ_INF_BITS;
}

static void add_f64(size_t n, const double *a, const double *b, double *out)
{
    VEC_LOOP(i, lanes, n, {
        vf64 sum = vf64_add(vf64_load_n(a + i, lanes), vf64_load_n(b + i, lanes));
        vf64_store_n(out + i, vf64_canonical(sum), lanes);
    });
}

static void scale(size_t n, const float *in, float factor, float *out)
{
    VEC_LOOP(i, lanes, n, {
        store(out, i, lanes, GSQ_F32, vf32_mul(vf32_load_n(in + i, lanes), vf32_splat(factor)));
    });
}

static void scale_add(size_t n, float factor, const float *a, const float *b, float *out)
{
    VEC_LOOP(i, lanes, n, {
        vec_prefetch(a, i + VEC_MEMORY_AHEAD);
        vec_prefetch(b, i + VEC_MEMORY_AHEAD);
        vf32 x = vf32_fma(vf32_splat(factor), vf32_load_n(a + i, lanes), vf32_load_n(b + i, lanes));
        store(out, i, lanes, GSQ_F32, x);
    });
}

VEC_INLINE uint32_t largest_bits(size_t n, const void *in, gsq_dtype dtype)
{
    const size_t size = dtype == GSQ_F64 ? 8 : dtype == GSQ_F32 ? 4 : 2;
    vi32 largest = vi32_splat(0);
    VEC_LOOP(i, lanes, n, {
        vec_prefetch(in, i * size / sizeof(float) + VEC_MEMORY_AHEAD);
        largest = vi32_max(largest, vf32_magnitude_bits(load(in, i, lanes, dtype)));
    });
    return (uint32_t)vi32_largest(largest);
}

static bool all_finite(size_t n, const float *in)
{
    return largest_bits(n, in, GSQ_F32) < GSQ_INF_BITS;
}

static float largest_of(size_t n, const void *in, gsq_dtype dtype)
{
    return gsq_canonical(gsq_bits_float(largest_bits(n, in, dtype)));
}

static double sum_squares(size_t n, const float *in)
{
    vf64 squares = vf64_splat(0);
    VEC_LOOP(i, lanes, n, {
        vf64 x = vf64_from_f32(vf32_load_n(in + i, lanes));
        squares = vf64_add(squares, vf64_mul(x, x));
    });
    return gsq_canonical_f64(vf64_sum(squares));
}

static gsq_moments moments(size_t n, const float *in, float threshold)
{
    vf64 sums = vf64_splat(0), squares = sums;
    vi32 largest = vi32_splat(0);
    size_t small = 0;
    VEC_LOOP(i, lanes, n, {
        vec_prefetch(in, i + VEC_MEMORY_AHEAD);
        vf32 x = vf32_load_n(in + i, lanes);
        vf64 wide = vf64_from_f32(x);
        sums = vf64_add(sums, wide);
        squares = vf64_add(squares, vf64_mul(wide, wide));
        largest = vi32_max(largest, vf32_magnitude_bits(x));
        vmask below = vf32_less(vf32_abs(x), vf32_splat(threshold));
        small += vmask_count(vmask_and(below, vmask_first(lanes)));
    });
    return (gsq_moments){.sum = gsq_canonical_f64(vf64_sum(sums)),
                         .sum_squares = gsq_canonical_f64(vf64_sum(squares)),
                         .largest = gsq_canonical(gsq_bits_float((uint32_t)vi32_largest(largest))),
                         .small = small};
}

const gsq_array_kernels VEC_NAME(gsq_array_kernels) = {
    copy,    widen, narrow,    divide_and_copy, add,        add_and_check, add_into_both,
    add_f64, scale, scale_add, all_finite,      largest_of, sum_squares,   moments,
};
