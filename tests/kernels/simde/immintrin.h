/* Stands in for the compiler's header, so that the AVX-512 kernels run on an AVX2 CPU. SIMDe
 * emulates most intrinsics; the ones that version 0.7 lacks are built here from AVX2 halves. */
#ifndef GSQ_TESTS_SIMDE_IMMINTRIN_H
#define GSQ_TESTS_SIMDE_IMMINTRIN_H
#pragma GCC system_header

#include_next <immintrin.h>

#define SIMDE_X86_AVX512F_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512DQ_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/blend.h>
#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/cmp.h>
#include <simde/x86/avx512/cmpeq.h>
#include <simde/x86/avx512/cmpgt.h>
#include <simde/x86/avx512/cvts.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/insert.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/mov.h>
#include <simde/x86/avx512/permutexvar.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/shuffle.h>
#include <simde/x86/avx512/sqrt.h>

typedef uint32_t shim_u32 __attribute__((vector_size(64)));
typedef uint16_t shim_u16 __attribute__((vector_size(32)));
typedef uint8_t shim_u8 __attribute__((vector_size(16)));

#define HALF(type, a, index)                                                                       \
    ((union {                                                                                      \
        __typeof__(a) whole;                                                                       \
        type half[2];                                                                              \
    }){a})                                                                                         \
        .half[index]
#define JOIN(type, low, high)                                                                      \
    ((union {                                                                                      \
        __typeof__(low) half[2];                                                                   \
        type whole;                                                                                \
    }){{low, high}})                                                                               \
        .whole
#define BY_HALVES(type, op, half_type, a)                                                          \
    JOIN(type, op(HALF(half_type, a, 0)), op(HALF(half_type, a, 1)))

#define _mm512_cvtepi32_epi16(a) ((__m256i) __builtin_convertvector((shim_u32)(a), shim_u16))
#define _mm512_cvtepi8_epi32(a)                                                                    \
    JOIN(__m512i, _mm256_cvtepi8_epi32(a), _mm256_cvtepi8_epi32(_mm_srli_si128(a, 8)))
#define _mm512_cvtepu8_epi32(a)                                                                    \
    JOIN(__m512i, _mm256_cvtepu8_epi32(a), _mm256_cvtepu8_epi32(_mm_srli_si128(a, 8)))
#define _mm512_cvtepi16_epi32(a) BY_HALVES(__m512i, _mm256_cvtepi16_epi32, __m128i, a)
#define _mm512_cvtepu16_epi32(a) BY_HALVES(__m512i, _mm256_cvtepu16_epi32, __m128i, a)
#define _mm512_cvtpd_ps(a) BY_HALVES(__m256, _mm256_cvtpd_ps, __m256d, a)
#define _mm512_cvtph_ps(a) BY_HALVES(__m512, _mm256_cvtph_ps, __m128i, a)
#define _mm512_cvtps_epi32(a) BY_HALVES(__m512i, _mm256_cvtps_epi32, __m256, a)
#define _mm512_cvtps_pd(a) BY_HALVES(__m512d, _mm256_cvtps_pd, __m128, a)
#define _mm512_cvtusepi32_epi8(a)                                                                  \
    ((__m128i) __builtin_convertvector(                                                            \
        (shim_u32)simde_mm512_min_epu32(a, simde_mm512_set1_epi32(255)), shim_u8))
#undef _mm512_shuffle_f32x4
#define _mm512_shuffle_f32x4 simde_mm512_shuffle_f32x4
#undef _mm512_extractf32x8_ps
#define _mm512_extractf32x8_ps(a, index) HALF(__m256, a, index)
#undef _mm512_maskz_cvtps_ph
#define _mm512_maskz_cvtps_ph(all_lanes, a, mode)                                                  \
    JOIN(__m256i, _mm256_cvtps_ph(HALF(__m256, a, 0), mode),                                       \
         _mm256_cvtps_ph(HALF(__m256, a, 1), mode))

#endif
