/* 16 lanes in one AVX-512 register. Included by kernels/vec.h, which documents the operations. */
#ifndef GSQ_KERNELS_AVX512_VEC_H
#define GSQ_KERNELS_AVX512_VEC_H

#include <immintrin.h>

#define VEC_NAME(name) name##_avx512
#define VEC_REGS 1
#define VEC_EACH(statement) VEC_AT(0, statement)

#define VEC_MASK_REGISTERS

#include "kernels/vec_types.h"

VEC_INLINE reg_f32 reg_splat(float x)
{
    return _mm512_set1_ps(x);
}

VEC_INLINE reg_f32 reg_fma(reg_f32 a, reg_f32 b, reg_f32 c)
{
    return _mm512_fmadd_ps(a, b, c);
}

VEC_INLINE reg_f32 reg_min(reg_f32 a, reg_f32 b)
{
    return _mm512_min_ps(a, b);
}

VEC_INLINE reg_f32 reg_max(reg_f32 a, reg_f32 b)
{
    return _mm512_max_ps(a, b);
}

VEC_INLINE reg_f32 reg_sqrt(reg_f32 a)
{
    return _mm512_sqrt_ps(a);
}

VEC_INLINE reg_i32 reg_round(reg_f32 a)
{
    return (reg_i32)_mm512_cvtps_epi32(a);
}

VEC_INLINE reg_i32 reg_min_i32(reg_i32 a, reg_i32 b)
{
    return (reg_i32)_mm512_min_epi32((__m512i)a, (__m512i)b);
}

VEC_INLINE reg_i32 reg_max_i32(reg_i32 a, reg_i32 b)
{
    return (reg_i32)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

VEC_INLINE reg_mask reg_less(reg_f32 a, reg_f32 b)
{
    return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
}

VEC_INLINE reg_mask reg_less_equal(reg_f32 a, reg_f32 b)
{
    return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ);
}

VEC_INLINE reg_mask reg_equal(reg_f32 a, reg_f32 b)
{
    return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ);
}

VEC_INLINE reg_mask reg_less_i32(reg_i32 a, reg_i32 b)
{
    return _mm512_cmpgt_epi32_mask((__m512i)b, (__m512i)a);
}

VEC_INLINE reg_mask reg_equal_i32(reg_i32 a, reg_i32 b)
{
    return _mm512_cmpeq_epi32_mask((__m512i)a, (__m512i)b);
}

VEC_INLINE reg_f32 reg_select(reg_mask mask, reg_f32 a, reg_f32 b)
{
    return _mm512_mask_blend_ps(mask, b, a);
}

VEC_INLINE reg_f32 reg_keep(reg_mask mask, reg_f32 a)
{
    return _mm512_maskz_mov_ps(mask, a);
}

VEC_INLINE reg_f32 reg_down(reg_f32 a, int by)
{
    switch (by) {
    case 8: return _mm512_shuffle_f32x4(a, a, 0xee);
    case 4: return _mm512_shuffle_f32x4(a, a, 0x55);
    case 2: return _mm512_shuffle_ps(a, a, 0xee);
    default: return _mm512_shuffle_ps(a, a, 0x55);
    }
}

VEC_INLINE reg_f64 reg_widen_low(reg_f32 a)
{
    return _mm512_cvtps_pd(_mm512_castps512_ps256(a));
}

VEC_INLINE reg_f64 reg_widen_high(reg_f32 a)
{
    return _mm512_cvtps_pd(_mm512_extractf32x8_ps(a, 1));
}

VEC_INLINE reg_f32 reg_narrow(reg_f64 low, reg_f64 high)
{
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high),
                              1);
}

VEC_INLINE unsigned vmask_bits(vmask mask)
{
    return mask.reg[0];
}

VEC_INLINE vmask vmask_from_bits(unsigned bits)
{
    return (vmask){{(reg_mask)bits}};
}

VEC_INLINE __m256i join_halves(v16 a)
{
    return _mm256_set_m128i((__m128i)a.half[1], (__m128i)a.half[0]);
}

VEC_INLINE v16 split_halves(__m256i a)
{
    return (v16){{(v16_half)_mm256_castsi256_si128(a), (v16_half)_mm256_extracti128_si256(a, 1)}};
}

VEC_INLINE vi32 vi32_from_i8(v8 a)
{
    return (vi32){{(reg_i32)_mm512_cvtepi8_epi32((__m128i)a)}};
}

VEC_INLINE vi32 vi32_from_u8(v8 a)
{
    return (vi32){{(reg_i32)_mm512_cvtepu8_epi32((__m128i)a)}};
}

VEC_INLINE vi32 vi32_from_u16(v16 a)
{
    return (vi32){{(reg_i32)_mm512_cvtepu16_epi32(join_halves(a))}};
}

VEC_INLINE v8 vi32_to_i8(vi32 a)
{
    return (v8)_mm512_cvtsepi32_epi8((__m512i)a.reg[0]);
}

VEC_INLINE v8 vi32_to_u8(vi32 a)
{
    return (v8)_mm512_cvtusepi32_epi8((__m512i)reg_max_i32(a.reg[0], (reg_i32){0}));
}

VEC_INLINE v16 vi32_to_u16(vi32 a)
{
    return split_halves(_mm512_cvtepi32_epi16((__m512i)a.reg[0]));
}

VEC_INLINE vf32 vf32_from_f16(v16 a)
{
    return (vf32){{_mm512_cvtph_ps(join_halves(a))}};
}

VEC_INLINE v16 vf32_to_f16(vf32 a)
{
    return split_halves(_mm512_maskz_cvtps_ph(0xffff, a.reg[0], _MM_FROUND_TO_NEAREST_INT));
}

VEC_INLINE uint64_t v8_pack_words(v16_half a)
{
    return (uint64_t)_mm_cvtsi128_si64(_mm_packus_epi16((__m128i)a, (__m128i)a));
}

VEC_INLINE v16_half v8_unpack_words(uint64_t bytes)
{
    return (v16_half)_mm_cvtepu8_epi16(_mm_cvtsi64_si128((int64_t)bytes));
}

#endif
