/* Judging the result of a reduction. */
#ifndef BENCH_CHECK_H
#define BENCH_CHECK_H

#include "data.h"

#include <stdbool.h>

/* Collective. The relative L2 distance from the tensors to the exact sum of all ranks' inputs at
 * that step. Not finite if any result is not. */
double check_error(const workload *w, distribution kind, uint64_t step);

/* Collective. Whether every rank's tensors hold the same bytes. */
bool check_ranks_agree(const workload *w);

#endif
