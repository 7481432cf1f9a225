/* Runs the comparison cases for one instruction set, where Check is not to be had. */
#include "kernels/harness.h"

#include <stdio.h>

#ifdef __aarch64__
#define TESTED_SIMD GSQ_SIMD_NEON
#else
#define TESTED_SIMD GSQ_SIMD_AVX512
#endif

int main(void)
{
    int count = 0, failures = 0;
    for (const kernel_case *test = kernel_cases; test; test = test->next, count++) {
        const char *fault = kernel_compare(test, TESTED_SIMD);
        if (fault) {
            puts(fault);
            failures++;
        }
    }
    printf("%s: %d cases, %d failed\n", gsq_simd_name(TESTED_SIMD), count, failures);
    return failures != 0 || count == 0;
}
