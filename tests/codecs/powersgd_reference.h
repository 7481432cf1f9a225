/* PowerSGD in plain double precision, on row-major matrices. Shares no code with the library. */
#ifndef GSQ_TESTS_CODECS_POWERSGD_REFERENCE_H
#define GSQ_TESTS_CODECS_POWERSGD_REFERENCE_H

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

typedef struct {
    size_t rows, columns;
    double *at;
} dense;

static inline dense dense_zeros(size_t rows, size_t columns)
{
    return (dense){rows, columns, calloc(rows * columns + 1, sizeof(double))};
}

static inline void dense_replace(dense *old, dense next)
{
    free(old->at);
    *old = next;
}

/* a b, or a^T b. */
static inline dense dense_product(dense a, bool transposed, dense b)
{
    dense c = dense_zeros(transposed ? a.columns : a.rows, b.columns);
    for (size_t i = 0; i < c.rows; i++)
        for (size_t k = 0; k < b.rows; k++) {
            double weight = transposed ? a.at[k * a.columns + i] : a.at[i * a.columns + k];
            for (size_t j = 0; j < c.columns; j++)
                c.at[i * c.columns + j] += weight * b.at[k * b.columns + j];
        }
    return c;
}

static inline double dense_norm(dense a)
{
    double squares = 0;
    for (size_t i = 0; i < a.rows * a.columns; i++)
        squares += a.at[i] * a.at[i];
    return sqrt(squares);
}

static inline double column_dot(dense a, size_t j, size_t k)
{
    double sum = 0;
    for (size_t i = 0; i < a.rows; i++)
        sum += a.at[i * a.columns + j] * a.at[i * a.columns + k];
    return sum;
}

/* An orthonormal basis of the columns of m r, which must be independent. */
static inline dense reference_basis(dense m, dense r)
{
    dense l = dense_product(m, false, r);
    for (size_t k = 0; k < l.columns; k++) {
        for (size_t j = 0; j < k; j++) {
            double along = column_dot(l, j, k);
            for (size_t i = 0; i < l.rows; i++)
                l.at[i * l.columns + k] -= along * l.at[i * l.columns + j];
        }
        double length = sqrt(column_dot(l, k, k));
        for (size_t i = 0; i < l.rows; i++)
            l.at[i * l.columns + k] /= length;
    }
    return l;
}

/* l l^T m */
static inline dense reference_projection(dense l, dense m)
{
    dense coefficients = dense_product(l, true, m);
    dense projection = dense_product(l, false, coefficients);
    free(coefficients.at);
    return projection;
}

#endif
