/* Decoding the block encodings, with a copy of the loop for each type. NaNs are rare, so the loops
 * only watch for them, and a second pass makes them canonical. */
#include "base/memory.h"
#include "kernels/vector/block_common.h"

/* Bytes to prefetch ahead. An encoding may come straight from another core's cache. */
enum { CODES_AHEAD = 1536 };

/* One encoded block, with its header read. */
typedef struct {
    gsq_block_grid grid;
    gsq_levels levels;
    const uint8_t *codes;
} coded_block;

VEC_INLINE coded_block open_block(const gsq_block_format *format, const uint8_t *bytes)
{
    coded_block b = {.codes = bytes + gsq_block_header_size(format)};
    if (format->type == GSQ_BLOCK_ONEBIT)
        memcpy(&b.levels, bytes, sizeof b.levels);
    else if (gsq_block_header_size(format))
        b.grid = gsq_grid_read(format, bytes);
    return b;
}

/* For the pair of vectors that starts at element i. */
VEC_INLINE void prefetch_codes(const gsq_block_format *format, coded_block b, size_t i)
{
    size_t at = gsq_block_code_size(format, i);
    if (at % GSQ_CACHE_LINE == 0)
        __builtin_prefetch((const void *)((uintptr_t)b.codes + at + CODES_AHEAD));
}

VEC_INLINE vi32 load_integers(const gsq_block_format *format, const uint8_t *codes, size_t i,
                              size_t lanes)
{
    if (format->type == GSQ_BLOCK_INT8) {
        v8 packed = v8_load_n(codes + i, lanes);
        return format->asymmetric ? vi32_from_u8(packed) : vi32_from_i8(packed);
    }
    return load_nibbles(codes + i / 2, lanes, !format->asymmetric);
}

VEC_INLINE vf32 load_decoded(const gsq_block_format *format, coded_block b, size_t i, size_t lanes)
{
    unsigned bits = 0;
    switch (format->type) {
    case GSQ_BLOCK_F32: return vf32_load_n(b.codes + 4 * i, lanes);
    case GSQ_BLOCK_BF16: return vf32_from_bf16(v16_load_n(b.codes + 2 * i, lanes));
    case GSQ_BLOCK_F16:
        return value_on(format, b.grid, vf32_from_f16(v16_load_n(b.codes + 2 * i, lanes)));
    case GSQ_BLOCK_ONEBIT:
        memcpy(&bits, b.codes + i / 8, (lanes + 7) / 8);
        return vf32_select(vmask_from_bits(bits), vf32_splat(b.levels.high),
                           vf32_splat(b.levels.low));
    default:
        return value_on(format, b.grid, vf32_from_i32(load_integers(format, b.codes, i, lanes)));
    }
}

/* Half 0 or 1 of the pair that starts at element i. */
VEC_INLINE vf32 load_half(const gsq_block_format *format, coded_block b, size_t i, size_t half)
{
    if (format->type == GSQ_BLOCK_ONEBIT)
        return select_by_bits(b.codes + i / 8, half, vf32_splat(b.levels.high),
                              vf32_splat(b.levels.low));
    if (format->type == GSQ_BLOCK_INT8 && !format->asymmetric)
        return value_on(format, b.grid,
                        vf32_from_i32(load_signed_bytes(b.codes + i + half * GSQ_LANES)));
    if (format->type == GSQ_BLOCK_INT4 && !format->asymmetric)
        return value_on(format, b.grid,
                        vf32_from_i32(load_signed_nibbles(b.codes + i / 2 + half * GSQ_LANES / 2)));
    return load_decoded(format, b, i + half * GSQ_LANES, GSQ_LANES);
}

VEC_INLINE vf32 put_sum(const float *addend, float *output, size_t i, vf32 x)
{
    vec_prefetch(addend ? addend : output, i + AHEAD);
    if (addend)
        x = vf32_add(vf32_load(addend + i), x);
    vf32_store(output + i, x);
    return x;
}

VEC_INLINE bool header_is_finite(const gsq_block_format *format, const uint8_t *header)
{
    uint32_t words[2] = {0};
    memcpy(words, header, gsq_block_header_size(format));
    return (words[0] & GSQ_INF_BITS) != GSQ_INF_BITS && (words[1] & GSQ_INF_BITS) != GSQ_INF_BITS;
}

/* Marks a lane of `nans` if it may have stored a NaN that is not canonical. */
VEC_INLINE void decode_block(const gsq_block_format *format, size_t n, const uint8_t *bytes,
                             const float *addend, float *output, vmask *nans)
{
    coded_block b = open_block(format, bytes);
    /* Integers and bits give NaN only through a header that is not finite. */
    bool watch = addend || gsq_block_header_size(format) < sizeof(float);
    if (!watch && !header_is_finite(format, bytes))
        *nans = vmask_first(GSQ_LANES);
    size_t done = 0;
    UNROLLED
    for (; done + PAIR <= n; done += PAIR) {
        prefetch_codes(format, b, done);
        vf32 first = load_half(format, b, done, 0);
        vf32 second = load_half(format, b, done, 1);
        first = put_sum(addend, output, done, first);
        second = put_sum(addend, output, done + GSQ_LANES, second);
        if (watch)
            *nans = vmask_or(*nans, either_nan(first, second));
    }
    VEC_LOOP_FROM(i, done, lanes, n, {
        vf32 x = load_decoded(format, b, i, lanes);
        if (addend)
            x = vf32_add(vf32_load_n(addend + i, lanes), x);
        vf32_store_n(output + i, vf32_canonical(x), lanes);
    });
}

/* Returns whether it may have stored a NaN. */
VEC_INLINE bool decode_range(const gsq_block_format *format, size_t n, const uint8_t *bytes,
                             const float *addend, float *output)
{
    vmask nans = vmask_first(0);
    size_t size = gsq_block_header_size(format) ? format->block : n, start = 0;
    size_t usual = gsq_usual_block(format->type);
    for (; is_usual(format, size) && start + usual <= n; start += usual) {
        decode_block(format, usual, bytes, addend ? addend + start : NULL, output + start, &nans);
        bytes += gsq_block_size(format, usual);
    }
    for (; start < n; start += size) {
        size_t count = gsq_min(size, n - start);
        decode_block(format, count, bytes, addend ? addend + start : NULL, output + start, &nans);
        bytes += gsq_block_size(format, count);
    }
    return vmask_bits(nans);
}

static void make_canonical(size_t n, float *values)
{
    for (size_t i = 0; i < n; i++)
        values[i] = gsq_canonical(values[i]);
}

/* A copy with an addend and one without, so that no inner loop tests for it. */
VEC_INLINE void decode_blocks(const gsq_block_format *format, size_t n, const uint8_t *bytes,
                              const float *addend, float *output)
{
    if (addend ? decode_range(format, n, bytes, addend, output)
               : decode_range(format, n, bytes, NULL, output))
        make_canonical(n, output);
}

void VEC_NAME(gsq_block_decode)(const gsq_block_format *format, size_t n, const uint8_t *bytes,
                                const float *addend, float *output)
{
#define DECODE(kind, is_asymmetric)                                                                \
    decode_blocks(KNOWN(kind, is_asymmetric), n, bytes, addend, output)
    switch (format->type) {
    case GSQ_BLOCK_F32: DECODE(GSQ_BLOCK_F32, false); break;
    case GSQ_BLOCK_BF16: DECODE(GSQ_BLOCK_BF16, false); break;
    case GSQ_BLOCK_F16: DECODE(GSQ_BLOCK_F16, false); break;
    case GSQ_BLOCK_INT8:
        format->asymmetric ? DECODE(GSQ_BLOCK_INT8, true) : DECODE(GSQ_BLOCK_INT8, false);
        break;
    case GSQ_BLOCK_INT4:
        format->asymmetric ? DECODE(GSQ_BLOCK_INT4, true) : DECODE(GSQ_BLOCK_INT4, false);
        break;
    case GSQ_BLOCK_ONEBIT: DECODE(GSQ_BLOCK_ONEBIT, false); break;
    default: VEC_NAME(gsq_rot_decode)(format, n, bytes, addend, output);
    }
}

/* ---- The sum of two encodings ---- */

/* Whether an integer or onebit block decodes to finite values, whose sums are never NaN. */
VEC_INLINE bool is_moderate(const gsq_block_format *format, coded_block b)
{
    if (format->type == GSQ_BLOCK_ONEBIT)
        return isfinite(b.levels.low) && isfinite(b.levels.high);
    return fabsf(b.grid.scale) < 0x1p120F;
}

/* n is whole pairs of vectors. Marks a lane of `nans` if it may have stored a NaN. */
VEC_INLINE void sum_block(const gsq_block_format *format, size_t n, coded_block a, coded_block b,
                          float *output, vmask *nans)
{
    bool watch = gsq_block_header_size(format) < sizeof(float);
    if (!watch && !(is_moderate(format, a) && is_moderate(format, b)))
        *nans = vmask_first(GSQ_LANES);
    UNROLLED
    for (size_t i = 0; i < n; i += PAIR) {
        prefetch_codes(format, a, i);
        prefetch_codes(format, b, i);
        vf32 low = vf32_add(load_half(format, a, i, 0), load_half(format, b, i, 0));
        put_sum(NULL, output, i, low);
        vf32 high = vf32_add(load_half(format, a, i, 1), load_half(format, b, i, 1));
        put_sum(NULL, output, i + GSQ_LANES, high);
        if (watch)
            *nans = vmask_or(*nans, either_nan(low, high));
    }
}

/* Takes whole blocks of the default formats, and returns how many elements that is. */
VEC_INLINE size_t sum_usual_blocks(const gsq_block_format *format, size_t n, const uint8_t *first,
                                   const uint8_t *second, float *output)
{
    size_t size = gsq_usual_block(format->type), done = 0;
    if (gsq_block_header_size(format) && format->block != size)
        return 0;
    vmask nans = vmask_first(0);
    for (size_t at = 0; done + size <= n; done += size, at += gsq_block_size(format, size))
        sum_block(format, size, open_block(format, first + at), open_block(format, second + at),
                  output + done, &nans);
    if (vmask_bits(nans))
        make_canonical(done, output);
    return done;
}

void VEC_NAME(gsq_block_decode_sum)(const gsq_block_format *format, size_t n, const uint8_t *first,
                                    const uint8_t *second, float *output)
{
#define SUM(kind)                                                                                  \
    case kind: done = sum_usual_blocks(KNOWN(kind, false), n, first, second, output); break
    size_t done = 0;
    if (!format->asymmetric) {
        switch (format->type) {
            SUM(GSQ_BLOCK_F32);
            SUM(GSQ_BLOCK_BF16);
            SUM(GSQ_BLOCK_F16);
            SUM(GSQ_BLOCK_INT8);
            SUM(GSQ_BLOCK_INT4);
            SUM(GSQ_BLOCK_ONEBIT);
        default: VEC_NAME(gsq_rot_decode_sum)(format, n, first, second, output); return;
        }
    }
    if (done == n)
        return;
    size_t size = gsq_usual_block(format->type), at = done / size * gsq_block_size(format, size);
    VEC_NAME(gsq_block_decode)(format, n - done, first + at, NULL, output + done);
    VEC_NAME(gsq_block_decode)(format, n - done, second + at, output + done, output + done);
}
