/* Kernels of affine quantisation. Any n and any element alignment. */
#ifndef GSQ_KERNELS_QUANT_H
#define GSQ_KERNELS_QUANT_H

#include "kernels/lane.h"
#include "sys/cpu.h"

/* The values (q - zero) * scale for codes q from `low` to `high`. */
typedef struct {
    const float *scale, *zero;
    bool each; /* every element has its own scale and zero; otherwise all share the first */
    bool wide; /* a code takes two bytes, not one. Codes are signed if low is negative */
    float low, high;
    float limit; /* values saturate at this magnitude */
} gsq_quant_grid;

typedef struct {
    float low, high;
} gsq_interval;

/* Sums of products of the values x and their rounding errors e = x - rounded x. */
typedef struct {
    double xx, xe, ee;
} gsq_fit;

/* Bin i holds the values with floor(x * inverse_width) = first + i. Zeros go to the GSQ_LANES
 * counters after the bins: they are often most of the values, and one counter would serialise. */
enum { GSQ_HISTOGRAM_BINS = 4096 };

typedef struct {
    /* Both return whether all values are finite. The range is {0, 0} if not, or if n is 0. */
    bool (*bounds)(size_t n, const float *in, gsq_interval *range);
    bool (*encode)(size_t n, const float *in, const gsq_quant_grid *grid, void *codes);
    void (*decode)(size_t n, const void *codes, const gsq_quant_grid *grid, float *out);
    /* Both at once. `mask` is NULL, or gets 0 for a clipped value and 1 for the others. */
    void (*snap)(size_t n, const float *in, const gsq_quant_grid *grid, float *out, uint8_t *mask);
    /* Extends n ranges by one value each. */
    void (*extend)(size_t n, const float *in, float *low, float *high);
    size_t (*count_outside)(size_t n, const float *in, gsq_interval range);
    /* In units of the grid's one scale, summed in fp32. */
    gsq_fit (*fit)(size_t n, const float *in, const gsq_quant_grid *grid);
    void (*histogram)(size_t n, const float *in, float inverse_width, int32_t first,
                      uint64_t counts[GSQ_HISTOGRAM_BINS + GSQ_LANES]);
} gsq_quant_kernels;

const gsq_quant_kernels *gsq_quant_kernels_for(gsq_simd simd);

#endif
