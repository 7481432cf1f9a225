#ifndef GSQ_QUANT_PRUNE_H
#define GSQ_QUANT_PRUNE_H

#include "quant/source.h"

/* The share to have pruned after `step` of `steps`: the cubic schedule of Zhu and Gupta (2017). */
double gsq_prune_schedule(double sparsity, uint64_t step, uint64_t steps);

/* Marks the `more` smallest weights not yet in `mask`, a bit for each, then zeroes all that are in
 * it. Returns the number of zeros. The weights are finite. */
size_t gsq_prune(const gsq_source *weights, size_t more, uint8_t *mask);

#endif
