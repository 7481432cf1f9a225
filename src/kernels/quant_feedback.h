/* The inner loop of GPTQ: rounds weights one input after another, and passes each rounding error on
 * to the inputs that follow. It works on a strip of a layer's outputs, which are independent. */
#ifndef GSQ_KERNELS_QUANT_FEEDBACK_H
#define GSQ_KERNELS_QUANT_FEEDBACK_H

#include "kernels/lane.h"
#include "sys/cpu.h"

/* Four vectors, so that four chains of multiply-adds overlap. */
enum { GSQ_STRIP = 4 * GSQ_LANES };

typedef struct {
    float of[GSQ_STRIP];
} gsq_strip;

/* Each output's values are level * scale, for whole levels from `low` to `high`. */
typedef struct {
    gsq_strip scale, low, high;
} gsq_strip_grid;

typedef struct {
    size_t n;           /* inputs */
    const float *share; /* input j gives up share[j * n + k] of the error of each input k < j */
    const float *cost;  /* of a unit of squared error, for each input */
} gsq_feedback;

typedef struct {
    /* Writes n levels and errors, and adds the errors' costs to `loss`. */
    void (*round)(const gsq_feedback *feedback, const gsq_strip *weights,
                  const gsq_strip_grid *grid, gsq_strip *levels, gsq_strip *errors,
                  gsq_strip *loss);
} gsq_quant_feedback_kernels;

const gsq_quant_feedback_kernels *gsq_quant_feedback_kernels_for(gsq_simd simd);

#endif
