/* Seeded test data. Any rank can work out any other rank's values. */
#ifndef GSQ_TESTS_RANDOM_H
#define GSQ_TESTS_RANDOM_H

#include "base/numbers.h"

/* In [0, 1). */
static inline double random_uniform(uint64_t seed, uint64_t index)
{
    return (double)(gsq_mix(seed, index) >> 11) * 0x1p-53;
}

/* Nearly normal, with mean 0 and variance 1: a sum of four uniform values. */
static inline float random_normal(uint64_t seed, uint64_t index)
{
    uint64_t bits = gsq_mix(seed, index);
    uint64_t sum = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
    return (float)(((double)sum - 2 * 65535.0) / 37837.0);
}

static inline void random_fill(float *values, size_t n, uint64_t seed)
{
    for (size_t i = 0; i < n; i++)
        values[i] = random_normal(seed, i);
}

#endif
