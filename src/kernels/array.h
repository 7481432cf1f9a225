/* Element-wise kernels and reductions. Any n and any element alignment; an output may be exactly
 * an input of its own type. Every instruction set gives the same bytes, with one canonical NaN. */
#ifndef GSQ_KERNELS_ARRAY_H
#define GSQ_KERNELS_ARRAY_H

#include "sys/cpu.h"

typedef struct {
    double sum, sum_squares; /* Inf or NaN if an element is */
    float largest;           /* magnitude */
    size_t small;            /* elements with a magnitude below the threshold */
} gsq_moments;

typedef struct {
    /* memcpy for a multiple of 4 bytes that may come from another core's cache. */
    void (*copy)(size_t size, const void *in, void *out);
    /* Any type to fp32, and back. Both round to nearest even, and overflow to Inf. */
    void (*widen)(size_t n, const void *in, gsq_dtype dtype, float *out);
    /* out = in / divisor, divided in fp32. */
    void (*narrow)(size_t n, const float *in, float divisor, gsq_dtype dtype, void *out);
    /* out = in / divisor and to = from, in one loop. `to` may overlap `in` if it starts no later.
     */
    void (*divide_and_copy)(size_t n, const float *in, float divisor, float *out, const float *from,
                            float *to);
    void (*add)(size_t n, const float *a, const float *b, float *out);
    /* The same, and returns whether the sums are finite. */
    bool (*add_and_check)(size_t n, const float *a, const float *b, float *out);
    /* out = b = a + b. Returns whether the sums are finite. */
    bool (*add_into_both)(size_t n, const float *a, float *b, float *out);
    void (*add_f64)(size_t n, const double *a, const double *b, double *out);
    void (*scale)(size_t n, const float *in, float factor, float *out);
    /* out = fma(factor, a, b) */
    void (*scale_add)(size_t n, float factor, const float *a, const float *b, float *out);
    bool (*all_finite)(size_t n, const float *in);
    /* The largest magnitude; NaN if there is one. */
    float (*largest)(size_t n, const void *in, gsq_dtype dtype);
    /* Accumulated in fp64, so it neither overflows nor vanishes. */
    double (*sum_squares)(size_t n, const float *in);
    gsq_moments (*moments)(size_t n, const float *in, float threshold);
} gsq_array_kernels;

const gsq_array_kernels *gsq_array_kernels_for(gsq_simd simd);

#endif
