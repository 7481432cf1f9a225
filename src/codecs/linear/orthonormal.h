/* Unit and orthonormal vectors. The work is done in fp64, where no square of an fp32 value
 * overflows or vanishes, and gives the same bytes on every CPU. Inputs are finite. */
#ifndef GSQ_CODECS_LINEAR_ORTHONORMAL_H
#define GSQ_CODECS_LINEAR_ORTHONORMAL_H

#include <gradsqueeze/codec.h>

/* out = in scaled to length 1, or zero if it is zero. out may be in. */
void gsq_normalise(gsq_simd simd, size_t n, const float *in, float *out);

/* Orthonormalises `count` vectors of n floats in a row. One that is zero, or a combination of the
 * earlier ones up to fp32 rounding, becomes zero. `work` holds count x n doubles. */
void gsq_orthonormalise(size_t n, size_t count, float *vectors, double *work);

#endif
