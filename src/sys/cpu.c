#include "sys/cpu.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <fenv.h>
#endif

bool gsq_simd_available(gsq_simd simd)
{
    switch (simd) {
    case GSQ_SIMD_SCALAR: return true;
#ifdef GSQ_HAVE_AVX2
    /* The compiler's check includes the system's support for the registers. F16C predates AVX2 in
     * every x86 line, and asking CPUID for it would trap to the hypervisor on each call. */
    case GSQ_SIMD_AVX2: return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#endif
#ifdef GSQ_HAVE_AVX512
    case GSQ_SIMD_AVX512:
        return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#endif
#ifdef GSQ_HAVE_NEON
    case GSQ_SIMD_NEON: return true; /* part of AArch64 */
#endif
    default: return false;
    }
}

gsq_simd gsq_simd_best(void)
{
    int simd = GSQ_SIMD_COUNT - 1;
    while (!gsq_simd_available((gsq_simd)simd))
        simd--;
    return (gsq_simd)simd;
}

const char *gsq_simd_name(gsq_simd simd)
{
    static const char *const names[GSQ_SIMD_COUNT] = {"scalar", "avx2", "avx512", "neon"};
    return (unsigned)simd < GSQ_SIMD_COUNT ? names[simd] : "unknown";
}

/* Writing the control register stalls the pipeline, so it is written only when it must change. */
#if defined(__x86_64__)

enum { MXCSR_FLAGS = 0x3f, MXCSR_DEFAULT = 0x1f80 };

uint64_t gsq_fp_enter(void)
{
    unsigned saved = _mm_getcsr();
    if ((saved & ~(unsigned)MXCSR_FLAGS) != MXCSR_DEFAULT)
        _mm_setcsr(MXCSR_DEFAULT);
    return saved;
}

void gsq_fp_leave(uint64_t saved)
{
    if ((saved & ~(uint64_t)MXCSR_FLAGS) != MXCSR_DEFAULT)
        _mm_setcsr((unsigned)saved);
}

#elif defined(__aarch64__)

static void set_fpcr(uint64_t value)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(value) : "memory");
}

uint64_t gsq_fp_enter(void)
{
    uint64_t saved;
    __asm__ volatile("mrs %0, fpcr" : "=r"(saved));
    if (saved)
        set_fpcr(0);
    return saved;
}

void gsq_fp_leave(uint64_t saved)
{
    if (saved)
        set_fpcr(saved);
}

#else /* Standard C reaches the rounding mode only. */

uint64_t gsq_fp_enter(void)
{
    int saved = fegetround();
    fesetround(FE_TONEAREST);
    return (uint64_t)saved;
}

void gsq_fp_leave(uint64_t saved)
{
    fesetround((int)saved);
}

#endif
