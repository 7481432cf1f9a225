#ifndef GSQ_QUANT_CALIBRATOR_H
#define GSQ_QUANT_CALIBRATOR_H

#include "quant/histogram.h"
#include "quant/table.h"

#include <gradsqueeze/quant.h>

typedef struct {
    double count, mean;
    double spread; /* the sum of squared distances from the mean */
} gsq_spread;

/* The axis is counted from both ends, since batches may differ in their number of dimensions. */
typedef struct {
    uint64_t count; /* 0 without an axis */
    int32_t axis, negative_axis;
} gsq_channels;

/* Plain data, without padding. */
typedef struct {
    uint64_t batches; /* that were not empty */
    gsq_channels channels;
    double average_low, average_high;
    gsq_spread spread;
    gsq_histogram histogram;
} gsq_summary;

typedef struct {
    gsq_named named; /* owns the channels' minima, followed by their maxima */
    gsq_summary summary;
} gsq_observed;

struct gsq_calibrator {
    gsq_name_table records;
    double rate;
    uint64_t version; /* rises with every change */
};

/* Chan, Golub and LeVeque's update, which does not lose the variance to a large mean. */
void gsq_spread_merge(gsq_spread *into, gsq_spread from);

/* Extends a record's channel ranges by an array laid out like its own. */
void gsq_observed_extend(gsq_observed *record, const float *ranges);

/* An error unless a name that was seen as in `had` may go on with these channels. */
gsq_status gsq_observed_check_channels(const char *name, const gsq_summary *had, gsq_channels now);

bool gsq_calibrator_has_values(const gsq_calibrator *calibrator, const char *name);

/* The state as bytes for a calibrator of the same build, which the caller frees. */
gsq_status gsq_calibrator_export(const gsq_calibrator *calibrator, void **bytes, size_t *size);

/* Merges those bytes in. A failure may leave part of them merged. */
gsq_status gsq_calibrator_import(gsq_calibrator *calibrator, const void *bytes, size_t size);

/* Moves the records of `from` to `calibrator`, in place of its own. */
void gsq_calibrator_replace(gsq_calibrator *calibrator, gsq_calibrator *from);

#endif
