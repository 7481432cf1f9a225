/* What the vector encoder and decoder of rotated blocks share.
 *
 * Each instruction set supplies:
 *   reg_swap(a, by)                   lane i takes lane i ^ by
 *   reg_lookup(table, entries, index) of 4 or 8 entries, repeated to fill the table
 *   reg_by_sign(signs, a, b)          a where `signs` is negative, else b
 *   vi16, reg_i16, reg_u16, VI16_EACH  16 lanes of 16 bits
 *   vi16_load, vi16_from_v16, vi32_load_i16, vi16_sum
 *   vi16_load_twice(from)             8 lanes, into both halves
 *   vi16_sign(a, signs)               -a where `signs` is negative; no lane of that may be 0
 *   vi16_lookup(table, index)         of each byte, which must be below 16
 *   vi16_zip(a, b)                    in each half, interleaves the first four lanes into a and the
 *                                     last four into b
 *   vi16_zip_halves(a, b)             the low halves into a and the high ones into b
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
VI16_MAP(vi16_mul, (vi16 a, vi16 b), a.reg[r] * b.reg[r])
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
