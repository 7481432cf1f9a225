/* Top-k by sorting, and data that is hard to select from. Shares no code with the library. */
#ifndef GSQ_TESTS_CODECS_SPARSE_REFERENCE_H
#define GSQ_TESTS_CODECS_SPARSE_REFERENCE_H

#include "support/random.h"

#include <math.h>
#include <stdlib.h>

/* The nearest finite bfloat16: 8 significant bits, in steps of at least 2^-133. */
static inline float reference_round(float x)
{
    int exponent;
    frexpf(x, &exponent);
    double unit = ldexp(1, exponent - 8 < -133 ? -133 : exponent - 8);
    return (float)fmax(-0x1.fep127, fmin(0x1.fep127, nearbyint(x / unit) * unit));
}

static inline int by_falling_magnitude(const void *a, const void *b)
{
    float x = fabsf(*(const float *)a), y = fabsf(*(const float *)b);
    return (x < y) - (x > y);
}

/* Sets sent to the k largest of x, rounded, and to zero elsewhere. Lower indices win ties. */
static inline void reference_top(size_t n, const float *x, size_t k, float *sent)
{
    size_t nonzero = 0;
    for (size_t i = 0; i < n; i++)
        if (x[i] != 0)
            sent[nonzero++] = x[i];
    qsort(sent, nonzero, sizeof *sent, by_falling_magnitude);
    float least = nonzero < k ? 0 : fabsf(sent[k - 1]);
    size_t ties = k;
    for (size_t i = 0; i < n; i++)
        ties -= fabsf(x[i]) > least;
    for (size_t i = 0; i < n; i++) {
        int tie = fabsf(x[i]) == least && ties > 0;
        ties -= (size_t)tie;
        sent[i] = tie || fabsf(x[i]) > least ? reference_round(x[i]) : 0;
    }
}

typedef enum {
    NORMAL,
    HEAVY_TAILED,
    ZEROS,
    EQUAL,
    FEW_VALUES,
    RISING,
    CORNER,
    COLUMN,
    NEARLY_EMPTY,
    DENORMAL,
    OUTLIER,
    PATTERNS
} pattern;

static inline float pattern_value(pattern kind, uint64_t seed, size_t i, size_t n)
{
    float normal = random_normal(seed, i);
    switch (kind) {
    case HEAVY_TAILED: return normal / (float)(random_uniform(~seed, i) + 1e-6);
    case ZEROS: return 0;
    case EQUAL: return 0.3F;
    case FEW_VALUES: return rintf(normal);
    case RISING: return (float)i;
    case CORNER: return i < n / 50 ? normal * 1000 : normal;
    case COLUMN: return i % 80 == 0 ? normal * 1000 : normal;
    case NEARLY_EMPTY: return gsq_mix(seed, i) % 1000 == 0 ? normal : 0;
    case DENORMAL: return normal * 1e-40F;
    case OUTLIER: return i == n / 2 ? 1e28F : normal * 1e-20F;
    default: return normal;
    }
}

#endif
