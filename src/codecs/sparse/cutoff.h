/* The boundary between the k largest magnitudes of an array and the rest. */
#ifndef GSQ_CODECS_SPARSE_CUTOFF_H
#define GSQ_CODECS_SPARSE_CUTOFF_H

#include "kernels/lane.h"

#include <stddef.h>

/* A value's key is its gsq_magnitude_bits(). Admits those above `key`, and the first `ties` that
 * equal it. */
typedef struct {
    uint32_t key;
    size_t ties;
} gsq_cutoff;

/* Admits exactly k of the values, or all if there are no more. k is at least 1. */
gsq_cutoff gsq_cutoff_find(size_t n, const float *values, size_t k);

/* The same with a pass less, for keys that are known to lie from `low` to `high`. */
gsq_cutoff gsq_cutoff_find_within(size_t n, const float *values, size_t k, uint32_t low,
                                  uint32_t high);

/* Ask once for each value, in the order that breaks ties. */
static inline bool gsq_cutoff_admits(gsq_cutoff *cutoff, float value)
{
    uint32_t key = gsq_magnitude_bits(value);
    if (key != cutoff->key)
        return key > cutoff->key;
    if (!cutoff->ties)
        return false;
    cutoff->ties--;
    return true;
}

#endif
