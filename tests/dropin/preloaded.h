/* The parts of a test program that runs under gsq-run. PMPI gives the answers without the drop-in.
 * sums.sh runs each case with the options that it needs. */
#ifndef GSQ_TESTS_DROPIN_PRELOADED_H
#define GSQ_TESTS_DROPIN_PRELOADED_H

#include "support/parallel.h"
#include "support/random.h"

#include <stdbool.h>

enum { COUNT = 6000 };

/* Independent noise on each rank. */
void fill_gradient(float *values, int count, uint64_t step);

/* The result is the same on all ranks, near the exact sum but not equal to it. */
void assert_compressed(const float *input, const float *result, int count, MPI_Comm comm);

/* Sums a gradient, and returns whether the result differs from MPI's. */
bool compresses(int count, uint64_t step, MPI_Comm comm);

void add_exactness_cases(Suite *suite);
void add_concurrency_cases(Suite *suite);
void add_identity_cases(Suite *suite);
void add_unbiased_cases(Suite *suite);

#endif
