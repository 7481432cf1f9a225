#include "kernels/quant.h"

#include "kernels/vec.h"

#ifdef __AVX2__
#include "kernels/avx2/quant_vec.h"
#endif

/* A grid's parameters for 16 elements; low and high are in steps from zero. */
typedef struct {
    vf32 scale, inverse, zero, low, high;
} steps;

VEC_INLINE steps make_steps(const gsq_quant_grid *grid, vf32 scale, vf32 zero)
{
    return (steps){scale, vf32_div(vf32_splat(1), scale), zero,
                   vf32_sub(vf32_splat(grid->low), zero), vf32_sub(vf32_splat(grid->high), zero)};
}

VEC_INLINE steps shared_steps(const gsq_quant_grid *grid)
{
    return make_steps(grid, vf32_splat(*grid->scale), vf32_splat(*grid->zero));
}

/* VEC_LOOP with the parameters in `at`, compiled apart for shared ones and each element's own. */
#define GRID_LOOP(grid, at, i, lanes, n, ...)                                                      \
    do {                                                                                           \
        if ((grid).each) {                                                                         \
            VEC_LOOP(i, lanes, n, {                                                                \
                steps at = make_steps(&(grid), vf32_load_n((grid).scale + i, lanes),               \
                                      vf32_load_n((grid).zero + i, lanes));                        \
                __VA_ARGS__                                                                        \
            });                                                                                    \
        } else {                                                                                   \
            steps at = shared_steps(&(grid));                                                      \
            VEC_LOOP(i, lanes, n, __VA_ARGS__);                                                    \
        }                                                                                          \
    } while (0)

VEC_INLINE vi32 nearest(steps at, vf32 x)
{
    return vf32_round(vf32_clamp(x, at.low, at.high));
}

VEC_INLINE vf32 value_of(steps at, vf32 x, float limit)
{
    return vf32_clamp(vf32_mul(x, at.scale), vf32_splat(-limit), vf32_splat(limit));
}

static bool bounds(size_t n, const float *in, gsq_interval *range)
{
    vf32 low = vf32_splat(INFINITY), high = vf32_splat(-INFINITY);
    vi32 largest = vi32_splat(0);
    VEC_LOOP(i, lanes, n, {
        vf32 x = vf32_load_n(in + i, lanes);
        if (lanes < GSQ_LANES)
            x = vf32_select(vmask_first(lanes), x, vf32_splat(*in));
        low = vf32_min(x, low);
        high = vf32_max(x, high);
        largest = vi32_max(largest, vf32_magnitude_bits(x));
    });
    bool finite = vi32_largest(largest) < GSQ_INF_BITS;
    *range = n && finite ? (gsq_interval){vf32_smallest(low) + 0.0F, vf32_largest(high) + 0.0F}
                         : (gsq_interval){0, 0};
    return finite;
}

VEC_INLINE bool encode_as(size_t n, const float *in, gsq_quant_grid grid, bool wide, void *codes)
{
    vi32 largest = vi32_splat(0);
    GRID_LOOP(grid, at, i, lanes, n, {
        vf32 x = vf32_load_n(in + i, lanes);
        vi32 code = vi32_add(nearest(at, vf32_mul(x, at.inverse)), vf32_round(at.zero));
        code = vi32_and(code, vi32_splat(wide ? 0xffff : 0xff));
        if (wide)
            v16_store_n((uint16_t *)codes + i, vi32_to_u16(code), lanes);
        else
            v8_store_n((uint8_t *)codes + i, vi32_to_u8(code), lanes);
        largest = vi32_max(largest, vf32_magnitude_bits(x));
    });
    return vi32_largest(largest) < GSQ_INF_BITS;
}

static bool encode(size_t n, const float *in, const gsq_quant_grid *grid, void *codes)
{
#ifdef __AVX2__
    if (!grid->each && grid->high - grid->low == UINT8_MAX) {
        size_t done = grid->low < 0 ? encode_bytes(n, in, *grid->scale, *grid->zero, true, codes)
                                    : encode_bytes(n, in, *grid->scale, *grid->zero, false, codes);
        return done == n || encode_as(n - done, in + done, *grid, false, (uint8_t *)codes + done);
    }
#endif
    return grid->wide ? encode_as(n, in, *grid, true, codes)
                      : encode_as(n, in, *grid, false, codes);
}

static void decode(size_t n, const void *codes, const gsq_quant_grid *grid, float *out)
{
    gsq_quant_grid own = *grid; /* a copy, which the stores cannot alias */
    vi32 sign = vi32_splat(own.low >= 0 ? 0 : own.wide ? 0x8000 : 0x80);
    GRID_LOOP(own, at, i, lanes, n, {
        vi32 code = own.wide ? vi32_from_u16(v16_load_n((const uint16_t *)codes + i, lanes))
                             : vi32_from_u8(v8_load_n((const uint8_t *)codes + i, lanes));
        vf32 x = vf32_sub(vf32_from_i32(vi32_sub(vi32_xor(code, sign), sign)), at.zero);
        vf32_store_n(out + i, value_of(at, x, own.limit), lanes);
    });
}

VEC_INLINE v8 unclipped(steps at, vf32 x, vi32 rounded)
{
    at.low = vf32_sub(at.low, vf32_splat(1));
    at.high = vf32_add(at.high, vf32_splat(1));
    return vi32_to_u8(vi32_keep(vi32_equal(rounded, nearest(at, x)), vi32_splat(1)));
}

static void snap(size_t n, const float *in, const gsq_quant_grid *grid, float *out, uint8_t *mask)
{
    gsq_quant_grid own = *grid;
    GRID_LOOP(own, at, i, lanes, n, {
        vf32 x = vf32_mul(vf32_load_n(in + i, lanes), at.inverse);
        vi32 rounded = nearest(at, x);
        vf32_store_n(out + i, value_of(at, vf32_from_i32(rounded), own.limit), lanes);
        if (mask)
            v8_store_n(mask + i, unclipped(at, x, rounded), lanes);
    });
}

static void extend(size_t n, const float *in, float *low, float *high)
{
    VEC_LOOP(i, lanes, n, {
        vf32 x = vf32_load_n(in + i, lanes);
        vf32_store_n(low + i, vf32_min(x, vf32_load_n(low + i, lanes)), lanes);
        vf32_store_n(high + i, vf32_max(x, vf32_load_n(high + i, lanes)), lanes);
    });
}

static size_t count_outside(size_t n, const float *in, gsq_interval range)
{
    size_t count = 0;
    VEC_LOOP(i, lanes, n, {
        vf32 x = vf32_load_n(in + i, lanes);
        vmask outside =
            vmask_or(vf32_less(x, vf32_splat(range.low)), vf32_less(vf32_splat(range.high), x));
        count += vmask_count(vmask_and(outside, vmask_first(lanes)));
    });
    return count;
}

static gsq_fit fit(size_t n, const float *in, const gsq_quant_grid *grid)
{
    steps at = shared_steps(grid);
    vf32 xx = vf32_splat(0), xe = xx, ee = xx;
    VEC_LOOP(i, lanes, n, {
        vf32 x = vf32_mul(vf32_load_n(in + i, lanes), at.inverse);
        vf32 e = vf32_sub(x, vf32_from_i32(nearest(at, x)));
        xx = vf32_fma(x, x, xx);
        xe = vf32_fma(x, e, xe);
        ee = vf32_fma(e, e, ee);
    });
    return (gsq_fit){gsq_canonical(vf32_sum(xx)), gsq_canonical(vf32_sum(xe) + 0.0F),
                     gsq_canonical(vf32_sum(ee))};
}

VEC_INLINE vi32 bins_of(vf32 x, float inverse_width, int32_t first)
{
    vf32 position = vf32_clamp(vf32_mul(x, vf32_splat(inverse_width)), vf32_splat((float)first),
                               vf32_splat((float)(first + GSQ_HISTOGRAM_BINS - 1)));
    vi32 bin = vf32_round(position);
    bin = vi32_sub(bin, vi32_keep(vf32_less(position, vf32_from_i32(bin)), vi32_splat(1)));
    return vi32_select(vf32_equal(x, vf32_splat(0)),
                       vi32_add(vi32_iota(), vi32_splat(GSQ_HISTOGRAM_BINS)),
                       vi32_sub(bin, vi32_splat(first)));
}

static void histogram(size_t n, const float *in, float inverse_width, int32_t first,
                      uint64_t counts[GSQ_HISTOGRAM_BINS + GSQ_LANES])
{
    enum { BATCH = 256 };
    uint32_t bins[BATCH];
    for (size_t at = 0; at < n; at += BATCH) {
        size_t length = n - at < BATCH ? n - at : BATCH;
        VEC_LOOP(i, lanes, length, {
            vi32_store(bins + i, bins_of(vf32_load_n(in + at + i, lanes), inverse_width, first));
        });
#pragma GCC unroll 4
        for (size_t i = 0; i < length; i++)
            counts[bins[i]]++; /* NOLINT(clang-analyzer-core.uninitialized.ArraySubscript) */
    }
}

const gsq_quant_kernels VEC_NAME(gsq_quant_kernels) = {
    bounds, encode, decode, snap, extend, count_outside, fit, histogram,
};
