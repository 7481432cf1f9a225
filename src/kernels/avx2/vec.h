/* 16 lanes in two AVX2 registers. Included by kernels/vec.h, which documents the operations. */
#ifndef GSQ_KERNELS_AVX2_VEC_H
#define GSQ_KERNELS_AVX2_VEC_H

#include <immintrin.h>

#define VEC_NAME(name) name##_avx2
#define VEC_REGS 2
#define VEC_EACH(statement) VEC_AT(0, statement) VEC_AT(1, statement)

#include "kernels/vec_types.h"

VEC_INLINE reg_f32 reg_splat(float x)
{
    return _mm256_set1_ps(x);
}

VEC_INLINE reg_f32 reg_fma(reg_f32 a, reg_f32 b, reg_f32 c)
{
    return _mm256_fmadd_ps(a, b, c);
}

VEC_INLINE reg_f32 reg_min(reg_f32 a, reg_f32 b)
{
    return _mm256_min_ps(a, b);
}

VEC_INLINE reg_f32 reg_max(reg_f32 a, reg_f32 b)
{
    return _mm256_max_ps(a, b);
}

VEC_INLINE reg_f32 reg_sqrt(reg_f32 a)
{
    return _mm256_sqrt_ps(a);
}

VEC_INLINE reg_i32 reg_round(reg_f32 a)
{
    return (reg_i32)_mm256_cvtps_epi32(a);
}

VEC_INLINE reg_i32 reg_min_i32(reg_i32 a, reg_i32 b)
{
    return (reg_i32)_mm256_min_epi32((__m256i)a, (__m256i)b);
}

VEC_INLINE reg_i32 reg_max_i32(reg_i32 a, reg_i32 b)
{
    return (reg_i32)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

VEC_INLINE reg_f32 reg_select(reg_mask mask, reg_f32 a, reg_f32 b)
{
    return _mm256_blendv_ps(b, a, (reg_f32)mask);
}

VEC_INLINE reg_f32 reg_down(reg_f32 a, int by)
{
    if (by == 4)
        return _mm256_permute2f128_ps(a, a, 1);
    return by == 2 ? _mm256_shuffle_ps(a, a, 0xee) : _mm256_movehdup_ps(a);
}

VEC_INLINE reg_f64 reg_widen_low(reg_f32 a)
{
    return _mm256_cvtps_pd(_mm256_castps256_ps128(a));
}

VEC_INLINE reg_f64 reg_widen_high(reg_f32 a)
{
    return _mm256_cvtps_pd(_mm256_extractf128_ps(a, 1));
}

VEC_INLINE reg_f32 reg_narrow(reg_f64 low, reg_f64 high)
{
    return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
}

VEC_INLINE unsigned vmask_bits(vmask mask)
{
    return (unsigned)(_mm256_movemask_ps((reg_f32)mask.reg[0]) |
                      _mm256_movemask_ps((reg_f32)mask.reg[1]) << 8);
}

VEC_INLINE vmask vmask_from_bits(unsigned bits)
{
    const reg_i32 low = {1, 2, 4, 8, 16, 32, 64, 128}, high = low << 8;
    return (vmask){{(low & (int32_t)bits) == low, (high & (int32_t)bits) == high}};
}

VEC_INLINE vi32 vi32_from_i8(v8 a)
{
    return (vi32){{(reg_i32)_mm256_cvtepi8_epi32((__m128i)a),
                   (reg_i32)_mm256_cvtepi8_epi32(_mm_unpackhi_epi64((__m128i)a, (__m128i)a))}};
}

VEC_INLINE vi32 vi32_from_u8(v8 a)
{
    return (vi32){{(reg_i32)_mm256_cvtepu8_epi32((__m128i)a),
                   (reg_i32)_mm256_cvtepu8_epi32(_mm_unpackhi_epi64((__m128i)a, (__m128i)a))}};
}

VEC_INLINE vi32 vi32_from_u16(v16 a)
{
    vi32 out;
    VEC_EACH(out.reg[r] = (reg_i32)_mm256_cvtepu16_epi32((__m128i)a.half[r]));
    return out;
}

/* Packing works within each 128-bit half, which leaves groups of four lanes in order 0 2 1 3. */
VEC_INLINE v8 vi32_to_i8(vi32 a)
{
    __m256i words = _mm256_packs_epi32((__m256i)a.reg[0], (__m256i)a.reg[1]);
    __m128i bytes =
        _mm_packs_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    return (v8)_mm_shuffle_epi32(bytes, 0xd8);
}

VEC_INLINE v8 vi32_to_u8(vi32 a)
{
    __m256i words = _mm256_packs_epi32((__m256i)a.reg[0], (__m256i)a.reg[1]);
    __m128i bytes =
        _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    return (v8)_mm_shuffle_epi32(bytes, 0xd8);
}

VEC_INLINE v16 vi32_to_u16(vi32 a)
{
    __m256i words = _mm256_packus_epi32((__m256i)a.reg[0], (__m256i)a.reg[1]);
    words = _mm256_permute4x64_epi64(words, 0xd8);
    return (v16){
        {(v16_half)_mm256_castsi256_si128(words), (v16_half)_mm256_extracti128_si256(words, 1)}};
}

VEC_INLINE vf32 vf32_from_f16(v16 a)
{
    vf32 out;
    VEC_EACH(out.reg[r] = _mm256_cvtph_ps((__m128i)a.half[r]));
    return out;
}

VEC_INLINE v16 vf32_to_f16(vf32 a)
{
    v16 out;
    VEC_EACH(out.half[r] = (v16_half)_mm256_cvtps_ph(a.reg[r], _MM_FROUND_TO_NEAREST_INT));
    return out;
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
