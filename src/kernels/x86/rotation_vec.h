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

VEC_INLINE vf32 vf32_flip(vf32 a, const uint8_t bits[2])
{
    return vf32_select(vmask_from_bits(bits[0] | (unsigned)bits[1] << 8), vf32_neg(a), a);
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

#define SIGN_IF(byte, bit) ((uint32_t)(byte) >> (bit) << 31)
#define SIGNS_OF(byte)                                                                             \
    {SIGN_IF(byte, 0), SIGN_IF(byte, 1), SIGN_IF(byte, 2), SIGN_IF(byte, 3),                       \
     SIGN_IF(byte, 4), SIGN_IF(byte, 5), SIGN_IF(byte, 6), SIGN_IF(byte, 7)},

/* With a table this takes one vector operation a register, and without it three. */
VEC_INLINE vf32 vf32_flip(vf32 a, const uint8_t bits[2])
{
    static const reg_u32 signs[] = {EVERY_BYTE(SIGNS_OF)};
    VEC_EACH(a.reg[r] = (reg_f32)((reg_u32)a.reg[r] ^ signs[bits[r]]));
    return a;
}
#endif

typedef uint8_t reg_u8 __attribute__((vector_size(32)));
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

VEC_INLINE vi16 vi16_pin(vi16 a)
{
    __asm__("" : "+v"(a.reg[0]));
    return a;
}

#ifdef GSQ_VEC_AVX512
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
    return vi16_of(_mm512_cvtepi32_epi16((__m512i)a.reg[0]));
}

VEC_INLINE vf32 vi16_times(vi16 a, float scale)
{
    vi32 wide = {{(reg_i32)_mm512_cvtepi16_epi32((__m256i)a.reg[0])}};
    return vf32_fma(vf32_from_i32(wide), vf32_splat(scale), vf32_splat(0));
}
#else
enum { VI16_BIAS = 1 << 15 };

/* Unpacking works within each 128-bit half, so it wants groups of four in order 0 2 1 3. */
VEC_INLINE int vi16_lane_at(int place)
{
    return (place & 3) | (place & 4) << 1 | (place & 8) >> 1;
}

VEC_INLINE vi16 vi16_reorder(vi16 a)
{
    return vi16_of(_mm256_permute4x64_epi64((__m256i)a.reg[0], 0xd8));
}

VEC_INLINE vi16 vi16_from_i32(vi32 a)
{
    return vi16_of(_mm256_packus_epi32((__m256i)a.reg[0], (__m256i)a.reg[1]));
}

/* Under the high half of 2^23, an integer is a float with no conversion. The sum of 2^23 and the
 * bias has 9 significant bits, so its product with the scale is exact, and only the fma rounds. */
VEC_INLINE vf32 vi16_times(vi16 a, float scale)
{
    __m256i high = _mm256_set1_epi16(0x4b00);
    vf32 raised = {{(reg_f32)_mm256_unpacklo_epi16((__m256i)a.reg[0], high),
                    (reg_f32)_mm256_unpackhi_epi16((__m256i)a.reg[0], high)}};
    return vf32_fma(raised, vf32_splat(scale), vf32_splat(-(0x1p23F + VI16_BIAS) * scale));
}
#endif

VEC_INLINE int vi16_sum_bytes(vi16 a, vi16 b)
{
    __m256i zero = _mm256_setzero_si256();
    __m256i four = _mm256_add_epi64(_mm256_sad_epu8((__m256i)a.reg[0], zero),
                                    _mm256_sad_epu8((__m256i)b.reg[0], zero));
    __m128i two = _mm_add_epi64(_mm256_castsi256_si128(four), _mm256_extracti128_si256(four, 1));
    return _mm_cvtsi128_si32(_mm_add_epi64(two, _mm_unpackhi_epi64(two, two)));
}

VEC_INLINE void vi16_widen_butterfly(vi16 a, vi16 *sum, vi16 *difference)
{
    __m256i bytes = (__m256i)a.reg[0], ones = _mm256_set1_epi8(1);
    __m256i high_negated = _mm256_sign_epi8(bytes, _mm256_set1_epi16((int16_t)0xff01));
    *sum = vi16_of(_mm256_maddubs_epi16(ones, bytes));
    *difference = vi16_of(_mm256_maddubs_epi16(ones, high_negated));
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
