/* A layer's sample inputs X, and their Gram matrix H = X'X. A row of weights that is off by e moves
 * the outputs by |Xe|^2 = e'He, so the cost of optimising does not grow with the samples. */
#ifndef GSQ_QUANT_GRAM_H
#define GSQ_QUANT_GRAM_H

#include "kernels/quant_rounding.h"
#include "quant/source.h"

typedef struct {
    const gsq_quant_rounding_kernels *kernels;
    size_t samples, width;
    float *inputs; /* scaled to a largest magnitude of 1 */
    float *matrix; /* scaled to a mean of 1 on the diagonal, and slightly damped */
    size_t stride;
} gsq_gram;

/* On failure there is nothing to free. */
gsq_status gsq_gram_make(const gsq_source *inputs, size_t width, gsq_gram *gram);
void gsq_gram_free(gsq_gram *gram);

/* The part of the matrix from an element on. */
static inline gsq_strided gsq_gram_at(const gsq_gram *gram, size_t row, size_t column)
{
    return (gsq_strided){gram->matrix + row * gram->stride + column, gram->stride, 1};
}

/* |Xe|^2 for each lane, from the inputs themselves, free of the matrix's damping and rounding. */
void gsq_gram_output_error(const gsq_gram *gram, const gsq_panel_row *errors,
                           double sums[GSQ_LANES]);

#endif
