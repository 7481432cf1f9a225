#ifndef GSQ_QUANT_METRICS_H
#define GSQ_QUANT_METRICS_H

#include "quant/histogram.h"

#include <gradsqueeze/quant.h>

/* What rounding to a grid with one scale would do to a histogram's values. */
void gsq_metrics_estimate(const gsq_histogram *histogram, const gsq_quant_grid *grid,
                          gsq_metrics *metrics);

#endif
