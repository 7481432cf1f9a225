/* For the cases that compare a GPU kernel with the CPU. */
#ifndef GSQ_TESTS_GPU_CASES_H
#define GSQ_TESTS_GPU_CASES_H

#include "gpu/program.h"
#include "kernels/harness.h"

gsq_gpu *case_gpu(void);

/* Pinned memory, valid until the next call. */
void *case_pinned(size_t bytes);

/* A copy on the device with the same misalignment; NULL for NULL. */
void *case_mirror(void *host, size_t bytes);

/* Waits for the kernels, and copies every mirror back. */
void case_finish(void);

/* NULL if the GPU agrees with the CPU, or else where they first differ. */
const char *case_compare(const kernel_case *test);

#endif
