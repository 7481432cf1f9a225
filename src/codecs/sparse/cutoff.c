/* Radix selection: count the keys in buckets that span their range, and go on inside the bucket
 * that holds the k-th largest. It moves nothing, and takes at most five passes on any data. */
#include "codecs/sparse/cutoff.h"

enum { MOST_BUCKETS = 1024, FEWEST_BUCKETS = 256 };

typedef struct {
    uint32_t low, span; /* the keys from low to low + span */
} key_range;

static key_range range_of(size_t n, const float *values)
{
    uint32_t low = UINT32_MAX, high = 0;
    for (size_t i = 0; i < n; i++) {
        uint32_t key = gsq_magnitude_bits(values[i]);
        low = key < low ? key : low;
        high = key > high ? key : high;
    }
    return (key_range){low, high - low};
}

/* Narrows the range to the bucket with its *k-th largest key, and takes the keys above that bucket
 * off *k. Returns the number in the bucket. */
static size_t narrow(size_t n, const float *values, key_range *range, size_t *k)
{
    const uint32_t low = range->low, span = range->span;
    const uint32_t buckets = n < MOST_BUCKETS ? FEWEST_BUCKETS : MOST_BUCKETS;
    unsigned shift = 0;
    while (span >> shift >= buckets)
        shift++;

    size_t counts[MOST_BUCKETS];
    memset(counts, 0, buckets * sizeof *counts);
    for (size_t i = 0; i < n; i++) {
        uint32_t above = gsq_magnitude_bits(values[i]) - low;
        if (above <= span)
            counts[above >> shift]++;
    }

    uint32_t bucket = span >> shift;
    while (counts[bucket] < *k)
        *k -= counts[bucket--];
    *range = (key_range){low + (bucket << shift), (1U << shift) - 1};
    return counts[bucket];
}

gsq_cutoff gsq_cutoff_find(size_t n, const float *values, size_t k)
{
    if (n <= k)
        return (gsq_cutoff){0, n};
    key_range range = range_of(n, values);
    for (size_t inside = n; range.span && inside > k;)
        inside = narrow(n, values, &range, &k);
    return (gsq_cutoff){range.low, k};
}
