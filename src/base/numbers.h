/* Small arithmetic helpers. */
#ifndef GSQ_BASE_NUMBERS_H
#define GSQ_BASE_NUMBERS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __FAST_MATH__
#error "-ffast-math breaks the detection of Inf and NaN, and equal results on all ranks"
#endif

#define GSQ_COUNT_OF(array) (sizeof(array) / sizeof(array)[0])

static inline size_t gsq_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t gsq_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t gsq_div_up(size_t a, size_t b)
{
    return a / b + (a % b != 0);
}

static inline size_t gsq_round_up(size_t a, size_t multiple)
{
    return gsq_div_up(a, multiple) * multiple;
}

/* A well-mixed function of a seed and a counter (SplitMix64: Steele, Lea and Flood, 2014). */
static inline uint64_t gsq_mix(uint64_t seed, uint64_t counter)
{
    uint64_t z = seed + (counter + 1) * 0x9e3779b97f4a7c15U;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31);
}

#endif
