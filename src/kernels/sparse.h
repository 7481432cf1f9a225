/* Finding the elements whose magnitude reaches a threshold. */
#ifndef GSQ_KERNELS_SPARSE_H
#define GSQ_KERNELS_SPARSE_H

#include "sys/cpu.h"

/* Entries past its result that a kernel may write over. */
enum { GSQ_OFFSETS_SLACK = 4 };

/* Each lists the rising offsets of the elements of `held` whose gsq_magnitude_bits() reach
 * `threshold`, and returns how many. n is at most 65536; threshold is from 1 to GSQ_INF_BITS. */
typedef struct {
    size_t (*find)(size_t n, const float *held, uint32_t threshold, uint16_t *offsets);
    /* First adds input to held. Which NaN a sum gives is left open. */
    size_t (*add_and_find)(size_t n, const float *input, float *held, uint32_t threshold,
                           uint16_t *offsets);
    /* The same, and zeroes the input. */
    size_t (*move_and_find)(size_t n, float *input, float *held, uint32_t threshold,
                            uint16_t *offsets);
} gsq_sparse_kernels;

const gsq_sparse_kernels *gsq_sparse_kernels_for(gsq_simd simd);

#endif
