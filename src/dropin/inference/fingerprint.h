/* The magnitudes and signs of a sum's sample, by which its tensor may be recognised. */
#ifndef GSQ_DROPIN_INFERENCE_FINGERPRINT_H
#define GSQ_DROPIN_INFERENCE_FINGERPRINT_H

#include "dropin/inference/sample.h"

typedef struct {
    bool taken;                       /* false if there is nothing to go by */
    int16_t level[GSQ_SAMPLE_PLACES]; /* 0 where all ranks had zero */
    int8_t sign[GSQ_SAMPLE_PLACES];
} gsq_fingerprint;

void gsq_fingerprint_take(gsq_fingerprint *fingerprint, const gsq_sample *total);

/* How unlike two taken fingerprints are: the octaves between their scales, plus the mean octaves
 * between their places once scale is set aside, plus twice the share of signs that differ. Equal
 * ones give 0, and independent noise of one size about 2.4. A `shift` compares each place with
 * another one, which gives the distance by chance. */
double gsq_fingerprint_distance(const gsq_fingerprint *a, const gsq_fingerprint *b, size_t shift);
#define GSQ_NOISE_DISTANCE 2.4
#define GSQ_MARKED_DIFFERENCE 0.4 /* between two distances */

/* The same distance in two parts, but a zero says nothing, since one tensor's zeros come and go
 * with the batch. With hardly a place in common, only the scales are compared. */
typedef struct {
    double scale, pattern;
    int places; /* that it rests on */
} gsq_nonzero_distance;

gsq_nonzero_distance gsq_nonzero_distance_of(const gsq_fingerprint *a, const gsq_fingerprint *b,
                                             size_t shift);

/* The calls' arguments cannot show that one loop has given way to another of the same sizes. So
 * each position of a cycle remembers its tensor's fingerprint. Starts as {0}. */
typedef struct {
    gsq_fingerprint known, last_mismatch;
    double usual_distance, spread;
    int mismatches; /* in a row, and alike */
    int absence;    /* of the known tensor, in calls */
    int unstable;   /* above 0 if mismatches come and go, so that a few say little */
    bool rescaled;  /* one of them had the known pattern */
} gsq_identity;

typedef enum {
    GSQ_SAME_TENSOR,
    GSQ_MISMATCH,
    GSQ_NEW_TENSOR /* the mismatch has lasted; the old tensor's state must go */
} gsq_identity_match;

gsq_identity_match gsq_identity_check(gsq_identity *identity, const gsq_fingerprint *fingerprint,
                                      double usual_distance);

#endif
