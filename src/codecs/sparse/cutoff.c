/* Radix selection: count the keys in buckets that span their range, and go on inside the bucket
 * that holds the k-th largest. Once that bucket is small, the search goes on in a copy of it. That
 * usually takes two passes after the range is known, and at most four on any data. */
#include "codecs/sparse/cutoff.h"

enum { MOST_BUCKETS = 1024, FEWEST_BUCKETS = 256, MOST_COPIED = 1024 };

typedef struct {
    uint32_t low, span; /* the keys from low to low + span */
} key_range;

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

/* `copy` has room for one value more than lie in the range. */
static size_t copy_range(size_t n, const float *values, key_range range, float *copy)
{
    size_t count = 0;
    for (size_t i = 0; i < n; i++) {
        float value = copy[count] = values[i];
        count += gsq_magnitude_bits(value) - range.low <= range.span;
    }
    return count;
}

gsq_cutoff gsq_cutoff_find_within(size_t n, const float *values, size_t k, uint32_t low,
                                  uint32_t high)
{
    if (n <= k)
        return (gsq_cutoff){0, n};
    key_range range = {low, high - low};
    float copy[MOST_COPIED + 1];
    for (size_t inside = n; range.span && inside > k;) {
        if (inside < n && inside <= MOST_COPIED) {
            n = copy_range(n, values, range, copy);
            values = copy;
        }
        inside = narrow(n, values, &range, &k);
    }
    return (gsq_cutoff){range.low, k};
}

gsq_cutoff gsq_cutoff_find(size_t n, const float *values, size_t k)
{
    uint32_t low = UINT32_MAX, high = 0;
    for (size_t i = 0; i < n; i++) {
        uint32_t key = gsq_magnitude_bits(values[i]);
        low = key < low ? key : low;
        high = key > high ? key : high;
    }
    return gsq_cutoff_find_within(n, values, k, low, high);
}
