/* Judging the result of a reduction. */
#ifndef BENCH_CHECK_H
#define BENCH_CHECK_H

#include "data.h"

#include <stdbool.h>

/* Sums over elements, of the difference d between a result and the exact sum s. */
typedef struct {
    double wrong, whole;  /* of d^2 and of s^2 */
    double along, spread; /* of d s, and of its square */
} check_sums;

/* Collective. For each tensor, against all ranks' inputs at that step. */
void check_each(const workload *w, distribution kind, uint64_t step, check_sums *sums);
void check_add(check_sums *total, check_sums more);
double check_relative(check_sums sums);

/* Whether the results are too large or too small on the whole, by more than `tolerance` and what
 * chance explains. */
bool check_is_biased(check_sums sums, double tolerance);

/* Collective. The relative L2 distance from the tensors to the exact sum of all ranks' inputs at
 * that step. Not finite if any result is not. */
double check_error(const workload *w, distribution kind, uint64_t step);

/* Collective. Whether every rank's tensors hold the same bytes. */
bool check_ranks_agree(const workload *w);

#endif
