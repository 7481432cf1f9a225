/* Finding the elements whose magnitude reaches a threshold. */
#ifndef GSQ_KERNELS_SPARSE_H
#define GSQ_KERNELS_SPARSE_H

#include "sys/cpu.h"

/* Entries past its result that a kernel may write over. */
enum { GSQ_OFFSETS_SLACK = 4 };

/* What joins the held values: the input, or else velocity = fma(momentum, velocity, input). */
typedef struct {
    const float *input;
    float *velocity; /* NULL without momentum */
    float momentum;
    float *cleared; /* NULL, or an array to zero, which may be the input */
} gsq_addend;

/* Each lists the rising offsets of the elements of `held` whose gsq_magnitude_bits() reach
 * `threshold`, and returns how many. n is at most 65536; threshold is from 1 to GSQ_INF_BITS. */
typedef struct {
    size_t (*find)(size_t n, const float *held, uint32_t threshold, uint16_t *offsets);
    /* First adds to held. Which NaN a sum there gives is left open. */
    size_t (*add_and_find)(size_t n, const gsq_addend *addend, float *held, uint32_t threshold,
                           uint16_t *offsets);
} gsq_sparse_kernels;

const gsq_sparse_kernels *gsq_sparse_kernels_for(gsq_simd simd);

#endif
