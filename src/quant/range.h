/* Choosing the range to quantise, by a scheme's method. Nothing here allocates or uses the
 * scheme's granularity, and every CPU gives the same answer. Call it within gsq_fp_enter(). */
#ifndef GSQ_QUANT_RANGE_H
#define GSQ_QUANT_RANGE_H

#include "quant/histogram.h"

#include <gradsqueeze/quant.h>

/* In the order of gsq_range_method, for a key's table. A moving average needs a calibrator. */
#define GSQ_RANGE_WORDS "minmax|percentile|entropy|mse|cosine"

/* For one block of values; false if one is not finite. The range lies within theirs, extended to
 * zero. Entropy needs a histogram, so below GSQ_HISTOGRAM_BINS values it gives way to MSE. */
bool gsq_range_of_block(const gsq_quant_kernels *kernels, const gsq_scheme *scheme, size_t n,
                        const float *values, gsq_interval *range);

gsq_interval gsq_range_of_histogram(const gsq_scheme *scheme, const gsq_histogram *histogram);

static inline bool gsq_range_is_plain(gsq_range_method method)
{
    return method == GSQ_RANGE_MINMAX || method == GSQ_RANGE_AVERAGE;
}

#endif
