/* Modified Gram-Schmidt, in about 2 n count^2 operations. */
#include "codecs/linear/orthonormal.h"

#include "kernels/array.h"

#include <float.h>
#include <math.h>

/* A fixed number of chains hides the adder's latency and keeps the order of additions. */
enum { CHAINS = 4 };

static double dot(size_t n, const double *a, const double *b)
{
    double sums[CHAINS] = {0};
    size_t i = 0;
    for (; i + CHAINS <= n; i += CHAINS)
        for (size_t chain = 0; chain < CHAINS; chain++)
            sums[chain] += a[i + chain] * b[i + chain];
    for (; i < n; i++)
        sums[0] += a[i] * b[i];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

static void remove_component(size_t n, const double *restrict unit, double *restrict vector)
{
    double along = dot(n, unit, vector);
    for (size_t i = 0; i < n; i++)
        vector[i] -= along * unit[i];
}

void gsq_normalise(gsq_simd simd, size_t n, const float *in, float *out)
{
    const gsq_array_kernels *kernels = gsq_array_kernels_for(simd);
    double squares = kernels->sum_squares(n, in);
    double factor = squares > 0 ? 1 / sqrt(squares) : 0;
    if (factor >= FLT_MIN && factor <= FLT_MAX) {
        kernels->scale(n, in, (float)factor, out);
        return;
    }
    for (size_t i = 0; i < n; i++)
        out[i] = (float)(in[i] * factor);
}

void gsq_orthonormalise(size_t n, size_t count, float *vectors, double *work)
{
    for (size_t k = 0; k < count; k++) {
        float *vector = vectors + k * n;
        double *wide = work + k * n;
        for (size_t i = 0; i < n; i++)
            wide[i] = vector[i];

        double noise = dot(n, wide, wide) * FLT_EPSILON * FLT_EPSILON;
        for (size_t earlier = 0; earlier < k; earlier++)
            remove_component(n, work + earlier * n, wide);
        double squares = dot(n, wide, wide);
        double factor = squares > noise ? 1 / sqrt(squares) : 0;

        for (size_t i = 0; i < n; i++) {
            wide[i] *= factor;
            vector[i] = (float)wide[i];
        }
    }
}
