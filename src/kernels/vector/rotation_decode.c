/* Decoding rotated blocks. The first stages of the transform run in 8 bits, or are looked up. */
#include "base/memory.h"
#include "kernels/vector/rotation_common.h"

/* Both rounds together stretch a block 256-fold, so below this sum of squared levels every result
 * fits 16 bits. An encoder's blocks have about 14,000 with rot4, and 10,000 with rot2. */
enum { SQUARES_LIMIT = (1 << 15) / SIZE * ((1 << 15) / SIZE) };

/* Below this, no value overflows or is NaN, and vi16_times() is exact. */
#define SCALE_LIMIT 0x1p104F

/* A block stands for these, less VI16_BIAS, times the scale. */
typedef struct {
    vi16 x[VECTORS];
    float scale;
} integers;

/* ---- Levels ---- */

/* rot2 and rot4 start in 8 bits, where a lane's two bytes belong to vectors this far apart. */
VEC_INLINE int byte_stride(gsq_block_type type)
{
    return type == GSQ_BLOCK_ROT2 ? 4 : 2;
}

/* What each nibble of codes stands for. One of rot2 has two, so a lookup takes their stage too. */
#define LEVEL2(code) (((code)&1 ? GSQ_ROT2_LARGE : GSQ_ROT2_SMALL) * ((code)&2 ? -1 : 1))
#define SUM2(nibble) LEVEL2((nibble) % 4) + LEVEL2((nibble) / 4),
#define DIFFERENCE2(nibble) LEVEL2((nibble) % 4) - LEVEL2((nibble) / 4),
#define LARGE2(nibble) ((nibble)&1) + ((nibble) >> 2 & 1),

/* Of rot2 and rot4, in bytes. Returns whether the transform's results will fit. */
VEC_INLINE bool load_levels(gsq_block_type type, const uint8_t *codes, vi16 x[HALF])
{
    static const int8_t sums[] = {SIXTEEN_BYTES(SUM2, 0)},
                        differences[] = {SIXTEEN_BYTES(DIFFERENCE2, 0)},
                        large[] = {SIXTEEN_BYTES(LARGE2, 0)}, four[] = {GSQ_ROT4_LEVELS};
    /* An eighth of each square, which leaves a remainder of at most 1. */
    static const int8_t eighths[] = {0, 1, 3, 6, 10, 18, 32, 50, 0, 1, 3, 6, 10, 18, 32, 50};
    bool two = type == GSQ_BLOCK_ROT2;
    vi16 counts[2] = {vi16_splat(0), vi16_splat(0)};
    int vectors = two ? HALF / 2 : HALF;
    FOR_EACH (i, vectors) {
        vi16 word = vi16_reorder(vi16_load(codes + (size_t)i / 2 * sizeof word));
        vi16 nibbles = vi16_and(vi16_sar(word, i % 2 * 4), vi16_splat(0x0f0f));
        counts[i / 4] = vi16_add(counts[i / 4], vi16_lookup(two ? large : eighths, nibbles));
        if (two) {
            x[2 * i] = vi16_lookup(sums, nibbles);
            x[2 * i + 1] = vi16_lookup(differences, nibbles);
        } else {
            x[i] = vi16_lookup(four, nibbles);
        }
    }
    int count = vi16_sum_bytes(counts[0], counts[1]);
    int squares = two ? GSQ_ROT2_LARGE * GSQ_ROT2_LARGE * count +
                            GSQ_ROT2_SMALL * GSQ_ROT2_SMALL * (SIZE - count)
                      : 8 * count + SIZE;
    return squares < SQUARES_LIMIT;
}

/* The transform of a byte's eight signs: how far it agrees with each row of the matrix. */
#define AGREEMENT(byte, row) (8 - 2 * __builtin_popcount((byte) ^ (row)))
#define TRANSFORMED(byte)                                                                          \
    {AGREEMENT(byte, 0x00), AGREEMENT(byte, 0xaa), AGREEMENT(byte, 0xcc), AGREEMENT(byte, 0x66),   \
     AGREEMENT(byte, 0xf0), AGREEMENT(byte, 0x5a), AGREEMENT(byte, 0x3c), AGREEMENT(byte, 0x96)},
static const _Alignas(GSQ_CACHE_LINE) int16_t transformed[256][8] = {EVERY_BYTE(TRANSFORMED)};

/* Of rot05 and rot1: one lane's levels, after the stages between vectors and the transposition. */
VEC_INLINE vi16 transformed_lane(gsq_block_type type, const uint8_t *codes, int place)
{
    static const int16_t signs[] = {1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1, -1};
    size_t lane = (size_t)vi16_lane_at(place);
    if (type == GSQ_BLOCK_ROT05)
        return vi16_load_twice(transformed[codes[lane]]);
    return vi16_add(vi16_load_twice(transformed[codes[2 * lane]]),
                    vi16_sign(vi16_load_twice(transformed[codes[2 * lane + 1]]), vi16_load(signs)));
}

/* ---- The transform ---- */

VEC_INLINE void butterfly_of_bytes(vi16 *a, vi16 *b)
{
    vi16 sum = vi16_add_bytes(*a, *b);
    *b = vi16_pin(vi16_sub_bytes(*a, *b));
    *a = vi16_pin(sum);
}

/* The first round's longest stride, after which the halves of y are independent. rot2 and rot4 fill
 * four vectors of each with bytes, which hold sums of up to eight levels of rot2 or four of rot4.
 */
VEC_INLINE bool begin_first_round(gsq_block_type type, const uint8_t *codes, vi16 y[VECTORS])
{
    if (type <= GSQ_BLOCK_ROT1) {
        FOR_EACH (v, HALF) {
            y[v] = transformed_lane(type, codes, v);
            y[v + HALF] = transformed_lane(type, codes, v + HALF);
            butterfly(y + v, y + v + HALF);
        }
        return true;
    }
    bool fits = load_levels(type, codes, y);
    FOR_EACH (i, HALF / 2) {
        butterfly_of_bytes(y + i, y + i + HALF / 2);
        vi16_zip_halves(y + i, y + i + HALF / 2);
        butterfly_of_bytes(y + i, y + i + HALF / 2);
        y[i + HALF] = y[i + HALF / 2];
    }
    return fits;
}

VEC_INLINE void end_first_round(gsq_block_type type, vi16 y[HALF])
{
    if (type <= GSQ_BLOCK_ROT1) {
        transform_half(y, 4 | 2 | 1, false);
        return;
    }
    int stride = byte_stride(type);
    FOR_EACH (k, HALF / 2) {
        int i = HALF / 2 - 1 - k, first = first_of_pair(i, stride);
        vi16_widen_butterfly(y[i], y + first, y + first + stride);
    }
    transform_half(y, type == GSQ_BLOCK_ROT2 ? 2 : 4 | 1, true);
}

/* Returns whether the results fit. */
VEC_INLINE bool rotate_back(gsq_block_type type, const uint8_t *codes, uint32_t key,
                            vi16 *restrict x)
{
    /* The transform spreads the first element over all. */
    static const uint16_t bias[GSQ_LANES] = {VI16_BIAS};
    sign_bits signs = signs_for(key);
    vi16 y[VECTORS];
    bool fits = begin_first_round(type, codes, y);
    FOR_EACH (half, 2) {
        vi16 *own = y + (ptrdiff_t)half * HALF;
        end_first_round(type, own);
        FOR_EACH (v, HALF)
            own[v] = flip(own[v], signs.second, vi16_lane_at(half * HALF + v));
        if (half == 0)
            own[0] = vi16_add(own[0], vi16_load(bias));
        transform_half(own, 4 | 2 | 1, true);
    }
    FOR_EACH (v, HALF) {
        transform_longest(y + v, y + v + HALF);
        x[v] = flip(y[v], signs.first, v);
        x[v + HALF] = flip(y[v + HALF], signs.first, v + HALF);
    }
    return fits;
}

/* Functions of their own: in one, gcc computes what they share first, and spills all of it. */
#define DEFINE_ROTATE_BACK(name, type)                                                             \
    static bool name(const uint8_t *codes, uint32_t key, vi16 *restrict x)                         \
    {                                                                                              \
        return rotate_back(type, codes, key, x);                                                   \
    }
DEFINE_ROTATE_BACK(rot05_back, GSQ_BLOCK_ROT05)
DEFINE_ROTATE_BACK(rot1_back, GSQ_BLOCK_ROT1)
DEFINE_ROTATE_BACK(rot2_back, GSQ_BLOCK_ROT2)
DEFINE_ROTATE_BACK(rot4_back, GSQ_BLOCK_ROT4)

static bool (*const rotations_back[])(const uint8_t *, uint32_t, vi16 *) = {rot05_back, rot1_back,
                                                                            rot2_back, rot4_back};

/* ---- Blocks ---- */

/* Returns false for the rare block that is left to the scalar kernel. */
VEC_INLINE bool open_block(const gsq_block_format *format, size_t start, const uint8_t *bytes,
                           integers *block)
{
    uint32_t header;
    memcpy(&header, bytes, HEADER);
    block->scale = gsq_rot_scale(header);
    if (block->scale == 0) {
        memset(block->x, 0, sizeof block->x);
        return true;
    }
    if (!(fabsf(block->scale) < SCALE_LIMIT))
        return false;
    return rotations_back[format->type - GSQ_BLOCK_ROT05](
        bytes + HEADER, gsq_rot_key(format, start, header % GSQ_ROT_PATTERNS), block->x);
}

VEC_INLINE vf32 values_at(const integers *block, size_t i)
{
    return vi16_times(block->x[i / GSQ_LANES], block->scale);
}

/* Of the block at `start`; the other arguments are the block's own. */
__attribute__((nonnull(6))) static void decode_block(const gsq_block_format *format, size_t start,
                                                     size_t n, const uint8_t *bytes,
                                                     const float *addend, float *output)
{
    integers block;
    if (!open_block(format, start, bytes, &block)) {
        gsq_block_format own = *format;
        own.offset += start;
        own.row_slots = 0;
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
        FOR_EACH (v, VECTORS) {
            size_t i = (size_t)v * GSQ_LANES;
            vec_prefetch(sums + AHEAD, i);
            vf32_store(sums + i, vf32_add(values_at(&a, i), values_at(&b, i)));
        }
    }
}
