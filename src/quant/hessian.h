/* A layer's Hessian H = X'X as GPTQ needs it: damped, with its inputs in the order in which they
 * are rounded, and as the upper triangular V with V'V = the inverse of H. */
#ifndef GSQ_QUANT_HESSIAN_H
#define GSQ_QUANT_HESSIAN_H

#include "quant/lapack.h"
#include "quant/source.h"

typedef struct {
    gsq_lapack lapack;
    size_t width;
    size_t *order; /* the inputs as they are rounded; those of a group stay together */
    float *factor; /* V, by columns, of H / unit */
    float unit;    /* a typical element of the diagonal */
} gsq_hessian;

/* Of a matrix of width x width. Call gsq_hessian_free also after a failure. */
gsq_status gsq_hessian_make(const gsq_source *matrix, size_t width, size_t group, double damping,
                            gsq_hessian *hessian);
void gsq_hessian_free(gsq_hessian *hessian);

static inline const float *gsq_hessian_at(const gsq_hessian *hessian, size_t row, size_t column)
{
    return hessian->factor + column * hessian->width + row;
}

#endif
