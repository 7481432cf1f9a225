/* Block encodings, in one trip through memory.
 *
 * A scale depends on its whole block, so the first pass adds the residual in place and measures,
 * and the second finds the block in L1. The next block is measured before this one is written,
 * which hides the latency of the reduction and the division. Each function is inlined into a copy
 * for each format, where its tests of the format fold away. */
#include "kernels/block.h"

#include "kernels/array.h"
#include "kernels/vector/block_common.h"

/* One block of the arrays being encoded. */
typedef struct {
    size_t n;
    const float *input;
    float *residual;
} block;

VEC_INLINE block block_at(block all, size_t start, size_t size)
{
    return (block){size, all.input + start, all.residual ? all.residual + start : NULL};
}

VEC_INLINE vf32 load_sum(block b, size_t i, size_t lanes)
{
    vf32 x = vf32_load_n(b.input + i, lanes);
    return b.residual ? vf32_add(x, vf32_load_n(b.residual + i, lanes)) : x;
}

VEC_INLINE void prefetch_block(block b, size_t i)
{
    vec_prefetch(b.input, i + AHEAD);
    if (b.residual)
        vec_prefetch(b.residual, i + AHEAD);
}

VEC_INLINE vf32 first_pass(block b, size_t i, size_t lanes)
{
    vf32 x = load_sum(b, i, lanes);
    if (b.residual)
        vf32_store_n(b.residual + i, x, lanes);
    return x;
}

/* After the first pass. */
VEC_INLINE const float *sums_of(block b)
{
    return b.residual ? b.residual : b.input;
}

VEC_INLINE vf32 reload(block b, size_t i, size_t lanes)
{
    return vf32_load_n(sums_of(b) + i, lanes);
}

/* This pass has the arithmetic and needs no memory, so it is the one to prefetch in. */
VEC_INLINE vf32 later_pass(block b, size_t i, size_t lanes)
{
    prefetch_block(b, i);
    return reload(b, i, lanes);
}

VEC_INLINE void leave_error(block b, size_t i, size_t lanes, vf32 x, vf32 sent)
{
    if (b.residual)
        vf32_store_n(b.residual + i, vf32_sub(x, sent), lanes);
}

VEC_INLINE vf32 keep_first(size_t lanes, vf32 x, float otherwise)
{
    return lanes == GSQ_LANES ? x : vf32_select(vmask_first(lanes), x, vf32_splat(otherwise));
}

/* fp32 and bf16 have no blocks to measure. */
VEC_INLINE bool encode_plain(bool exact, block b, uint8_t *bytes)
{
    vi32 magnitude = vi32_splat(0);
    VEC_LOOP(i, lanes, b.n, {
        prefetch_block(b, i);
        vf32 x = load_sum(b, i, lanes);
        magnitude = vi32_max(magnitude, vf32_magnitude_bits(x));
        if (exact) {
            vf32_store_n(bytes + 4 * i, vf32_canonical(x), lanes);
            leave_error(b, i, lanes, x, x);
        } else {
            v16 halves = vf32_to_bf16(x);
            v16_store_n(bytes + 2 * i, halves, lanes);
            leave_error(b, i, lanes, x, vf32_from_bf16(halves));
        }
    });
    return vi32_largest(magnitude) < (exact ? GSQ_INF_BITS : GSQ_BF16_LIMIT);
}

VEC_INLINE gsq_block_grid find_grid(const gsq_block_format *format, block b)
{
    vi32 magnitude = vi32_splat(0);
    vf32 lowest = vf32_splat(INFINITY), highest = vf32_splat(-INFINITY);
    VEC_LOOP_UNROLLED(i, lanes, b.n, {
        vf32 x = first_pass(b, i, lanes);
        magnitude = vi32_max(magnitude, vf32_magnitude_bits(x));
        lowest = vf32_min(keep_first(lanes, x, INFINITY), lowest);
        highest = vf32_max(keep_first(lanes, x, -INFINITY), highest);
    });
    uint32_t largest = (uint32_t)vi32_largest(magnitude);
    if (!format->asymmetric)
        return gsq_grid_for(format, b.n, sums_of(b), largest, 0, 0);
    return gsq_grid_for(format, b.n, sums_of(b), largest, vf32_smallest(lowest),
                        vf32_largest(highest));
}

VEC_INLINE vf32 steps_on(const gsq_block_format *format, gsq_block_grid grid, vf32 x)
{
    if (format->asymmetric)
        x = vf32_sub(x, vf32_splat(grid.base));
    x = vf32_keep(vi32_less(vi32_splat((1 << GSQ_FRACTION_BITS) - 1), vf32_magnitude_bits(x)), x);
    return vf32_mul(x, vf32_splat(grid.inverse));
}

VEC_INLINE void store_integers(const gsq_block_format *format, uint8_t *codes, size_t i,
                               size_t lanes, vi32 code)
{
    v8 packed = format->asymmetric ? vi32_to_u8(code) : vi32_to_i8(code);
    if (format->type == GSQ_BLOCK_INT8) {
        v8_store_n(codes + i, packed, lanes);
        return;
    }
    uint64_t nibbles = pack_nibbles(packed);
    memcpy(codes + i / 2, &nibbles, (lanes + 1) / 2);
}

/* Both store the codes, and return them as floats. */
VEC_INLINE vf32 put_halves(uint8_t *codes, size_t i, size_t lanes, vf32 steps)
{
    v16 halves = vf32_to_f16(steps);
    v16_store_n(codes + 2 * i, halves, lanes);
    return vf32_from_f16(halves);
}

VEC_INLINE vf32 put_integers(const gsq_block_format *format, gsq_block_grid grid, uint32_t key,
                             uint8_t *codes, size_t i, size_t lanes, vf32 steps)
{
    if (format->stochastic)
        steps = vf32_add(steps, noise(key + (uint32_t)i));
    /* Otherwise the grid spans the block, and no value lies beyond its ends. */
    if (format->stochastic || grid.chosen)
        steps = vf32_clamp(steps, vf32_splat(gsq_bottom_code(format, grid)),
                           vf32_splat(gsq_top_code(format)));
    vi32 code = vf32_round(keep_first(lanes, steps, 0));
    store_integers(format, codes, i, lanes, code);
    return vf32_from_i32(code);
}

/* Adding the nudge keeps denormals from the multiplier in one operation where steps_on() takes
 * three. It is too small to change any value that does not round to zero either way. */
VEC_INLINE vi32 round_nudged(gsq_block_grid grid, block b, size_t i)
{
    vf32 x = later_pass(b, i, GSQ_LANES), nudge = vf32_splat(grid.scale * 0x1p-30F);
    vi32 code = vf32_round(vf32_mul(vf32_add(x, nudge), vf32_splat(grid.inverse)));
    leave_error(b, i, GSQ_LANES, x, vf32_mul(vf32_from_i32(code), vf32_splat(grid.scale)));
    return code;
}

/* The default formats, on grids where the nudge is far above the denormals itself. Returns how many
 * elements it took. */
VEC_INLINE size_t encode_pairs(const gsq_block_format *format, gsq_block_grid grid, block b,
                               uint8_t *codes)
{
    if (format->type == GSQ_BLOCK_F16 || gsq_block_has_options(format) || grid.scale < 0x1p-64F)
        return 0;
    size_t i = 0;
    UNROLLED
    for (; i + PAIR <= b.n; i += PAIR) {
        vi32 first = round_nudged(grid, b, i), second = round_nudged(grid, b, i + GSQ_LANES);
        if (format->type == GSQ_BLOCK_INT8)
            store_byte_pair(codes + i, first, second);
        else
            store_nibble_pair(codes + i / 2, first, second);
    }
    return i;
}

VEC_INLINE void encode_on_grid(const gsq_block_format *format, gsq_block_grid grid, block b,
                               uint32_t key, uint8_t *bytes)
{
    gsq_grid_write(format, grid, bytes);
    uint8_t *codes = bytes + gsq_block_header_size(format);
    VEC_LOOP_FROM(i, encode_pairs(format, grid, b, codes), lanes, b.n, {
        vf32 x = later_pass(b, i, lanes), steps = steps_on(format, grid, x);
        vf32 code = format->type == GSQ_BLOCK_F16
                        ? put_halves(codes, i, lanes, steps)
                        : put_integers(format, grid, key, codes, i, lanes, steps);
        leave_error(b, i, lanes, x, value_on(format, grid, code));
    });
}

/* onebit's grid is just its threshold, in `base`. */
VEC_INLINE gsq_block_grid find_mean(block b)
{
    vf32 sum = vf32_splat(0);
    VEC_LOOP_UNROLLED(i, lanes, b.n, { sum = vf32_add(sum, first_pass(b, i, lanes)); });
    float mean = gsq_mean_of(vf32_sum(sum), b.n);
    return (gsq_block_grid){.base = mean, .valid = isfinite(mean)};
}

/* Adds each value to the sum of its side of the mean, and returns which lie above. */
VEC_INLINE vmask add_to_sides(vf32 mean, vf32 x, vf32 *low, vf32 *high)
{
    vmask above = vf32_less(mean, x);
    vf32 upper = vf32_keep(above, x);
    *high = vf32_add(*high, upper);
    *low = vf32_add(*low, vf32_from_bits(vi32_xor(vf32_bits(x), vf32_bits(upper))));
    return above;
}

VEC_INLINE gsq_levels split_at(vf32 mean, block b, uint8_t *codes)
{
    vf32 low = vf32_splat(0), high = low;
    size_t count = 0, done = 0;
    UNROLLED
    for (; done + PAIR <= b.n; done += PAIR) {
        vmask first = add_to_sides(mean, later_pass(b, done, GSQ_LANES), &low, &high);
        vmask second = add_to_sides(mean, later_pass(b, done + GSQ_LANES, GSQ_LANES), &low, &high);
        uint32_t bits = bits_of_pair(first, second);
        count += (size_t)__builtin_popcount(bits);
        memcpy(codes + done / 8, &bits, sizeof bits);
    }
    VEC_LOOP_FROM(i, done, lanes, b.n, {
        vmask above = add_to_sides(mean, reload(b, i, lanes), &low, &high);
        unsigned bits = vmask_bits(above) & ((1U << lanes) - 1);
        count += (size_t)__builtin_popcount(bits);
        memcpy(codes + i / 8, &bits, (lanes + 7) / 8);
    });
    return (gsq_levels){gsq_mean_of(vf32_sum(low), b.n - count),
                        gsq_mean_of(vf32_sum(high), count)};
}

VEC_INLINE bool encode_onebit(float threshold, block b, uint8_t *bytes)
{
    vf32 mean = vf32_splat(threshold);
    gsq_levels levels = split_at(mean, b, bytes + sizeof levels);
    memcpy(bytes, &levels, sizeof levels);
    if (!isfinite(levels.low) || !isfinite(levels.high))
        return false;
    if (!b.residual)
        return true;
    VEC_LOOP_UNROLLED(i, lanes, b.n, {
        vf32 x = reload(b, i, lanes);
        leave_error(
            b, i, lanes, x,
            vf32_select(vf32_less(mean, x), vf32_splat(levels.high), vf32_splat(levels.low)));
    });
    /* Only a level as large as FLT_MAX's rounding error can make a difference overflow. */
    bool huge = fabsf(levels.low) >= 0x1p103F || fabsf(levels.high) >= 0x1p103F;
    return !huge || gsq_array_kernels_for(GSQ_SIMD_SCALAR)->all_finite(b.n, b.residual);
}

/* Elements `from` to `to`, which are whole blocks of `size`. */
VEC_INLINE bool encode_pipelined(const gsq_block_format *format, block all, size_t from, size_t to,
                                 size_t size, uint8_t *bytes)
{
    bool onebit = format->type == GSQ_BLOCK_ONEBIT;
    gsq_block_grid grid = {0}, next = {0};
    for (size_t start = from; start <= to; start += size, grid = next) {
        if (start < to)
            next = onebit ? find_mean(block_at(all, start, size))
                          : find_grid(format, block_at(all, start, size));
        if (start == from)
            continue;
        block b = block_at(all, start - size, size);
        if (!grid.valid || (onebit && !encode_onebit(grid.base, b, bytes)))
            return false;
        if (!onebit)
            encode_on_grid(format, grid, b, gsq_noise_key(format, start - size), bytes);
        bytes += gsq_block_size(format, size);
    }
    return true;
}

VEC_INLINE bool encode_range(const gsq_block_format *format, block all, uint8_t *bytes)
{
    for (size_t from = 0, to; from < all.n; from = to) {
        size_t size = gsq_min(format->block, all.n - from), count = (all.n - from) / size;
        to = from + count * size;
        if (!(is_usual(format, size)
                  ? encode_pipelined(format, all, from, to, gsq_usual_block(format->type), bytes)
                  : encode_pipelined(format, all, from, to, size, bytes)))
            return false;
        bytes += count * gsq_block_size(format, size);
    }
    return true;
}

/* A copy with feedback and one without, so that no inner loop tests for it. */
VEC_INLINE bool encode_blocks(const gsq_block_format *format, block all, uint8_t *bytes)
{
    if (all.residual)
        return encode_range(format, all, bytes);
    return encode_range(format, (block){all.n, all.input, NULL}, bytes);
}

/* Feedback is rare with these, so it takes passes of its own. */
static bool encode_rotated(const gsq_block_format *format, block all, uint8_t *bytes)
{
    if (!all.residual)
        return VEC_NAME(gsq_rot_encode)(format, all.n, all.input, bytes);
    gsq_block_format own = *format;
    for (size_t start = 0; start < all.n; start += GSQ_ROT_BLOCK, own.offset += GSQ_ROT_BLOCK) {
        block b = block_at(all, start, gsq_min(GSQ_ROT_BLOCK, all.n - start));
        float sent[GSQ_ROT_BLOCK];
        add_to_residual(b.n, b.input, b.residual);
        if (!VEC_NAME(gsq_rot_encode)(&own, b.n, b.residual, bytes))
            return false;
        VEC_NAME(gsq_rot_decode)(&own, b.n, bytes, NULL, sent);
        if (!take_from_residual(b.n, sent, b.residual))
            return false;
        bytes += gsq_block_size(format, b.n);
    }
    return true;
}

/* Functions of their own, which compile much faster than one that holds them all. */
#define DEFINE_ENCODER(name, kind)                                                                 \
    __attribute__((noinline)) static bool name(const gsq_block_format *format, block all,          \
                                               uint8_t *bytes)                                     \
    {                                                                                              \
        return encode_blocks(KNOWN(kind, false), all, bytes);                                      \
    }
DEFINE_ENCODER(encode_f16, GSQ_BLOCK_F16)
DEFINE_ENCODER(encode_int8, GSQ_BLOCK_INT8)
DEFINE_ENCODER(encode_int4, GSQ_BLOCK_INT4)
DEFINE_ENCODER(encode_bits, GSQ_BLOCK_ONEBIT)

bool VEC_NAME(gsq_block_encode)(const gsq_block_format *format, size_t n, const float *input,
                                float *residual, uint8_t *bytes)
{
    block all = {n, input, NULL};
    all.residual = residual;
    if (gsq_block_is_rotated(format->type))
        return encode_rotated(format, all, bytes);
    switch (format->type) {
    case GSQ_BLOCK_F32: return encode_plain(true, all, bytes);
    case GSQ_BLOCK_BF16: return encode_plain(false, all, bytes);
    case GSQ_BLOCK_F16: return encode_f16(format, all, bytes);
    case GSQ_BLOCK_ONEBIT: return encode_bits(format, all, bytes);
    default: break;
    }
    bool int8 = format->type == GSQ_BLOCK_INT8;
    if (gsq_block_has_options(format)) {
        gsq_block_format integers = *format;
        integers.type = int8 ? GSQ_BLOCK_INT8 : GSQ_BLOCK_INT4;
        return encode_blocks(&integers, all, bytes);
    }
    return int8 ? encode_int8(format, all, bytes) : encode_int4(format, all, bytes);
}

static bool encode(const gsq_block_format *format, size_t n, const float *input, float *residual,
                   uint8_t *bytes)
{
    return (format->row_slots ? VEC_NAME(gsq_rows_encode)
                              : VEC_NAME(gsq_block_encode))(format, n, input, residual, bytes);
}

static void decode(const gsq_block_format *format, size_t n, const uint8_t *bytes,
                   const float *addend, float *output)
{
    (format->row_slots ? VEC_NAME(gsq_rows_decode) : VEC_NAME(gsq_block_decode))(format, n, bytes,
                                                                                 addend, output);
}

static void decode_sum(const gsq_block_format *format, size_t n, const uint8_t *first,
                       const uint8_t *second, float *output)
{
    (format->row_slots ? VEC_NAME(gsq_rows_decode_sum)
                       : VEC_NAME(gsq_block_decode_sum))(format, n, first, second, output);
}

const gsq_block_kernels VEC_NAME(gsq_block_kernels) = {encode, decode, decode_sum};
