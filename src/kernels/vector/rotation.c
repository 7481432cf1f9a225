/* Encoding rotated blocks. The transform's sums round, so they keep the scalar kernel's order: the
 * stages between vectors, both rounds' stages within each vector, and those between vectors again.
 *
 * A core overlaps only short chains of operations that wait for one another. So the work is cut
 * into short passes through the L1 cache, and each takes a batch of blocks. */
#include "kernels/vector/rotation_common.h"

enum {
    BATCH = 4,
    GROUP = 4 /* vectors that go through their stages together */
};

#define SIGN_BIT INT32_MIN

VEC_INLINE reg_i32 reg_shl(reg_i32 a, int bits)
{
    return (reg_i32)((reg_u32)a << bits);
}

/* Some CPUs add and multiply in separate units, and a `fused` difference keeps both busy. */
VEC_INLINE void butterfly(reg_f32 *a, reg_f32 *b, bool fused)
{
    reg_f32 sum = *a + *b;
    *b = fused ? reg_fma(*b, reg_splat(-1), *a) : *a - *b;
    *a = sum;
}

/* The stages between vectors, on one register of each. */
VEC_INLINE void transform_across(reg_f32 x[VECTORS])
{
    FOR_EACH (half, 2)
        FOR_EACH (stage, 3)
            FOR_EACH (i, HALF / 2) {
                int first = half * HALF + first_of_pair(i, 1 << stage);
                butterfly(&x[first], &x[first + (1 << stage)], true);
            }
    FOR_EACH (i, HALF)
        butterfly(&x[i], &x[i + HALF], true);
}

VEC_INLINE void stage_within(vf32 *x, int stride)
{
    if (stride >= REG_LANES) {
        FOR_EACH (i, VEC_REGS / 2) {
            int apart = stride / REG_LANES, first = first_of_pair(i, apart);
            butterfly(&x->reg[first], &x->reg[first + apart], false);
        }
        return;
    }
    reg_i32 upper = reg_shl(vi32_iota().reg[0] & stride, 31 - __builtin_ctz((unsigned)stride));
    reg_f32 signs = (reg_f32)((reg_i32)reg_splat(1) | upper);
    VEC_EACH(x->reg[r] = reg_fma(x->reg[r], signs, reg_swap(x->reg[r], stride)));
}

VEC_INLINE void transform_within(vf32 x[GROUP])
{
    FOR_EACH (stage, 4)
        FOR_EACH (v, GROUP)
            stage_within(&x[v], 1 << stage);
}

/* A block on its way through the passes. */
typedef struct {
    vf32 y[VECTORS];
    vf32 noise, squares;
    uint32_t signs[GSQ_LANES];
    const float *values;
    uint8_t *bytes;
    uint32_t magnitude;
    float sum_of_squares;
    gsq_rot_grid grid;
} block;

/* Each pass asks for some of a later block's 16 lines, since a burst of them would stall. */
VEC_INLINE void prefetch_lines(const block *b, size_t first, int count)
{
    FOR_EACH (i, count)
        vec_prefetch(b->values, (first + (size_t)i) * GSQ_LANES + AHEAD);
}

/* Two stages between vectors. */
VEC_INLINE void transform_group(vf32 x[GROUP])
{
    FOR_EACH (stage, 2)
        FOR_EACH (i, GROUP / 2) {
            int first = first_of_pair(i, 1 << stage);
            VEC_EACH(butterfly(&x[first].reg[r], &x[first + (1 << stage)].reg[r], false));
        }
}

/* Normalises, takes the first signs, and the stages between neighbouring vectors. */
static void begin_first_round(block *b)
{
    float normaliser = gsq_rot_normaliser(b->magnitude);
    const float *values = b->values;
    vi32 signs = vi32_load(b->signs);
    vf32 squares = vf32_splat(0);
    for (size_t first = 0; first < VECTORS; first += GROUP) {
        vf32 x[GROUP];
        prefetch_lines(b, 2 + first / GROUP, 1);
        FOR_EACH (v, GROUP) {
            x[v] = vf32_load(values + (first + (size_t)v) * GSQ_LANES);
            VEC_EACH(x[v].reg[r] *= reg_by_sign(reg_shl(signs.reg[r], 31 - v),
                                                reg_splat(-normaliser), reg_splat(normaliser)));
            squares = vf32_fma(x[v], x[v], squares);
        }
        signs = vi32_shr(signs, GROUP);
        transform_group(x);
        FOR_EACH (v, GROUP)
            vf32_store(b->y + first + v, x[v]);
    }
    b->squares = squares;
}

/* The stages between distant vectors, and those within each. */
static void end_first_round(block *b)
{
    for (size_t first = 0; first < GROUP; first++) {
        vf32 x[GROUP];
        prefetch_lines(b, 6 + first, 1);
        FOR_EACH (v, GROUP)
            x[v] = vf32_load(b->y + first + (size_t)v * GROUP);
        transform_group(x);
        transform_within(x);
        FOR_EACH (v, GROUP)
            vf32_store(b->y + first + (size_t)v * GROUP, x[v]);
    }
}

/* Takes the second signs, and the stages within each vector. */
static void begin_second_round(block *b)
{
    for (size_t first = 0; first < VECTORS; first += GROUP) {
        vf32 x[GROUP];
        prefetch_lines(b, 10 + first / GROUP, 1);
        FOR_EACH (v, GROUP) {
            const uint8_t *high_half = (const uint8_t *)(b->signs + first + v) + sizeof(uint16_t);
            x[v] = vf32_flip(vf32_load(b->y + first + v), high_half);
        }
        transform_within(x);
        FOR_EACH (v, GROUP)
            vf32_store(b->y + first + v, x[v]);
    }
}

static void end_second_round(block *b)
{
    for (size_t r = 0; r < VEC_REGS; r++) {
        reg_f32 x[VECTORS];
        FOR_EACH (v, VECTORS)
            x[v] = b->y[v].reg[r];
        transform_across(x);
        FOR_EACH (v, VECTORS)
            b->y[v].reg[r] = x[v];
    }
}

/* Of rot2 and rot4. Returns the code in the top bits of each lane, with zeros below, and adds the
 * product of y and its level. */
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
    reg_f32 cells = (reg_f32)((reg_i32)t ^ sign);
    cells = reg_min(reg_min(cells, reg_splat(7)), reg_fma(cells, reg_splat(0.5F), reg_splat(2.5F)));
    reg_i32 cell = __builtin_convertvector(cells, reg_i32);
    *products = reg_fma(aligned, reg_lookup(four, 8, cell), *products);
    return sign | cell << 28;
}

/* Returns the products of the values with their levels. */
VEC_INLINE vf32 quantise(gsq_block_type type, gsq_rot_grid grid, vf32 noise, const vf32 y[VECTORS],
                         uint8_t *codes)
{
    int bits = (int)gsq_rot_code_bits(type), in_word = GSQ_LANES / bits;
    vf32 gain = vf32_splat(type == GSQ_BLOCK_ROT2 ? 2 : 1);
    vf32 inverse = vf32_mul(vf32_splat(grid.inverse), gain);
    vf32 dither = vf32_mul(vf32_mul(noise, vf32_splat(grid.dither)), gain);
    vf32 products = vf32_splat(0);
    for (int word = 0; word < bits; word++, y += in_word, codes += sizeof(v16)) {
        vi32 packed = vi32_splat(0);
        /* Unrolled in full, gcc would put off the packing and spill all the codes. */
#pragma GCC unroll 2
        for (int v = 0; v < in_word; v++) {
            vf32 t = vf32_fma(y[v], inverse, dither);
            packed = vi32_shr(packed, bits);
            VEC_EACH(packed.reg[r] |=
                     quantise_register(type, y[v].reg[r], t.reg[r], &products.reg[r]));
        }
        v16_store(codes, vi32_to_u16(vi32_shr(packed, 16)));
    }
    return products;
}

/* The same for rot05 and rot1. Their levels are 1 and -1, so a lane's sum of them with the weights
 * 2^v is 2^16 - 1 less twice its word of codes. */
VEC_INLINE vf32 take_signs(bool half, float width, vf32 noise, const vf32 y[VECTORS],
                           uint8_t *codes)
{
    vf32 dither = vf32_mul(noise, vf32_splat(width)), products = vf32_splat(0), sum = products;
    UNROLLED
    for (int v = 0; v < VECTORS; v++) {
        vf32 level = vf32_add(y[v], dither);
        VEC_EACH(level.reg[r] = reg_by_sign((reg_i32)level.reg[r], reg_splat(-1), reg_splat(1)));
        products = vf32_fma(y[v], level, products);
        sum = vf32_fma(sum, vf32_splat(0.5F), level);
    }
    vi32 words = vf32_round(vf32_fma(sum, vf32_splat(-0x1p14F), vf32_splat(UINT16_MAX / 2.0F)));
    if (half)
        v8_store(codes, vi32_to_u8(vi32_and(words, vi32_splat(UINT8_MAX))));
    else
        v16_store(codes, vi32_to_u16(words));
    return products;
}

VEC_INLINE vf32 quantise_as(gsq_block_type type, gsq_rot_grid grid, vf32 noise,
                            const vf32 y[VECTORS], uint8_t *codes)
{
    switch (type) {
    case GSQ_BLOCK_ROT2: return quantise(GSQ_BLOCK_ROT2, grid, noise, y, codes);
    case GSQ_BLOCK_ROT4: return quantise(GSQ_BLOCK_ROT4, grid, noise, y, codes);
    default: return take_signs(type == GSQ_BLOCK_ROT05, grid.dither, noise, y, codes);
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

static void write_block(const gsq_block_format *format, block *b)
{
    prefetch_lines(b, 14, 2);
    float product = vf32_sum(quantise_as(format->type, b->grid, b->noise, b->y, b->bytes + HEADER));
    uint32_t header = gsq_rot_header(format->type, b->magnitude, b->sum_of_squares, product,
                                     gsq_rot_pattern(format));
    memcpy(b->bytes, &header, HEADER);
}

static void encode_batch(const gsq_block_format *format, block *first, block *end)
{
    for (block *b = first; b < end; b++)
        begin_first_round(b);
    for (block *b = first; b < end; b++) {
        b->sum_of_squares = vf32_sum(b->squares);
        b->grid = gsq_rot_grid_for(format->type, b->sum_of_squares,
                                   gsq_bits_float(b->magnitude) * gsq_rot_normaliser(b->magnitude));
        end_first_round(b);
    }
    for (block *b = first; b < end; b++)
        begin_second_round(b);
    for (block *b = first; b < end; b++)
        end_second_round(b);
    for (block *b = first; b < end; b++)
        write_block(format, b);
}

bool VEC_NAME(gsq_rot_encode)(const gsq_block_format *format, size_t n, const float *input,
                              uint8_t *bytes)
{
    float padded[SIZE];
    size_t whole = n / SIZE * SIZE, size = gsq_block_size(format, SIZE);
    if (whole < n) {
        memset(padded, 0, sizeof padded);
        memcpy(padded, input + whole, (n - whole) * sizeof *input);
    }
    block batch[BATCH], *b = batch;
    for (size_t start = 0; start < n; start += SIZE, bytes += size) {
        b->values = start < whole ? input + start : padded;
        b->bytes = bytes;
        prefetch_lines(b, 0, 2);
        b->magnitude = largest_magnitude(b->values);
        if (b->magnitude >= GSQ_ROT_LIMIT)
            return false;
        if (b->magnitude < GSQ_ROT_SMALLEST) {
            memset(bytes, 0, size - gsq_block_table_size(format));
            continue;
        }
        uint32_t key = gsq_rot_key(format, start, gsq_rot_pattern(format));
        vi32_store(b->signs, sign_words(key));
        b->noise = noise(key + GSQ_LANES);
        if (++b == batch + BATCH) {
            encode_batch(format, batch, b);
            b = batch;
        }
    }
    encode_batch(format, batch, b);
    return true;
}
