/* Which instruction sets can run here, and the floating-point mode that kernels assume. */
#ifndef GSQ_SYS_CPU_H
#define GSQ_SYS_CPU_H

#include <gradsqueeze/codec.h>

#include <stdbool.h>

enum { GSQ_SIMD_COUNT = GSQ_SIMD_NEON + 1 };

bool gsq_simd_available(gsq_simd simd); /* built in, and supported by this CPU and system */
gsq_simd gsq_simd_best(void);
const char *gsq_simd_name(gsq_simd simd);

/* Sets round-to-nearest, denormals kept and traps off on this thread; returns what to restore. */
uint64_t gsq_fp_enter(void);
void gsq_fp_leave(uint64_t saved);

#endif
