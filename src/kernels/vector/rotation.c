/* Encoding rotated blocks. The transform's sums round, so they keep the scalar kernel's order: the
 * stages between vectors, both rounds' stages within each vector, and those between vectors again.
 */
#include "kernels/vector/rotation_common.h"

/* The stages within a vector wait for one another, so several vectors go through them together. */
enum { TOGETHER = 4 };

#define SIGN_BIT INT32_MIN

VEC_INLINE reg_f32 reg_load(const float *from)
{
    reg_f32 x;
    memcpy(&x, from, sizeof x);
    return x;
}

VEC_INLINE reg_i32 reg_shl(reg_i32 a, int bits)
{
    return (reg_i32)((reg_u32)a << bits);
}

/* Some CPUs add and multiply in separate units, and this keeps both busy. */
VEC_INLINE void butterfly(reg_f32 *a, reg_f32 *b)
{
    reg_f32 sum = *a + *b;
    *b = reg_fma(*b, reg_splat(-1), *a);
    *a = sum;
}

/* The stages between vectors, on one register of each. */
VEC_INLINE void transform_across(reg_f32 x[VECTORS])
{
    FOR_EACH (half, 2)
        FOR_EACH (stage, 3)
            FOR_EACH (i, HALF / 2) {
                int first = half * HALF + first_of_pair(i, 1 << stage);
                butterfly(&x[first], &x[first + (1 << stage)]);
            }
    FOR_EACH (i, HALF)
        butterfly(&x[i], &x[i + HALF]);
}

VEC_INLINE void stage_within(vf32 *x, int stride)
{
    if (stride >= REG_LANES) {
        FOR_EACH (i, VEC_REGS / 2) {
            int apart = stride / REG_LANES, first = first_of_pair(i, apart);
            reg_f32 a = x->reg[first], b = x->reg[first + apart];
            x->reg[first] = a + b;
            x->reg[first + apart] = a - b;
        }
        return;
    }
    reg_i32 upper = reg_shl(vi32_iota().reg[0] & stride, 31 - __builtin_ctz((unsigned)stride));
    reg_f32 signs = (reg_f32)((reg_i32)reg_splat(1) | upper);
    VEC_EACH(x->reg[r] = reg_fma(x->reg[r], signs, reg_swap(x->reg[r], stride)));
}

VEC_INLINE void transform_within(vf32 x[TOGETHER])
{
    FOR_EACH (stage, 4)
        FOR_EACH (v, TOGETHER)
            stage_within(&x[v], 1 << stage);
}

/* By the high half of the word. */
VEC_INLINE vf32 flip_lanes(vf32 x, uint32_t word)
{
    vi32 to_top = vi32_sub(vi32_splat(GSQ_LANES - 1), vi32_iota());
    VEC_EACH(x.reg[r] = (reg_f32)((reg_i32)x.reg[r] ^
                                  ((reg_i32)(((reg_u32){0} + word) << (reg_u32)to_top.reg[r]) &
                                   SIGN_BIT)));
    return x;
}

/* Returns the sum of the normalised values' squares. */
static float rotate(const float *values, float normaliser, uint32_t key, vf32 y[VECTORS])
{
    vi32 signs = sign_words(key);
    uint32_t words[GSQ_LANES];
    vi32_store(words, signs);
    vf32 squares;
    reg_f32 x[VECTORS];
    for (size_t r = 0; r < VEC_REGS; r++) {
        reg_f32 sum = reg_splat(0);
        FOR_EACH (v, VECTORS) {
            x[v] = reg_load(values + (size_t)v * GSQ_LANES + r * REG_LANES) *
                   reg_by_sign(reg_shl(signs.reg[r], 31 - v), reg_splat(-normaliser),
                               reg_splat(normaliser));
            sum = reg_fma(x[v], x[v], sum);
        }
        squares.reg[r] = sum;
        transform_across(x);
        FOR_EACH (v, VECTORS)
            y[v].reg[r] = x[v];
    }
    for (size_t first = 0; first < VECTORS; first += TOGETHER) {
        vf32 group[TOGETHER];
        FOR_EACH (v, TOGETHER) {
            vec_prefetch(values, (first + (size_t)v) * GSQ_LANES + AHEAD);
            group[v] = vf32_load(y + first + v);
        }
        transform_within(group);
        FOR_EACH (v, TOGETHER)
            group[v] = flip_lanes(group[v], words[first + (size_t)v]);
        transform_within(group);
        FOR_EACH (v, TOGETHER)
            vf32_store(y + first + v, group[v]);
    }
    for (size_t r = 0; r < VEC_REGS; r++) {
        FOR_EACH (v, VECTORS)
            x[v] = y[v].reg[r];
        transform_across(x);
        FOR_EACH (v, VECTORS)
            y[v].reg[r] = x[v];
    }
    return vf32_sum(squares);
}

/* Returns the code in the top bits of each lane, with zeros below, and adds the product of y and
 * its level. */
VEC_INLINE reg_i32 quantise_register(gsq_block_type type, reg_f32 y, reg_f32 t, reg_f32 *products)
{
    static const float two[GSQ_LANES] = {GSQ_ROT2_LEVELS, GSQ_ROT2_LEVELS};
    static const float four[GSQ_LANES] = {GSQ_ROT4_LEVELS};
    if (type == GSQ_BLOCK_ROT2) {
        /* t is doubled, and the top bit of the exponent says whether that has reached 2. */
        *products = reg_fma(y, reg_lookup(two, 4, (reg_i32)((reg_u32)t >> 30)), *products);
        return (reg_i32)t & (SIGN_BIT | 1 << 30);
    }
    reg_i32 sign = (reg_i32)t & SIGN_BIT;
    reg_f32 aligned = (reg_f32)((reg_i32)y ^ sign);
    if (type != GSQ_BLOCK_ROT4) {
        *products += aligned;
        return sign;
    }
    reg_f32 cells = (reg_f32)((reg_i32)t ^ sign);
    cells = reg_min(reg_min(cells, reg_splat(7)), reg_fma(cells, reg_splat(0.5F), reg_splat(2.5F)));
    reg_i32 cell = __builtin_convertvector(cells, reg_i32);
    *products = reg_fma(aligned, reg_lookup(four, 8, cell), *products);
    return sign | cell << 28;
}

/* Returns the product of the values with their levels. */
VEC_INLINE float quantise(gsq_block_type type, gsq_rot_grid grid, uint32_t key,
                          const vf32 y[VECTORS], uint8_t *codes)
{
    int bits = (int)gsq_rot_code_bits(type), in_word = GSQ_LANES / bits;
    vf32 gain = vf32_splat(type == GSQ_BLOCK_ROT2 ? 2 : 1);
    vf32 inverse = vf32_mul(vf32_splat(grid.inverse), gain);
    vf32 dither = vf32_mul(vf32_mul(noise(key + GSQ_LANES), vf32_splat(grid.dither)), gain);
    vf32 products = vf32_splat(0);
    for (int word = 0; word < bits; word++, y += in_word, codes += sizeof(v16)) {
        vi32 packed = vi32_splat(0);
        FOR_EACH (v, in_word) {
            vf32 t = vf32_fma(y[v], inverse, dither);
            packed = vi32_shr(packed, bits);
            VEC_EACH(packed.reg[r] |=
                     quantise_register(type, y[v].reg[r], t.reg[r], &products.reg[r]));
        }
        packed = vi32_shr(packed, 16);
        if (type == GSQ_BLOCK_ROT05)
            v8_store(codes, vi32_to_u8(vi32_and(packed, vi32_splat(UINT8_MAX))));
        else
            v16_store(codes, vi32_to_u16(packed));
    }
    return vf32_sum(products);
}

static float quantise_as(gsq_block_type type, gsq_rot_grid grid, uint32_t key,
                         const vf32 y[VECTORS], uint8_t *codes)
{
    switch (type) {
    case GSQ_BLOCK_ROT05: return quantise(GSQ_BLOCK_ROT05, grid, key, y, codes);
    case GSQ_BLOCK_ROT1: return quantise(GSQ_BLOCK_ROT1, grid, key, y, codes);
    case GSQ_BLOCK_ROT2: return quantise(GSQ_BLOCK_ROT2, grid, key, y, codes);
    default: return quantise(GSQ_BLOCK_ROT4, grid, key, y, codes);
    }
}

VEC_INLINE uint32_t largest_magnitude(const float *values)
{
    vi32 magnitude = vi32_splat(0);
    FOR_EACH (v, VECTORS)
        magnitude =
            vi32_max(magnitude, vf32_magnitude_bits(vf32_load(values + (size_t)v * GSQ_LANES)));
    return (uint32_t)vi32_largest(magnitude);
}

VEC_INLINE void encode_block(const gsq_block_format *format, size_t start, const float *values,
                             uint32_t magnitude, uint8_t *bytes)
{
    vf32 y[VECTORS];
    uint32_t pattern = gsq_rot_pattern(format), key = gsq_rot_key(format, start, pattern);
    float normaliser = gsq_rot_normaliser(magnitude), squares = rotate(values, normaliser, key, y);
    gsq_rot_grid grid =
        gsq_rot_grid_for(format->type, squares, gsq_bits_float(magnitude) * normaliser);
    float product = quantise_as(format->type, grid, key, y, bytes + HEADER);
    uint32_t header = gsq_rot_header(format->type, magnitude, squares, product, pattern);
    memcpy(bytes, &header, HEADER);
}

/* The next block is measured before this one is rotated, which hides the reduction's latency. */
bool VEC_NAME(gsq_rot_encode)(const gsq_block_format *format, size_t n, const float *input,
                              uint8_t *bytes)
{
    float padded[SIZE];
    size_t whole = n / SIZE * SIZE, size = gsq_block_size(format, SIZE);
    if (whole < n) {
        memset(padded, 0, sizeof padded);
        memcpy(padded, input + whole, (n - whole) * sizeof *input);
    }
    uint32_t magnitude = 0, next = 0;
    for (size_t end = 0; end < n + SIZE; end += SIZE, magnitude = next) {
        if (end < n)
            next = largest_magnitude(end < whole ? input + end : padded);
        if (end == 0)
            continue;
        size_t start = end - SIZE;
        if (magnitude >= GSQ_ROT_LIMIT)
            return false;
        if (magnitude < GSQ_ROT_SMALLEST)
            memset(bytes, 0, size);
        else
            encode_block(format, start, start < whole ? input + start : padded, magnitude, bytes);
        bytes += size;
    }
    return true;
}
