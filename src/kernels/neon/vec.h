/* 16 lanes in four NEON registers. Included by kernels/vec.h, which documents the operations. */
#ifndef GSQ_KERNELS_NEON_VEC_H
#define GSQ_KERNELS_NEON_VEC_H

#include <arm_neon.h>

#define VEC_NAME(name) name##_neon
#define VEC_REGS 4
#define VEC_EACH(statement)                                                                        \
    VEC_AT(0, statement) VEC_AT(1, statement) VEC_AT(2, statement) VEC_AT(3, statement)

#include "kernels/vec_types.h"

VEC_INLINE reg_f32 reg_splat(float x)
{
    return vdupq_n_f32(x);
}

VEC_INLINE reg_f32 reg_fma(reg_f32 a, reg_f32 b, reg_f32 c)
{
    return vfmaq_f32(c, a, b);
}

VEC_INLINE reg_f32 reg_select(reg_mask mask, reg_f32 a, reg_f32 b)
{
    return vbslq_f32((uint32x4_t)mask, a, b);
}

/* NEON's own minimum and maximum treat NaN and signed zeros differently from x86's. */
VEC_INLINE reg_f32 reg_min(reg_f32 a, reg_f32 b)
{
    return reg_select(a < b, a, b);
}

VEC_INLINE reg_f32 reg_max(reg_f32 a, reg_f32 b)
{
    return reg_select(a > b, a, b);
}

VEC_INLINE reg_f32 reg_sqrt(reg_f32 a)
{
    return vsqrtq_f32(a);
}

VEC_INLINE reg_i32 reg_round(reg_f32 a)
{
    return vcvtnq_s32_f32(a);
}

VEC_INLINE reg_i32 reg_min_i32(reg_i32 a, reg_i32 b)
{
    return vminq_s32(a, b);
}

VEC_INLINE reg_i32 reg_max_i32(reg_i32 a, reg_i32 b)
{
    return vmaxq_s32(a, b);
}

VEC_INLINE reg_f32 reg_down(reg_f32 a, int by)
{
    return by == 2 ? vextq_f32(a, a, 2) : vextq_f32(a, a, 1);
}

VEC_INLINE reg_f64 reg_widen_low(reg_f32 a)
{
    return vcvt_f64_f32(vget_low_f32(a));
}

VEC_INLINE reg_f64 reg_widen_high(reg_f32 a)
{
    return vcvt_high_f64_f32(a);
}

VEC_INLINE reg_f32 reg_narrow(reg_f64 low, reg_f64 high)
{
    return vcvt_high_f32_f64(vcvt_f32_f64(low), high);
}

VEC_INLINE reg_i32 bit_of_each_lane(int reg)
{
    return (reg_i32){1, 2, 4, 8} << 4 * reg;
}

VEC_INLINE unsigned vmask_bits(vmask mask)
{
    reg_i32 bits = {0};
    VEC_EACH(bits |= mask.reg[r] & bit_of_each_lane(r));
    return (unsigned)vaddvq_s32(bits);
}

VEC_INLINE vmask vmask_from_bits(unsigned bits)
{
    vmask out;
    VEC_EACH(out.reg[r] = (bit_of_each_lane(r) & (int32_t)bits) != 0);
    return out;
}

VEC_INLINE vi32 widen_words(int16x8_t low, int16x8_t high)
{
    return (vi32){{vmovl_s16(vget_low_s16(low)), vmovl_high_s16(low), vmovl_s16(vget_low_s16(high)),
                   vmovl_high_s16(high)}};
}

VEC_INLINE vi32 vi32_from_i8(v8 a)
{
    return widen_words(vmovl_s8(vget_low_s8((int8x16_t)a)), vmovl_high_s8((int8x16_t)a));
}

VEC_INLINE vi32 vi32_from_u8(v8 a)
{
    return widen_words((int16x8_t)vmovl_u8(vget_low_u8(a)), (int16x8_t)vmovl_high_u8(a));
}

VEC_INLINE uint16x4_t quarter_of(v16 a, int reg)
{
    return reg % 2 ? vget_high_u16(a.half[reg / 2]) : vget_low_u16(a.half[reg / 2]);
}

VEC_INLINE vi32 vi32_from_u16(v16 a)
{
    vi32 out;
    VEC_EACH(out.reg[r] = (reg_i32)vmovl_u16(quarter_of(a, r)));
    return out;
}

VEC_INLINE int16x8_t saturate_to_words(reg_i32 a, reg_i32 b)
{
    return vqmovn_high_s32(vqmovn_s32(a), b);
}

VEC_INLINE v8 vi32_to_i8(vi32 a)
{
    return (v8)vqmovn_high_s16(vqmovn_s16(saturate_to_words(a.reg[0], a.reg[1])),
                               saturate_to_words(a.reg[2], a.reg[3]));
}

VEC_INLINE v8 vi32_to_u8(vi32 a)
{
    return vqmovun_high_s16(vqmovun_s16(saturate_to_words(a.reg[0], a.reg[1])),
                            saturate_to_words(a.reg[2], a.reg[3]));
}

VEC_INLINE v16 vi32_to_u16(vi32 a)
{
    return (v16){{vuzp1q_u16((uint16x8_t)a.reg[0], (uint16x8_t)a.reg[1]),
                  vuzp1q_u16((uint16x8_t)a.reg[2], (uint16x8_t)a.reg[3])}};
}

VEC_INLINE vf32 vf32_from_f16(v16 a)
{
    vf32 out;
    VEC_EACH(out.reg[r] = vcvt_f32_f16((float16x4_t)quarter_of(a, r)));
    return out;
}

VEC_INLINE v16 vf32_to_f16(vf32 a)
{
    return (v16){{(v16_half)vcvt_high_f16_f32(vcvt_f16_f32(a.reg[0]), a.reg[1]),
                  (v16_half)vcvt_high_f16_f32(vcvt_f16_f32(a.reg[2]), a.reg[3])}};
}

VEC_INLINE uint64_t v8_pack_words(v16_half a)
{
    return vget_lane_u64((uint64x1_t)vmovn_u16(a), 0);
}

VEC_INLINE v16_half v8_unpack_words(uint64_t bytes)
{
    return vmovl_u8(vcreate_u8(bytes));
}

#endif
