/* Extra operations for the rotated kernels. vector/rotation_common.h documents them. */
#ifndef GSQ_KERNELS_NEON_ROTATION_VEC_H
#define GSQ_KERNELS_NEON_ROTATION_VEC_H

#include "kernels/vec.h"

typedef int8x16_t reg_i8;
typedef uint8x16_t reg_u8;
typedef int16x8_t reg_i16;
typedef uint16x8_t reg_u16;

typedef struct {
    reg_u16 reg[2];
} vi16;

#define VI16_EACH(statement) VEC_AT(0, statement) VEC_AT(1, statement)

VEC_INLINE vi16 vi16_from_v16(v16 a)
{
    return (vi16){{a.half[0], a.half[1]}};
}

VEC_INLINE vi16 vi16_load(const void *from)
{
    return vi16_from_v16(v16_load(from));
}

VEC_INLINE vi16 vi16_load_twice(const void *from)
{
    return (vi16){{vld1q_u16(from), vld1q_u16(from)}};
}

VEC_INLINE vi16 vi16_pin(vi16 a)
{
    VI16_EACH(__asm__("" : "+w"(a.reg[r])));
    return a;
}

enum { VI16_BIAS = 0 };

VEC_INLINE int vi16_lane_at(int place)
{
    return place;
}

VEC_INLINE vi16 vi16_reorder(vi16 a)
{
    return a;
}

VEC_INLINE vi16 vi16_from_i32(vi32 a)
{
    return vi16_from_v16(vi32_to_u16(a));
}

VEC_INLINE vi16 vi16_from_signed(vi32 a)
{
    vi16 out;
    VI16_EACH(out.reg[r] = vuzp1q_u16((reg_u16)a.reg[2 * r], (reg_u16)a.reg[2 * r + 1]));
    return out;
}

VEC_INLINE vf32 vi16_times(vi16 a, float scale)
{
    vi32 wide = widen_words((reg_i16)a.reg[0], (reg_i16)a.reg[1]);
    return vf32_fma(vf32_from_i32(wide), vf32_splat(scale), vf32_splat(0));
}

VEC_INLINE vi16 vi16_abs(vi16 a)
{
    VI16_EACH(a.reg[r] = (reg_u16)vabsq_s16((reg_i16)a.reg[r]));
    return a;
}

VEC_INLINE vi16 vi16_max(vi16 a, vi16 b)
{
    VI16_EACH(a.reg[r] = vmaxq_u16(a.reg[r], b.reg[r]));
    return a;
}

VEC_INLINE int vi16_largest(vi16 a)
{
    return vmaxvq_u16(vmaxq_u16(a.reg[0], a.reg[1]));
}

VEC_INLINE vi16 vi16_average(vi16 a, vi16 b)
{
    VI16_EACH(a.reg[r] = vrhaddq_u16(a.reg[r], b.reg[r]));
    return a;
}

VEC_INLINE vi16 vi16_high_product(vi16 a, vi16 b)
{
    VI16_EACH(a.reg[r] = (reg_u16)(vqdmulhq_s16((reg_i16)a.reg[r], (reg_i16)b.reg[r]) >> 1));
    return a;
}

typedef int32x4_t vi16_sums;

VEC_INLINE vi16_sums vi16_add_products(vi16_sums sums, vi16 a, vi16 b)
{
    for (int r = 0; r < 2; r++) {
        reg_i16 x = (reg_i16)a.reg[r], y = (reg_i16)b.reg[r];
        sums = vmlal_high_s16(vmlal_s16(sums, vget_low_s16(x), vget_low_s16(y)), x, y);
    }
    return sums;
}

VEC_INLINE int32_t vi16_total(vi16_sums sums)
{
    return vaddvq_s32(sums);
}

VEC_INLINE vi16 vi16_min_bytes(vi16 a, vi16 b)
{
    VI16_EACH(a.reg[r] = (reg_u16)vminq_u8((reg_u8)a.reg[r], (reg_u8)b.reg[r]));
    return a;
}

VEC_INLINE int vi16_sum_bytes(vi16 a, vi16 b)
{
    int sum = 0;
    VI16_EACH(sum += vaddlvq_u8((reg_u8)a.reg[r]) + vaddlvq_u8((reg_u8)b.reg[r]));
    return sum;
}

VEC_INLINE void vi16_widen_butterfly(vi16 a, vi16 *sum, vi16 *difference)
{
    VI16_EACH(sum->reg[r] = (reg_u16)vpaddlq_s8((int8x16_t)a.reg[r]));
    VI16_EACH(difference->reg[r] = sum->reg[r] - 2 * (reg_u16)((reg_i16)a.reg[r] >> 8));
}

VEC_INLINE vi16 vi16_sign(vi16 a, vi16 signs)
{
    VI16_EACH(a.reg[r] = vbslq_u16(vcltzq_s16((reg_i16)signs.reg[r]), -a.reg[r], a.reg[r]));
    return a;
}

VEC_INLINE vi16 vi16_lookup(const int8_t table[GSQ_LANES], vi16 index)
{
    VI16_EACH(index.reg[r] = (reg_u16)vqtbl1q_s8(vld1q_s8(table), (uint8x16_t)index.reg[r]));
    return index;
}

VEC_INLINE void vi16_zip(vi16 *a, vi16 *b)
{
    vi16 first = *a;
    VI16_EACH(a->reg[r] = vzip1q_u16(first.reg[r], b->reg[r]));
    VI16_EACH(b->reg[r] = vzip2q_u16(first.reg[r], b->reg[r]));
}

VEC_INLINE void vi16_zip_halves(vi16 *a, vi16 *b)
{
    reg_u16 high = a->reg[1];
    a->reg[1] = b->reg[0];
    b->reg[0] = high;
}

#endif
