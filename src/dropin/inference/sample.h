/* What the ranks learn about a sum before they choose how to take it. Each looks at the same few
 * places of its input, and one small integer allreduce adds up what they saw. Integer sums are
 * exact in any order, so all ranks draw the same conclusions. */
#ifndef GSQ_DROPIN_INFERENCE_SAMPLE_H
#define GSQ_DROPIN_INFERENCE_SAMPLE_H

#include "dropin/sum.h"

enum { GSQ_SAMPLE_PLACES = 256, GSQ_SAMPLE_HINT_BITS = 32 };
enum { GSQ_SAMPLE_OCTAVE_BITS = 4 }; /* the fraction bits of a level */

/* Only int32_t, each a sum over the ranks. */
typedef struct {
    int32_t on_device, extreme, nonzero, negative, positive; /* ranks of which it is true */
    int32_t nonfinite;                       /* those of `extreme` with Inf or NaN */
    int32_t after_small;                     /* ranks on which a small sum came before */
    int32_t unprepared;                      /* ranks that lack memory to choose */
    int32_t trial_gain, trial_time;          /* a vote; see trial.h */
    int32_t hint_bits[GSQ_SAMPLE_HINT_BITS]; /* of a hash of the hint */
    int32_t direction[GSQ_SAMPLE_PLACES];    /* the values, scaled to a fixed length */
    int32_t level[GSQ_SAMPLE_PLACES];        /* the logarithms of their magnitudes */
    int32_t present[GSQ_SAMPLE_PLACES];      /* whether they are non-zero */
} gsq_sample;

/* Gives the rising indices that are sampled, and returns how many there are. */
size_t gsq_sample_places(size_t count, size_t indices[GSQ_SAMPLE_PLACES]);

typedef union {
    float f32[GSQ_SAMPLE_PLACES];
    double f64[GSQ_SAMPLE_PLACES];
} gsq_sample_values;

/* The values at those places, of an input in host memory. */
void gsq_sample_pick(gsq_sample_values *picked, const gsq_sum *sum);

/* This rank's share. `picked` is NULL if the input is on a GPU that cannot be opened. */
void gsq_sample_take(gsq_sample *sample, const gsq_sum *sum, const gsq_sample_values *picked,
                     int ranks);

/* From the total: why the sum cannot be compressed even if it is a gradient, or GSQ_COMPRESSED. */
gsq_outcome gsq_sample_obstacle(const gsq_sample *total, int ranks);

/* From a total in which two ranks or more have data: the mean cosine between them. */
double gsq_sample_cosine(const gsq_sample *total, int ranks);

/* From the total: why it does not look like a gradient, or GSQ_COMPRESSED. `strict` lowers the
 * limit for parallel inputs, so that weights near it do not pass now and then. */
gsq_outcome gsq_sample_judge(const gsq_sample *total, int ranks, bool strict);

#endif
