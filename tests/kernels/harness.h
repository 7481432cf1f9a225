/* Compares each instruction set with scalar, byte for byte. Free of Check, so that it
 * cross-compiles.
 *
 * A case calls the kernels of run->simd on buffers that it gets from the harness. The harness runs
 * it for many lengths, alignments and kinds of data, and compares all of those buffers afterwards:
 *
 *     KERNEL_CASE(array_add)
 *     {
 *         float *a = kernel_floats(run, run->n), *b = kernel_floats(run, run->n);
 *         gsq_array_kernels_for(run->simd)->add(run->n, a, b, a);
 *     }
 */
#ifndef GSQ_TESTS_KERNELS_HARNESS_H
#define GSQ_TESTS_KERNELS_HARNESS_H

#include "sys/cpu.h"

typedef struct {
    gsq_simd simd;
    size_t n;    /* 0 to a few thousand */
    bool finite; /* whether kernel_floats() leaves out Inf and NaN in this run */
} kernel_run;

/* Buffers are aligned for their elements only, guarded at both ends, and freed by the harness. */
float *kernel_floats(kernel_run *run, size_t count); /* this run's kind of data */
void *kernel_noise(kernel_run *run, size_t count, size_t element_size); /* random bits */
/* Scratch is left out of the comparison. */
void *kernel_scratch(kernel_run *run, size_t count, size_t element_size);

/* A number below `limit`, the same for every instruction set. */
uint64_t kernel_choose(kernel_run *run, uint64_t limit);

/* Adds a value to the comparison. Not for structs with padding. */
#define KERNEL_RECORD(run, type, value) (*(type *)kernel_noise(run, 1, sizeof(type)) = (value))

typedef struct kernel_case {
    const char *name;
    void (*body)(kernel_run *run);
    struct kernel_case *next;
} kernel_case;

extern kernel_case *kernel_cases;

/* Defines a case, which joins the list when the program starts. */
#define KERNEL_CASE(name)                                                                          \
    static void case_##name(kernel_run *run);                                                      \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        static kernel_case entry = {#name, case_##name, NULL};                                     \
        entry.next = kernel_cases;                                                                 \
        kernel_cases = &entry;                                                                     \
    }                                                                                              \
    static void case_##name(kernel_run *run)

/* NULL if `simd` agrees with scalar, or else where they first differ. */
const char *kernel_compare(const kernel_case *test, gsq_simd simd);

#endif
