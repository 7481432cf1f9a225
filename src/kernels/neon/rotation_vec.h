/* Extra operations for the rotated kernels. vector/rotation_common.h documents them. */
#ifndef GSQ_KERNELS_NEON_ROTATION_VEC_H
#define GSQ_KERNELS_NEON_ROTATION_VEC_H

#include "kernels/vec.h"

VEC_INLINE reg_f32 reg_swap(reg_f32 a, int by)
{
    return by == 2 ? vextq_f32(a, a, 2) : vrev64q_f32(a);
}

VEC_INLINE reg_f32 reg_lookup(const float table[GSQ_LANES], int entries, reg_i32 index)
{
    uint8x16_t bytes = (uint8x16_t)(index * 0x04040404 + 0x03020100);
    uint8x16x2_t both = {{(uint8x16_t)vld1q_f32(table), (uint8x16_t)vld1q_f32(table + 4)}};
    return (reg_f32)(entries == 4 ? vqtbl1q_u8(both.val[0], bytes) : vqtbl2q_u8(both, bytes));
}

VEC_INLINE reg_f32 reg_by_sign(reg_i32 signs, reg_f32 negative, reg_f32 otherwise)
{
    return reg_select(signs < 0, negative, otherwise);
}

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

VEC_INLINE vi32 vi32_load_i16(const vi16 *from)
{
    return widen_words((reg_i16)from->reg[0], (reg_i16)from->reg[1]);
}

VEC_INLINE int32_t vi16_sum(vi16 a)
{
    return vaddlvq_s16((reg_i16)a.reg[0]) + vaddlvq_s16((reg_i16)a.reg[1]);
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
