/* A family of kernels is a table type gsq_FAMILY_kernels, filled once for each instruction set.
 *
 *   scalar/FAMILY.c:  const gsq_array_kernels gsq_array_kernels_scalar = {...};
 *                     GSQ_KERNEL_DISPATCH(array)
 *   vector/FAMILY.c:  const gsq_array_kernels VEC_NAME(gsq_array_kernels) = {...};
 */
#ifndef GSQ_KERNELS_DISPATCH_H
#define GSQ_KERNELS_DISPATCH_H

#include "sys/cpu.h"

#ifdef GSQ_HAVE_AVX2
#define GSQ_IF_AVX2(code) code
#else
#define GSQ_IF_AVX2(code)
#endif

#ifdef GSQ_HAVE_AVX512
#define GSQ_IF_AVX512(code) code
#else
#define GSQ_IF_AVX512(code)
#endif

#ifdef GSQ_HAVE_NEON
#define GSQ_IF_NEON(code) code
#else
#define GSQ_IF_NEON(code)
#endif

/* Defines gsq_FAMILY_kernels_for(). A set that is not built in gets the scalar table; whether the
 * CPU can run one that is, the caller learns from gsq_simd_available(). */
#define GSQ_KERNEL_DISPATCH(family)                                                                \
    extern const gsq_##family##_kernels gsq_##family##_kernels_avx2,                               \
        gsq_##family##_kernels_avx512, gsq_##family##_kernels_neon;                                \
    const gsq_##family##_kernels *gsq_##family##_kernels_for(gsq_simd simd)                        \
    {                                                                                              \
        switch (simd) {                                                                            \
            GSQ_IF_AVX2(case GSQ_SIMD_AVX2 : return &gsq_##family##_kernels_avx2;)                 \
            GSQ_IF_AVX512(case GSQ_SIMD_AVX512 : return &gsq_##family##_kernels_avx512;)           \
            GSQ_IF_NEON(case GSQ_SIMD_NEON : return &gsq_##family##_kernels_neon;)                 \
        default: return &gsq_##family##_kernels_scalar;                                            \
        }                                                                                          \
    }

#endif
