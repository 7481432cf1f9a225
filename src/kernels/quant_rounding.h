/* Kernels of learnt rounding. They work on panels: rows of GSQ_LANES floats, a lane for each of a
 * layer's outputs. All values are finite. */
#ifndef GSQ_KERNELS_QUANT_ROUNDING_H
#define GSQ_KERNELS_QUANT_ROUNDING_H

#include "kernels/lane.h"
#include "sys/cpu.h"

typedef struct {
    float lane[GSQ_LANES];
} gsq_panel_row;

/* Element (i, j) is data[i * down + j * across]. */
typedef struct {
    const float *data;
    size_t down, across;
} gsq_strided;

/* Weights between two codes. Their error is base + up * span, for `up` from 0 to 1. */
typedef struct {
    float base[GSQ_LANES], span[GSQ_LANES], up[GSQ_LANES];
    float mean[GSQ_LANES], square[GSQ_LANES]; /* Adam's averages of the gradient */
    float energy;                             /* of their input */
} gsq_soft_row;

#define GSQ_ADAM_MEAN_DECAY 0.9F
#define GSQ_ADAM_SQUARE_DECAY 0.99F
#define GSQ_ADAM_EPSILON 1e-12F

typedef struct {
    /* out += a x in, for a of m x k, adding in the order of k. */
    void (*multiply)(size_t m, size_t k, gsq_strided a, const gsq_panel_row *in,
                     gsq_panel_row *out);
    /* One step of Adam on `up`. The loss has the gradient `pull` with respect to the errors, plus
     * the term hardness * energy * span^2 * up * (1 - up) / 2. Writes the new errors. */
    void (*descend)(size_t n, const gsq_panel_row *pull, float hardness, float rate,
                    gsq_soft_row *soft, gsq_panel_row *errors);
} gsq_quant_rounding_kernels;

const gsq_quant_rounding_kernels *gsq_quant_rounding_kernels_for(gsq_simd simd);

#endif
