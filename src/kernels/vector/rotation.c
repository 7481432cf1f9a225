/* Encoding rotated blocks. A core overlaps only short chains of operations that wait for one
 * another. So the work is cut into passes through the L1 cache, and each takes a batch of blocks.
 */
#include "base/memory.h"
#include "kernels/vector/rotation_common.h"

enum { BATCH = 2 };

/* A block on its way through the passes. */
typedef struct {
    vi16 y[VECTORS];
    sign_bits signs;
    const float *values; /* NULL if the block is sent as zeros */
    float norm, gain;
    gsq_rot_noise noise;
    uint8_t *bytes;
    int width; /* of the dither */
    int32_t product;
    int exponent;     /* the input is `values` times 2 to this power */
    float copy[SIZE]; /* of a block that is short, or very large or small */
} block;

/* ---- The norm ---- */

VEC_INLINE float sum_of_squares(const float *values)
{
    vf32 squares = vf32_splat(GSQ_ROT_LEAST_SQUARE);
    FOR_EACH (v, VECTORS) {
        vf32 x = vf32_load(values + (size_t)v * GSQ_LANES);
        squares = vf32_fma(x, x, squares);
    }
    return vf32_sum(squares);
}

/* Takes the largest magnitude into [1, 2). Returns whether the block can be encoded. */
static bool normalise(block *b)
{
    vi32 magnitudes = vi32_splat(0);
    for (size_t i = 0; i < SIZE; i += GSQ_LANES)
        magnitudes = vi32_max(magnitudes, vf32_magnitude_bits(vf32_load(b->values + i)));
    uint32_t magnitude = (uint32_t)vi32_largest(magnitudes);
    if (magnitude < GSQ_ROT_SMALLEST || magnitude >= GSQ_ROT_LIMIT) {
        b->values = NULL;
        return magnitude < GSQ_ROT_LIMIT;
    }
    b->exponent = gsq_exponent_of(magnitude);
    vf32 factor = vf32_splat(gsq_power_of_two(-b->exponent));
    for (size_t i = 0; i < SIZE; i += GSQ_LANES)
        vf32_store(b->copy + i, vf32_mul(vf32_load(b->values + i), factor));
    b->values = b->copy;
    return true;
}

/* Of the first block of n values. Returns whether it can be encoded. */
VEC_INLINE bool measure(gsq_block_type type, size_t n, const float *values, block *b)
{
    b->values = values;
    b->exponent = 0;
    if (n < SIZE) {
        memset(b->copy, 0, sizeof b->copy);
        b->values = memcpy(b->copy, values, n * sizeof *values);
    }
    float squares = sum_of_squares(b->values);
    if (!gsq_rot_squares_are_sound(squares)) {
        bool in_range = normalise(b);
        if (!b->values)
            return in_range;
        squares = sum_of_squares(b->values);
    }
    b->norm = sqrtf(squares);
    b->gain = gsq_rot_norm(type) / b->norm;
    return true;
}

/* ---- The rotation ---- */

/* The passes share the asking for later blocks' lines, since a burst of them would stall. Memory
 * answers fastest if they come in order. */
VEC_INLINE void prefetch_lines(uintptr_t *ahead, int count)
{
    FOR_EACH (i, count) {
        __builtin_prefetch((const void *)*ahead);
        *ahead += GSQ_CACHE_LINE;
    }
}

VEC_INLINE vi16 dither_for(gsq_rot_noise noise, int width)
{
    vi16 lanes = vi16_from_i32(vi32_shl(vi32_iota(), 12));
    return vi16_high_product(vi16_add(lanes, vi16_splat((int16_t)noise.dither)),
                             vi16_splat((int16_t)width));
}

/* Rounds to integers, and takes the first signs and the longest stride. */
VEC_INLINE void begin_rotation(gsq_block_type type, block *restrict b, uintptr_t *ahead)
{
    /* The transform spreads the first element over all. */
    static const uint16_t first_lane[GSQ_LANES] = {UINT16_MAX};
    const float *values = b->values;
    vf32 gain = vf32_splat(b->gain), noise = vf32_splat(b->noise.input);
    vi16 signs = b->signs.first, largest = vi16_splat(0);
    FOR_EACH (v, HALF) {
        vi16 x[2];
        prefetch_lines(ahead, v % 2);
        FOR_EACH (i, 2) {
            vf32 input = vf32_load(values + (size_t)(v + i * HALF) * GSQ_LANES);
            x[i] = vi16_from_signed(vf32_round(vf32_fma(input, gain, noise)));
            largest = vi16_pin(vi16_max(largest, vi16_abs(x[i])));
            x[i] = flip(x[i], signs, v + i * HALF);
        }
        if (v == 0)
            x[0] = vi16_add(x[0], vi16_and(vi16_splat(b->noise.between), vi16_load(first_lane)));
        transform_longest(x, x + 1);
        b->y[v] = x[0];
        b->y[v + HALF] = x[1];
    }
    b->width = gsq_rot_dither_width(type, vi16_largest(largest));
}

/* All that is left of both rounds but the second one's longest stride. */
VEC_INLINE void continue_rotation(block *restrict b, uintptr_t *ahead)
{
    FOR_EACH (half, 2) {
        vi16 x[HALF];
        FOR_EACH (v, HALF)
            x[v] = b->y[half * HALF + v];
        prefetch_lines(ahead, 1);
        transform_half(x, 4 | 2 | 1, true);
        FOR_EACH (v, HALF)
            x[v] = flip(vi16_sar(x[v], 4), b->signs.second, vi16_lane_at(half * HALF + v));
        prefetch_lines(ahead, 2);
        transform_half(x, 4 | 2 | 1, true);
        FOR_EACH (v, HALF)
            b->y[half * HALF + v] = x[v];
    }
}

/* ---- Codes. Taking them ends the rotation. ---- */

VEC_INLINE void store_words(uint8_t *codes, vi16 words)
{
    words = vi16_reorder(words);
    memcpy(codes, &words, sizeof words);
}

/* Of rot05 and rot1. Returns the product of the values with their levels. */
VEC_INLINE int32_t take_signs(bool half, vi16 dither, const vi16 y[VECTORS], uint8_t *codes)
{
    vi16 threshold = vi16_sub(vi16_splat(0), dither), bits[2] = {vi16_splat(0), vi16_splat(0)};
    vi16_sums products = {0};
    FOR_EACH (v, HALF) {
        vi16 x[] = {y[v], y[v + HALF]};
        transform_longest(x, x + 1);
        FOR_EACH (i, 2) {
            vi16 negative = vi16_less(x[i], threshold);
            products = vi16_add_products(products, x[i], vi16_or(negative, vi16_splat(1)));
            bits[i] = vi16_pin(vi16_average(bits[i], negative)); /* shifts a bit in from the top */
        }
    }
    vi16 words = vi16_or(vi16_shr(bits[0], 8), bits[1]);
    if (half) {
        uint16_t lanes[GSQ_LANES];
        store_words((uint8_t *)lanes, words);
        v8_store(codes, vi32_to_u8(vi32_and(vi32_from_u16(v16_load(lanes)), vi32_splat(0xff))));
    } else {
        store_words(codes, words);
    }
    return vi16_total(products);
}

/* Of rot2 and rot4. Returns two vectors' codes in the low and the high bytes, and adds 256 times
 * their products with their levels. */
VEC_INLINE vi16 quantise_pair(bool two, vi16 dither, vi16 low, vi16 high, vi16_sums *products)
{
    static const int8_t magnitudes[][GSQ_LANES] = {{GSQ_ROT4_CELLS}, {GSQ_ROT2_CELLS}};
    static const int8_t levels[][GSQ_LANES] = {{GSQ_ROT4_LEVELS}, {GSQ_ROT2_LEVELS}};
    vi16 low_byte = vi16_splat(0xff), high_byte = vi16_splat(~0xff);
    vi16 cells =
        vi16_or(vi16_and(vi16_sar(vi16_add(low, dither), GSQ_ROT_CELL_BITS), low_byte),
                vi16_and(vi16_sar(vi16_add(high, dither), GSQ_ROT_CELL_BITS - 8), high_byte));
    vi16 negative = vi16_negative_bytes(cells);
    cells = vi16_min_bytes(vi16_xor(cells, negative), vi16_splat(0x0f0f));
    vi16 codes = vi16_or(vi16_lookup(magnitudes[two], cells),
                         vi16_and(negative, vi16_splat(two ? 0x0202 : 0x0808)));
    vi16 level = vi16_lookup(levels[two], codes);
    *products = vi16_add_products(*products, low, vi16_shl(level, 8));
    *products = vi16_add_products(*products, high, vi16_and(level, high_byte));
    return codes;
}

/* Returns the product of the values with their levels. 256 times that is below 2^31, since the
 * values' norm is below 2^15, and the levels' below 2^8. */
VEC_INLINE int32_t quantise(bool two, vi16 dither, const vi16 y[VECTORS], uint8_t *codes)
{
    int bits = two ? 2 : 4, in_byte = 8 / bits;
    vi16_sums products = {0};
    FOR_EACH (word, bits / 2) {
        vi16 words[2] = {vi16_splat(0), vi16_splat(0)};
        FOR_EACH (v, in_byte) {
            const vi16 *own = y + (ptrdiff_t)word * 2 * in_byte + v;
            vi16 low[] = {own[0], own[HALF]}, high[] = {own[in_byte], own[in_byte + HALF]};
            transform_longest(low, low + 1);
            transform_longest(high, high + 1);
            FOR_EACH (i, 2) {
                vi16 pair = quantise_pair(two, dither, low[i], high[i], &products);
                words[i] = vi16_pin(vi16_or(words[i], vi16_shl(pair, v * bits)));
            }
        }
        FOR_EACH (i, 2)
            store_words(codes + (size_t)(word + i * bits / 2) * sizeof *words, words[i]);
    }
    return vi16_total(products) >> 8;
}

/* ---- Blocks ---- */

VEC_INLINE int32_t write_codes(gsq_block_type type, const block *b)
{
    vi16 dither = dither_for(b->noise, b->width);
    uint8_t *codes = b->bytes + HEADER;
    switch (type) {
    case GSQ_BLOCK_ROT2: return quantise(true, dither, b->y, codes);
    case GSQ_BLOCK_ROT4: return quantise(false, dither, b->y, codes);
    default: return take_signs(type == GSQ_BLOCK_ROT05, dither, b->y, codes);
    }
}

static void encode_batch(gsq_block_type type, uint32_t pattern, block *first, block *end,
                         uintptr_t ahead)
{
    for (block *b = first; b < end; b++)
        begin_rotation(type, b, &ahead);
    for (block *b = first; b < end; b++)
        continue_rotation(b, &ahead);
    for (block *b = first; b < end; b++) {
        prefetch_lines(&ahead, 3);
        b->product = write_codes(type, b);
    }
    for (block *b = first; b < end; b++) {
        uint32_t header = gsq_rot_header(type, b->norm, b->exponent, b->product, pattern);
        memcpy(b->bytes, &header, HEADER);
    }
}

bool VEC_NAME(gsq_rot_encode)(const gsq_block_format *format, size_t n, const float *input,
                              uint8_t *bytes)
{
    size_t size = gsq_block_size(format, SIZE);
    uint32_t pattern = gsq_rot_pattern(format);
    block batch[BATCH], *b = batch;
    uintptr_t ahead = 0;
    for (size_t start = 0; start < n; start += SIZE, bytes += size) {
        if (b == batch)
            ahead = (uintptr_t)(input + start) + AHEAD * sizeof *input;
        if (!measure(format->type, n - start, input + start, b))
            return false;
        if (!b->values) {
            memset(bytes, 0, size - gsq_block_table_size(format));
            continue;
        }
        prefetch_lines(&ahead, 3);
        uint32_t key = gsq_rot_key(format, start, pattern);
        b->signs = signs_for(key);
        b->noise = gsq_rot_noise_for(key);
        b->bytes = bytes;
        if (++b == batch + BATCH) {
            encode_batch(format->type, pattern, batch, b, ahead);
            b = batch;
        }
    }
    encode_batch(format->type, pattern, batch, b, ahead);
    return true;
}
