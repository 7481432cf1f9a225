/* Extra operations for the rotated kernels, on AVX2 and AVX-512. vector/rotation_common.h documents
 * them. */
#ifndef GSQ_KERNELS_X86_ROTATION_VEC_H
#define GSQ_KERNELS_X86_ROTATION_VEC_H

#include "kernels/vec.h"

typedef int8_t reg_i8 __attribute__((vector_size(32)));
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

VEC_INLINE vi16 vi16_from_signed(vi32 a)
{
    return vi16_from_i32(a);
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

VEC_INLINE vi16 vi16_from_signed(vi32 a)
{
    return vi16_of(_mm256_packs_epi32((__m256i)a.reg[0], (__m256i)a.reg[1]));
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

VEC_INLINE vi16 vi16_abs(vi16 a)
{
    return vi16_of(_mm256_abs_epi16((__m256i)a.reg[0]));
}

VEC_INLINE vi16 vi16_max(vi16 a, vi16 b)
{
    return vi16_of(_mm256_max_epi16((__m256i)a.reg[0], (__m256i)b.reg[0]));
}

VEC_INLINE int vi16_largest(vi16 a)
{
    __m256i all = (__m256i)a.reg[0];
    __m128i half = _mm_max_epi16(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
    return (uint16_t)~_mm_cvtsi128_si32(_mm_minpos_epu16(~half));
}

VEC_INLINE vi16 vi16_average(vi16 a, vi16 b)
{
    return vi16_of(_mm256_avg_epu16((__m256i)a.reg[0], (__m256i)b.reg[0]));
}

VEC_INLINE vi16 vi16_high_product(vi16 a, vi16 b)
{
    return vi16_of(_mm256_mulhi_epi16((__m256i)a.reg[0], (__m256i)b.reg[0]));
}

typedef __m256i vi16_sums;

VEC_INLINE vi16_sums vi16_add_products(vi16_sums sums, vi16 a, vi16 b)
{
    sums = _mm256_add_epi32(sums, _mm256_madd_epi16((__m256i)a.reg[0], (__m256i)b.reg[0]));
    return (__m256i)vi16_pin(vi16_of(sums)).reg[0];
}

VEC_INLINE int32_t vi16_total(vi16_sums sums)
{
    __m128i four = _mm_add_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1));
    __m128i two = _mm_add_epi32(four, _mm_unpackhi_epi64(four, four));
    return _mm_cvtsi128_si32(_mm_add_epi32(two, _mm_srli_epi64(two, 32)));
}

VEC_INLINE vi16 vi16_min_bytes(vi16 a, vi16 b)
{
    return vi16_of(_mm256_min_epu8((__m256i)a.reg[0], (__m256i)b.reg[0]));
}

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
