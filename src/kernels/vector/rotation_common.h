/* What the vector encoder and decoder of rotated blocks share. Both transform in 16 bits. Each
 * round transposes the square, so that every stage is between vectors.
 *
 * Each instruction set supplies:
 *   vi16, reg_i16, reg_u16, reg_i8, reg_u8, VI16_EACH, vi16_load  16 lanes of 16 bits
 *   vi16_pin(a)                       a, computed as written; gcc would regroup sums into more
 *   vi16_abs(a), vi16_max(a, b), vi16_largest(a)  the last two for lanes that are not negative
 *   vi16_average(a, b)                unsigned, rounded up
 *   vi16_high_product(a, b)           a * b >> 16, signed
 *   vi16_sums, vi16_add_products(sums, a, b), vi16_total(sums)  a signed dot product in 32 bits
 *   vi16_min_bytes(a, b)              unsigned
 *   vi16_sum_bytes(a, b)              of all bytes of both, unsigned
 *   vi16_widen_butterfly(a, s, d)     each lane's low byte plus and minus its high one, signed
 *   vi16_load_twice(from)             8 lanes, into both halves
 *   vi16_sign(a, signs)               -a where `signs` is negative; no lane of that may be 0
 *   vi16_lookup(table, index)         of each byte, which must be below 16
 *   vi16_zip(a, b)                    in each half, interleaves the first four lanes into a and the
 *                                     last four into b
 *   vi16_zip_halves(a, b)             the low halves into a and the high ones into b
 *
 * A vi16 that goes to or from 32 bits has its lanes in the order that is cheapest for the set:
 *   vi16_lane_at(place)               which lane lies at a place
 *   vi16_reorder(a)                   from the natural order to that one, or back
 *   vi16_from_i32(a)                  the values must fit, unsigned
 *   vi16_from_signed(a)               the values must fit, signed
 *   vi16_times(a, scale)              (a - VI16_BIAS) * scale, rounded once and never -0, for a
 * scale of 14 significant bits below 2^104
 */
#ifndef GSQ_KERNELS_VECTOR_ROTATION_COMMON_H
#define GSQ_KERNELS_VECTOR_ROTATION_COMMON_H

#include "kernels/rotation.h"
#include "kernels/vector/block_common.h"

enum {
    SIZE = GSQ_ROT_BLOCK,
    VECTORS = SIZE / GSQ_LANES,
    HALF = VECTORS / 2,
    HEADER = sizeof(uint32_t)
};

/* A loop that vanishes, so that the arrays it indexes can live in registers. */
#define FOR_EACH(i, n) _Pragma("GCC unroll 16") for (int i = 0; i < (n); i++)

/* The first of the i-th pair of elements that lie `stride` apart. */
VEC_INLINE int first_of_pair(int i, int stride)
{
    return i / stride * 2 * stride + i % stride;
}

/* The rows of a table: row(0) row(1) ... row(255). */
#define FOUR_BYTES(row, first) row(first) row((first) + 1) row((first) + 2) row((first) + 3)
#define SIXTEEN_BYTES(row, first)                                                                  \
    FOUR_BYTES(row, first)                                                                         \
    FOUR_BYTES(row, (first) + 4) FOUR_BYTES(row, (first) + 8) FOUR_BYTES(row, (first) + 12)
#define EIGHTH(row, first) SIXTEEN_BYTES(row, first) SIXTEEN_BYTES(row, (first) + 16)
#define QUARTER(row, first) EIGHTH(row, first) EIGHTH(row, (first) + 32)
#define EVERY_BYTE(row) QUARTER(row, 0) QUARTER(row, 64) QUARTER(row, 128) QUARTER(row, 192)

#ifdef __aarch64__
#include "kernels/neon/rotation_vec.h"
#else
#include "kernels/x86/rotation_vec.h"
#endif

/* Arithmetic wraps. */
#define VI16_MAP(name, parameters, value)                                                          \
    VEC_INLINE vi16 name parameters                                                                \
    {                                                                                              \
        vi16 out;                                                                                  \
        VI16_EACH(out.reg[r] = (reg_u16)(value))                                                   \
        return out;                                                                                \
    }

VI16_MAP(vi16_splat, (int16_t x), (reg_i16){0} + x)
VI16_MAP(vi16_add, (vi16 a, vi16 b), a.reg[r] + b.reg[r])
VI16_MAP(vi16_sub, (vi16 a, vi16 b), a.reg[r] - b.reg[r])
VI16_MAP(vi16_add_bytes, (vi16 a, vi16 b), (reg_u8)a.reg[r] + (reg_u8)b.reg[r])
VI16_MAP(vi16_sub_bytes, (vi16 a, vi16 b), (reg_u8)a.reg[r] - (reg_u8)b.reg[r])
VI16_MAP(vi16_and, (vi16 a, vi16 b), a.reg[r] & b.reg[r])
VI16_MAP(vi16_or, (vi16 a, vi16 b), a.reg[r] | b.reg[r])
VI16_MAP(vi16_xor, (vi16 a, vi16 b), a.reg[r] ^ b.reg[r])
VI16_MAP(vi16_less, (vi16 a, vi16 b), (reg_i16)a.reg[r] < (reg_i16)b.reg[r])
VI16_MAP(vi16_negative_bytes, (vi16 a), (reg_i8)a.reg[r] < 0)
VI16_MAP(vi16_shr, (vi16 a, int bits), a.reg[r] >> bits)
VI16_MAP(vi16_shl, (vi16 a, int bits), a.reg[r] << bits)
VI16_MAP(vi16_sar, (vi16 a, int bits), (reg_i16)a.reg[r] >> bits)

/* ---- The transform ---- */

VEC_INLINE void butterfly(vi16 *a, vi16 *b)
{
    vi16 sum = vi16_add(*a, *b);
    *b = vi16_pin(vi16_sub(*a, *b));
    *a = vi16_pin(sum);
}

/* The longest stride: its stage between vectors, and then the one between lanes. */
VEC_INLINE void transform_longest(vi16 *a, vi16 *b)
{
    butterfly(a, b);
    vi16_zip_halves(a, b);
    butterfly(a, b);
}

/* All strides but the longest, on half of the vectors. The stage between vectors is taken for each
 * stride in the mask `pending`. To transpose, it then trades places with one between lanes, and
 * that is taken as well. */
VEC_INLINE void transform_half(vi16 x[HALF], int pending, bool transposes)
{
    FOR_EACH (s, 3)
        FOR_EACH (i, HALF / 2) {
            int stride = 4 >> s;
            vi16 *a = x + first_of_pair(i, stride), *b = a + stride;
            if (pending & stride)
                butterfly(a, b);
            if (transposes) {
                vi16_zip(a, b);
                butterfly(a, b);
            }
        }
}

/* Setting the lowest bit keeps every lane from 0. */
VEC_INLINE vi16 flip(vi16 x, vi16 signs, int bit)
{
    vi16 one = vi16_splat(1);
    return vi16_sign(x, bit ? vi16_shl(vi16_or(signs, one), 15 - bit)
                            : vi16_or(vi16_shl(signs, 15), one));
}

/* Of both rounds, for flip(). The second's are for the transposed square. */
typedef struct {
    vi16 first, second;
} sign_bits;

/* flip_signs() in scalar/rotation.c says which bit is whose. */
VEC_INLINE sign_bits signs_for(uint32_t key)
{
    vi32 h = scramble_high(key), high = vi32_shr(h, 16);
    vi32 low = vi32_and(vi32_xor(h, high), vi32_splat(UINT16_MAX));
    return (sign_bits){vi16_pin(vi16_from_i32(low)), vi16_pin(vi16_reorder(vi16_from_i32(high)))};
}

#endif
