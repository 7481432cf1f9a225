/* A histogram that grows with the range of its values.
 *
 * Bins are a power of two wide and start at multiples of their width, so growing joins whole bins
 * and loses no count. The result depends on the values alone, not on their order or batches, and
 * two histograms merge exactly. Unless the values are nearly equal, they span half the bins or
 * more.
 */
#ifndef GSQ_QUANT_HISTOGRAM_H
#define GSQ_QUANT_HISTOGRAM_H

#include "kernels/quant.h"

/* Starts as {0}. */
typedef struct {
    uint64_t total;
    gsq_interval range;
    int32_t exponent, first; /* bin i starts at (first + i) * 2^exponent */
    uint64_t counts[GSQ_HISTOGRAM_BINS + GSQ_LANES];
} gsq_histogram;

/* `range` holds the n values, and becomes part of the histogram's. */
void gsq_histogram_add(gsq_histogram *histogram, const gsq_quant_kernels *kernels, size_t n,
                       const float *values, gsq_interval range);
void gsq_histogram_merge(gsq_histogram *into, const gsq_histogram *from);

uint64_t gsq_histogram_zeros(const gsq_histogram *histogram);
double gsq_histogram_width(const gsq_histogram *histogram);

/* The part of a bin that lies within the range. What follows takes a bin's values as spread evenly
 * over it. */
typedef struct {
    double low, high, count;
} gsq_bin;

gsq_bin gsq_histogram_bin(const gsq_histogram *histogram, size_t index);

double gsq_histogram_outside(const gsq_histogram *histogram, gsq_interval range);
double gsq_histogram_percentile(const gsq_histogram *histogram, double percentile);
double gsq_histogram_entropy(const gsq_histogram *histogram);

/* The kernel of that name, for the counted values. */
gsq_fit gsq_histogram_fit(const gsq_histogram *histogram, const gsq_quant_grid *grid);

/* The information that the grid loses, in nats for all values together. */
double gsq_histogram_divergence(const gsq_histogram *histogram, const gsq_quant_grid *grid);

/* The number of steps from zero to the grid's value nearest to `steps`. */
static inline double gsq_grid_nearest(const gsq_quant_grid *grid, double steps)
{
    double low = grid->low - *grid->zero, high = grid->high - *grid->zero;
    return steps < low ? low : steps > high ? high : rint(steps);
}

#endif
