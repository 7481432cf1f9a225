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

/* ---- Levels ---- */

/* Of rot2 and rot4. Returns whether the transform's results will fit. */
VEC_INLINE bool load_levels(gsq_block_type type, const uint8_t *codes, vi16 *restrict x)
{
    static const int8_t two[GSQ_LANES] = {GSQ_ROT2_LEVELS}, four[GSQ_LANES] = {GSQ_ROT4_LEVELS};
    int bits = (int)gsq_rot_code_bits(type);
    vi16 squares = vi16_splat(0);
    FOR_EACH (v, VECTORS) {
        int place = v * bits % 16;
        vi16 word = vi16_load(codes + (size_t)(v * bits / 16) * sizeof word);
        /* Looked up in the high byte, from which the sign can be extended. */
        word = place < 8 ? vi16_shl(word, 8 - place) : vi16_sar(word, place - 8);
        word = vi16_and(word, vi16_splat((int16_t)(((1 << bits) - 1) << 8)));
        x[v] = vi16_sar(vi16_lookup(bits == 2 ? two : four, word), 8);
        squares = vi16_add(squares, vi16_mul(x[v], x[v]));
    }
    return vi16_sum(squares) < SQUARES_LIMIT;
}

/* The transform of a byte's eight signs: how far it agrees with each row of the matrix. */
#define AGREEMENT(byte, row) (8 - 2 * __builtin_popcount((byte) ^ (row)))
#define TRANSFORMED(byte)                                                                          \
    {AGREEMENT(byte, 0x00), AGREEMENT(byte, 0xaa), AGREEMENT(byte, 0xcc), AGREEMENT(byte, 0x66),   \
     AGREEMENT(byte, 0xf0), AGREEMENT(byte, 0x5a), AGREEMENT(byte, 0x3c), AGREEMENT(byte, 0x96)},
#define FOUR_BYTES(first)                                                                          \
    TRANSFORMED(first) TRANSFORMED((first) + 1) TRANSFORMED((first) + 2) TRANSFORMED((first) + 3)
#define SIXTEEN_BYTES(first)                                                                       \
    FOUR_BYTES(first) FOUR_BYTES((first) + 4) FOUR_BYTES((first) + 8) FOUR_BYTES((first) + 12)
#define QUARTER(first)                                                                             \
    SIXTEEN_BYTES(first)                                                                           \
    SIXTEEN_BYTES((first) + 16) SIXTEEN_BYTES((first) + 32) SIXTEEN_BYTES((first) + 48)
static const _Alignas(GSQ_CACHE_LINE) int16_t transformed[256][8] = {QUARTER(0) QUARTER(64)
                                                                         QUARTER(128) QUARTER(192)};

/* Of rot05 and rot1: one lane's levels, after the stages between vectors and the transposition. */
VEC_INLINE vi16 transformed_lane(gsq_block_type type, const uint8_t *codes, size_t lane)
{
    static const int16_t signs[] = {1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1, -1};
    if (type == GSQ_BLOCK_ROT05)
        return vi16_load_twice(transformed[codes[lane]]);
    return vi16_add(vi16_load_twice(transformed[codes[2 * lane]]),
                    vi16_sign(vi16_load_twice(transformed[codes[2 * lane + 1]]), vi16_load(signs)));
}

/* ---- The transform ---- */

VEC_INLINE void butterfly(vi16 *a, vi16 *b)
{
    vi16 sum = vi16_add(*a, *b);
    *b = vi16_sub(*a, *b);
    *a = sum;
}

/* One stage between vectors. If it transposes, it trades places with one between lanes, and takes
 * that as well. */
VEC_INLINE void stage(vi16 *x, int stride, bool transposes)
{
    butterfly(x, x + stride);
    if (!transposes)
        return;
    if (stride == HALF)
        vi16_zip_halves(x, x + stride);
    else
        vi16_zip(x, x + stride);
    butterfly(x, x + stride);
}

/* All strides but the longest, on half of the vectors. */
VEC_INLINE void transform_half(vi16 x[HALF], bool transposes)
{
    FOR_EACH (s, 3)
        FOR_EACH (i, HALF / 2)
            stage(x + first_of_pair(i, 4 >> s), 4 >> s, transposes);
}

/* Setting the lowest bit keeps every lane from 0. */
VEC_INLINE vi16 flip(vi16 x, vi16 signs, int bit)
{
    vi16 one = vi16_splat(1);
    return vi16_sign(x, bit ? vi16_shl(vi16_or(signs, one), 15 - bit)
                            : vi16_or(vi16_shl(signs, 15), one));
}

/* rot2 and rot4 have their levels in x already. */
VEC_INLINE void rotate_back(gsq_block_type type, const uint8_t *codes, uint32_t key,
                            vi16 *restrict x)
{
    bool loaded = type > GSQ_BLOCK_ROT1;
    vi32 words = sign_words(key);
    vi16 first = vi16_from_v16(vi32_to_u16(vi32_and(words, vi32_splat(UINT16_MAX))));
    vi16 second = vi16_from_v16(vi32_to_u16(vi32_shr(words, 16)));
    vi16 y[VECTORS];
    FOR_EACH (v, HALF) {
        y[v] = loaded ? x[v] : transformed_lane(type, codes, (size_t)v);
        y[v + HALF] = loaded ? x[v + HALF] : transformed_lane(type, codes, (size_t)v + HALF);
        stage(y + v, HALF, loaded);
    }
    FOR_EACH (half, 2) {
        transform_half(y + (ptrdiff_t)half * HALF, loaded);
        FOR_EACH (v, HALF)
            y[half * HALF + v] = flip(y[half * HALF + v], second, half * HALF + v);
        transform_half(y + (ptrdiff_t)half * HALF, true);
    }
    FOR_EACH (v, HALF) {
        stage(y + v, HALF, true);
        x[v] = flip(y[v], first, v);
        x[v + HALF] = flip(y[v + HALF], first, v + HALF);
    }
}

/* ---- Blocks ---- */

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
    uint32_t key = gsq_rot_key(format, start, header % GSQ_ROT_PATTERNS);
    const uint8_t *codes = bytes + HEADER;
    if (format->type == GSQ_BLOCK_ROT05)
        rotate_back(GSQ_BLOCK_ROT05, codes, key, block->x);
    else if (format->type == GSQ_BLOCK_ROT1)
        rotate_back(GSQ_BLOCK_ROT1, codes, key, block->x);
    else if (format->type == GSQ_BLOCK_ROT2 ? load_levels(GSQ_BLOCK_ROT2, codes, block->x)
                                            : load_levels(GSQ_BLOCK_ROT4, codes, block->x))
        rotate_back(GSQ_BLOCK_ROT4, codes, key, block->x);
    else
        return false;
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
