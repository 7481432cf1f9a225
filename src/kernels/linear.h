/* Products of a tile of a large matrix M with thin factors. Any size and any element alignment;
 * every instruction set gives the same bytes, except for which NaN. */
#ifndef GSQ_KERNELS_LINEAR_H
#define GSQ_KERNELS_LINEAR_H

#include "sys/cpu.h"

/* The operands are M (rows x columns), L (rows x rank) and R (columns x rank). M is stored by rows,
 * the factors by columns; a stride is the distance from one to the next. */
typedef struct {
    size_t rows, columns, rank;
    size_t m_stride, l_stride, r_stride;
} gsq_product;

typedef struct {
    /* L += M R. A row's result does not depend on the other rows. */
    void (*times_right)(const gsq_product *p, const float *m, const float *r, float *l);
    /* M += input, which has the same stride, and then the same. */
    void (*add_times_right)(const gsq_product *p, const float *input, float *m, const float *r,
                            float *l);
    /* R += M^T L. A column's result does not depend on the other columns. */
    void (*times_left)(const gsq_product *p, const float *m, const float *l, float *r);
    /* M += L R^T, or M = L R^T. */
    void (*outer)(const gsq_product *p, const float *l, const float *r, gsq_linear_mode mode,
                  float *m);
} gsq_linear_kernels;

const gsq_linear_kernels *gsq_linear_kernels_for(gsq_simd simd);

#endif
