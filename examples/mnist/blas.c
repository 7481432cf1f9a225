#include "blas.h"

#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

/* NULL with any other BLAS. */
__attribute__((weak)) void openblas_set_num_threads(int threads);
__attribute__((weak)) char *openblas_get_corename(void);

/* On a CPU newer than itself, OpenBLAS falls back to the SSE kernels of the oldest it knows. */
static const char *better_core(void)
{
#ifdef __x86_64__
    if (!openblas_get_corename || strcasecmp(openblas_get_corename(), "Prescott") != 0)
        return NULL;
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
        return "SkylakeX";
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return "Haswell";
#endif
    return NULL;
}

void blas_prepare(char **argv)
{
    const char *core = getenv("OPENBLAS_CORETYPE") ? NULL : better_core();
    /* OpenBLAS reads the variable when it is loaded. If exec fails, we are merely slower. */
    if (core && setenv("OPENBLAS_CORETYPE", core, 1) == 0)
        execv("/proc/self/exe", argv);
    if (openblas_set_num_threads)
        openblas_set_num_threads(1);
}
