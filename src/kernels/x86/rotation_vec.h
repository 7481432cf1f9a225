/* Extra operations for the rotated kernels, on AVX2 and AVX-512. vector/rotation_common.h documents
 * them. */
#ifndef GSQ_KERNELS_X86_ROTATION_VEC_H
#define GSQ_KERNELS_X86_ROTATION_VEC_H

#include "kernels/vec.h"

#ifdef GSQ_VEC_AVX512
VEC_INLINE reg_f32 reg_swap(reg_f32 a, int by)
{
    switch (by) {
    case 8: return _mm512_shuffle_f32x4(a, a, 0x4e);
    case 4: return _mm512_shuffle_f32x4(a, a, 0xb1);
    case 2: return _mm512_shuffle_ps(a, a, 0x4e);
    default: return _mm512_shuffle_ps(a, a, 0xb1);
    }
}

VEC_INLINE reg_f32 reg_lookup(const float table[GSQ_LANES], int entries, reg_i32 index)
{
    (void)entries;
    return _mm512_permutexvar_ps((__m512i)index, vf32_load(table).reg[0]);
}

VEC_INLINE reg_f32 reg_by_sign(reg_i32 signs, reg_f32 negative, reg_f32 otherwise)
{
    return reg_select(reg_less_i32(signs, (reg_i32){0}), negative, otherwise);
}
#else
VEC_INLINE reg_f32 reg_swap(reg_f32 a, int by)
{
    if (by == 4)
        return _mm256_permute2f128_ps(a, a, 1);
    return by == 2 ? _mm256_shuffle_ps(a, a, 0x4e) : _mm256_shuffle_ps(a, a, 0xb1);
}

VEC_INLINE reg_f32 reg_lookup(const float table[GSQ_LANES], int entries, reg_i32 index)
{
    return entries == 4 ? _mm256_permutevar_ps(_mm256_loadu_ps(table), (__m256i)index)
                        : _mm256_permutevar8x32_ps(_mm256_loadu_ps(table), (__m256i)index);
}

VEC_INLINE reg_f32 reg_by_sign(reg_i32 signs, reg_f32 negative, reg_f32 otherwise)
{
    return _mm256_blendv_ps(otherwise, negative, (reg_f32)signs);
}
#endif

typedef int16_t reg_i16 __attribute__((vector_size(32)));
typedef uint16_t reg_u16 __attribute__((vector_size(32)));

typedef struct {
    reg_u16 reg[1];
} vi16;

#define VI16_EACH(statement) VEC_AT(0, statement)

VEC_INLINE vi16 vi16_of(__m256i a)
{
    return (vi16){{(reg_u16)a}};
}

VEC_INLINE vi16 vi16_load(const void *from)
{
    return vi16_of(_mm256_loadu_si256(from));
}

VEC_INLINE vi16 vi16_load_twice(const void *from)
{
    return vi16_of(_mm256_broadcastsi128_si256(_mm_loadu_si128(from)));
}

VEC_INLINE vi16 vi16_from_v16(v16 a)
{
    return vi16_of(_mm256_set_m128i((__m128i)a.half[1], (__m128i)a.half[0]));
}

VEC_INLINE vi32 vi32_load_i16(const vi16 *from)
{
#ifdef GSQ_VEC_AVX512
    return (vi32){{(reg_i32)_mm512_cvtepi16_epi32((__m256i)from->reg[0])}};
#else
    const __m128i *halves = (const void *)from;
    return (vi32){
        {(reg_i32)_mm256_cvtepi16_epi32(halves[0]), (reg_i32)_mm256_cvtepi16_epi32(halves[1])}};
#endif
}

VEC_INLINE int32_t vi16_sum(vi16 a)
{
    __m256i pairs = _mm256_madd_epi16((__m256i)a.reg[0], _mm256_set1_epi16(1));
    __m128i sums = _mm_add_epi32(_mm256_castsi256_si128(pairs), _mm256_extracti128_si256(pairs, 1));
    sums = _mm_add_epi32(sums, _mm_unpackhi_epi64(sums, sums));
    return _mm_cvtsi128_si32(sums) + _mm_extract_epi32(sums, 1);
}

VEC_INLINE vi16 vi16_sign(vi16 a, vi16 signs)
{
    return vi16_of(_mm256_sign_epi16((__m256i)a.reg[0], (__m256i)signs.reg[0]));
}

VEC_INLINE vi16 vi16_lookup(const int8_t table[GSQ_LANES], vi16 index)
{
    __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));
    return vi16_of(_mm256_shuffle_epi8(entries, (__m256i)index.reg[0]));
}

VEC_INLINE void vi16_zip(vi16 *a, vi16 *b)
{
    __m256i first = (__m256i)a->reg[0], second = (__m256i)b->reg[0];
    *a = vi16_of(_mm256_unpacklo_epi16(first, second));
    *b = vi16_of(_mm256_unpackhi_epi16(first, second));
}

VEC_INLINE void vi16_zip_halves(vi16 *a, vi16 *b)
{
    __m256i first = (__m256i)a->reg[0], second = (__m256i)b->reg[0];
    *a = vi16_of(_mm256_inserti128_si256(first, _mm256_castsi256_si128(second), 1));
    *b = vi16_of(_mm256_permute2x128_si256(first, second, 0x31));
}

#endif
