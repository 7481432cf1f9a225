/* What the vector encoder and decoder of rotated blocks share.
 *
 * Each instruction set supplies:
 *   reg_swap(a, by)                   lane i takes lane i ^ by
 *   reg_lookup(table, entries, index) of 4 or 8 entries, repeated to fill the table
 *   reg_by_sign(signs, a, b)          a where `signs` is negative, else b
 *   vf32_flip(a, bits)                negates the lanes whose bit is set
 *   vi16, reg_i16, reg_u16, reg_u8, VI16_EACH, vi16_load  16 lanes of 16 bits
 *   vi16_pin(a)                       a, computed as written; gcc would regroup sums into more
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
VI16_MAP(vi16_shl, (vi16 a, int bits), a.reg[r] << bits)
VI16_MAP(vi16_sar, (vi16 a, int bits), (reg_i16)a.reg[r] >> bits)

/* The words of signs: flip_signs() in scalar/rotation.c says which bit is whose. */
VEC_INLINE vi32 sign_words(uint32_t key)
{
    vi32 h = scramble_high(key);
    return vi32_xor(h, vi32_shr(h, 16));
}

#endif
