/* Contexts, inputs and exact references for the tests of reductions. */
#ifndef GSQ_TESTS_SUPPORT_JOB_H
#define GSQ_TESTS_SUPPORT_JOB_H

#include "support/parallel.h"
#include "support/random.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

/* For a function that takes the place of one in a shared library, such as MPI. */
#define INTERPOSED __attribute__((visibility("default")))

/* How the ranks of the test machine are presented to the library. */
typedef enum {
    ONE_HOST,
    FLAT,
    GRID,        /* flat, with as many levels as the rank count has factors */
    INTERLEAVED, /* two hosts, ranks dealt in turn; unequal if the count is odd */
    PAIRS,       /* hosts of two; the last has one if the count is odd */
    LAYOUTS
} layout;

/* Whether GSQ_TEST_FULL asks for the long form of a test. */
bool job_is_full(void);

/* Small messages, so that modest tensors fill the window several times over. Returns the length. */
int job_layout_options(layout where, char *text, size_t size);

gsq_context *job_open(layout where, const char *format, ...) __attribute__((format(printf, 2, 3)));
void job_close(gsq_context *ctx);

void *job_alloc(size_t count, size_t size);

static inline float job_input(int rank, int step, size_t index)
{
    return random_normal(gsq_mix((uint64_t)rank, (uint64_t)step), index);
}

/* This rank's input, in a new array. */
float *job_inputs(int step, size_t n);
double job_exact_sum(int step, size_t index);

/* Relative L2 distance of result[i] from the exact sum of elements first + i, over `divisor`. */
double job_error(const float *result, int step, size_t first, size_t n, double divisor);

/* Sums in place. */
void job_sum(gsq_context *ctx, const char *name, float *values, size_t n);

gsq_tensor job_tensor(const char *name, void *data, size_t count);
gsq_stats job_stats(gsq_context *ctx);
gsq_tensor_stats job_tensor_stats(gsq_context *ctx, const char *name);

bool same_as_on_rank_0(const void *data, size_t bytes);
void assert_same_on_all_ranks(const void *data, size_t bytes);
bool all_finite(const float *values, size_t n);

long job_resident_kib(void);

/* What the library writes to standard error between the two calls; the caller frees it. */
void job_capture_stderr(void);
char *job_captured_stderr(void);

#endif
