/* Decoding rotated blocks. The levels are integers, so the transform may take its stages in any
 * order, and runs in 16 bits. Each round transposes the square, so that every stage is between
 * vectors. */
#include "base/memory.h"
#include "kernels/vector/rotation_common.h"

/* Both rounds together stretch a block 256-fold, so below this sum of squared levels every result
 * fits 16 bits. An encoder's blocks have about 14,000 with rot4, and 10,000 with rot2. */
enum { SQUARES_LIMIT = (1 << 15) / SIZE * ((1 << 15) / SIZE) };

/* Below this, no value overflows or is NaN. */
#define SCALE_LIMIT 0x1p112F

/* A block stands for these times the scale. */
typedef struct {
    vi16 x[VECTORS];
    float scale;
} integers;

VEC_INLINE vi16 levels_of(gsq_block_type type, const uint8_t *codes, int v)
{
    static const int8_t two[GSQ_LANES] = {GSQ_ROT2_LEVELS}, four[GSQ_LANES] = {GSQ_ROT4_LEVELS};
    if (type == GSQ_BLOCK_ROT05 && v >= VECTORS / 2)
        return vi16_splat(0);
    int bits = (int)gsq_rot_code_bits(type), place = v * bits % 16;
    vi16 word = type == GSQ_BLOCK_ROT05 ? vi16_from_u8(v8_load(codes))
                                        : vi16_load(codes + (size_t)(v * bits / 16) * sizeof word);
    if (bits == 1)
        return vi16_or(vi16_sar(vi16_shl(word, 15 - place), 15), vi16_splat(1));
    /* Looked up in the high byte, from which the sign can be extended. */
    word = place < 8 ? vi16_shl(word, 8 - place) : vi16_sar(word, place - 8);
    word = vi16_and(word, vi16_splat((int16_t)(((1 << bits) - 1) << 8)));
    return vi16_sar(vi16_lookup(bits == 2 ? two : four, word), 8);
}

/* Returns whether the transform's results will fit. */
VEC_INLINE bool load_levels(gsq_block_type type, const uint8_t *codes, vi16 *restrict x)
{
    vi16 squares = vi16_splat(0);
    FOR_EACH (v, VECTORS) {
        x[v] = levels_of(type, codes, v);
        squares = vi16_add(squares, vi16_mul(x[v], x[v]));
    }
    return type <= GSQ_BLOCK_ROT1 || vi16_sum(squares) < SQUARES_LIMIT;
}

static bool load_levels_as(gsq_block_type type, const uint8_t *codes, vi16 x[VECTORS])
{
    switch (type) {
    case GSQ_BLOCK_ROT05: return load_levels(GSQ_BLOCK_ROT05, codes, x);
    case GSQ_BLOCK_ROT1: return load_levels(GSQ_BLOCK_ROT1, codes, x);
    case GSQ_BLOCK_ROT2: return load_levels(GSQ_BLOCK_ROT2, codes, x);
    default: return load_levels(GSQ_BLOCK_ROT4, codes, x);
    }
}

VEC_INLINE void butterfly(vi16 *a, vi16 *b)
{
    vi16 sum = vi16_add(*a, *b);
    *b = vi16_sub(*a, *b);
    *a = sum;
}

/* One stage between vectors, and one between lanes, for which the two trade places. */
VEC_INLINE void two_stages(vi16 *x, int stride)
{
    butterfly(x, x + stride);
    if (stride == VECTORS / 2)
        vi16_zip_halves(x, x + stride);
    else
        vi16_zip(x, x + stride);
    butterfly(x, x + stride);
}

/* Six of a round's eight stages, on half of the vectors. */
VEC_INLINE void transform_half(vi16 x[VECTORS / 2])
{
    FOR_EACH (stage, 3)
        FOR_EACH (i, VECTORS / 4)
            two_stages(x + first_of_pair(i, 4 >> stage), 4 >> stage);
}

/* Setting the lowest bit keeps every lane from 0. */
VEC_INLINE vi16 flip(vi16 x, vi16 signs, int bit)
{
    vi16 one = vi16_splat(1);
    return vi16_sign(x, bit ? vi16_shl(vi16_or(signs, one), 15 - bit)
                            : vi16_or(vi16_shl(signs, 15), one));
}

static void rotate_back(vi16 *restrict x, uint32_t key)
{
    enum { HALF = VECTORS / 2 };
    vi32 words = sign_words(key);
    vi16 first = vi16_from_v16(vi32_to_u16(vi32_and(words, vi32_splat(UINT16_MAX))));
    vi16 second = vi16_from_v16(vi32_to_u16(vi32_shr(words, 16)));
    vi16 y[VECTORS];
    FOR_EACH (v, HALF) {
        y[v] = x[v];
        y[v + HALF] = x[v + HALF];
        two_stages(y + v, HALF);
    }
    FOR_EACH (half, 2) {
        transform_half(y + (ptrdiff_t)half * HALF);
        FOR_EACH (v, HALF)
            y[half * HALF + v] = flip(y[half * HALF + v], second, half * HALF + v);
        transform_half(y + (ptrdiff_t)half * HALF);
    }
    FOR_EACH (v, HALF) {
        two_stages(y + v, HALF);
        x[v] = flip(y[v], first, v);
        x[v + HALF] = flip(y[v + HALF], first, v + HALF);
    }
}

/* Returns false for the rare block that is left to the scalar kernel. */
static bool open_block(const gsq_block_format *format, size_t start, const uint8_t *bytes,
                       integers *block)
{
    uint32_t header;
    memcpy(&header, bytes, HEADER);
    block->scale = gsq_rot_scale(header);
    if (block->scale == 0) {
        memset(block->x, 0, sizeof block->x);
        return true;
    }
    if (!load_levels_as(format->type, bytes + HEADER, block->x))
        return false;
    rotate_back(block->x, gsq_rot_key(format, start, header % GSQ_ROT_PATTERNS));
    return fabsf(block->scale) < SCALE_LIMIT;
}

VEC_INLINE vf32 values_at(const integers *block, size_t i)
{
    return vf32_fma(vf32_from_i32(vi32_load_i16(&block->x[i / GSQ_LANES])),
                    vf32_splat(block->scale), vf32_splat(0));
}

/* Of the block at `start`; the other arguments are the block's own. */
static void decode_block(const gsq_block_format *format, size_t start, size_t n,
                         const uint8_t *bytes, const float *addend, float *output)
{
    integers block;
    if (!open_block(format, start, bytes, &block)) {
        gsq_block_format own = *format;
        own.offset += start;
        gsq_block_kernels_for(GSQ_SIMD_SCALAR)->decode(&own, n, bytes, addend, output);
    } else if (addend) {
        VEC_LOOP_UNROLLED(i, lanes, n, {
            vec_prefetch(addend, i + AHEAD);
            vf32 sum = vf32_add(vf32_load_n(addend + i, lanes), values_at(&block, i));
            vf32_store_n(output + i, vf32_canonical(sum), lanes);
        });
    } else {
        VEC_LOOP_UNROLLED(i, lanes, n, {
            vec_prefetch(output, i + AHEAD);
            vf32_store_n(output + i, values_at(&block, i), lanes);
        });
    }
}

/* An encoding may come straight from another core's cache. */
VEC_INLINE void prefetch_codes(const uint8_t *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += GSQ_CACHE_LINE)
        __builtin_prefetch((const void *)((uintptr_t)bytes + 4 * size + at));
}

void VEC_NAME(gsq_rot_decode)(const gsq_block_format *format, size_t n, const uint8_t *bytes,
                              const float *addend, float *output)
{
    size_t size = gsq_block_size(format, SIZE);
    for (size_t start = 0; start < n; start += SIZE, bytes += size) {
        prefetch_codes(bytes, size);
        decode_block(format, start, gsq_min(SIZE, n - start), bytes, addend ? addend + start : NULL,
                     output + start);
    }
}

void VEC_NAME(gsq_rot_decode_sum)(const gsq_block_format *format, size_t n, const uint8_t *first,
                                  const uint8_t *second, float *output)
{
    size_t size = gsq_block_size(format, SIZE);
    for (size_t start = 0; start < n; start += SIZE, first += size, second += size) {
        size_t count = gsq_min(SIZE, n - start);
        float *sums = output + start;
        integers a, b;
        prefetch_codes(first, size);
        prefetch_codes(second, size);
        if (count < SIZE || !open_block(format, start, first, &a) ||
            !open_block(format, start, second, &b)) {
            decode_block(format, start, count, first, NULL, sums);
            decode_block(format, start, count, second, sums, sums);
            continue;
        }
        UNROLLED
        for (size_t i = 0; i < SIZE; i += GSQ_LANES) {
            vec_prefetch(sums, i + AHEAD);
            vf32_store(sums + i, vf32_add(values_at(&a, i), values_at(&b, i)));
        }
    }
}
