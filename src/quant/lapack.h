/* LAPACK and BLAS, opened at their first use, so that the library links neither. */
#ifndef GSQ_QUANT_LAPACK_H
#define GSQ_QUANT_LAPACK_H

#include <gradsqueeze/types.h>

/* Fortran's conventions: matrices are stored by columns, and the lengths of the letters come last.
 */
typedef void gsq_blas_triangular(const char *side, const char *half, const char *transpose,
                                 const char *diagonal, const int *m, const int *n,
                                 const float *alpha, const float *a, const int *lda, float *b,
                                 const int *ldb, size_t, size_t, size_t, size_t);

typedef struct {
    void (*sgemm)(const char *transpose_a, const char *transpose_b, const int *m, const int *n,
                  const int *k, const float *alpha, const float *a, const int *lda, const float *b,
                  const int *ldb, const float *beta, float *c, const int *ldc, size_t, size_t);
    gsq_blas_triangular *strmm, *strsm;
    void (*spotrf)(const char *half, const int *n, float *a, const int *lda, int *info, size_t);
    void (*strtri)(const char *half, const char *diagonal, const int *n, float *a, const int *lda,
                   int *info, size_t, size_t);
} gsq_lapack;

/* The library that GSQ_LAPACK names, or else the system's. It stays loaded. */
gsq_status gsq_lapack_open(gsq_lapack *lapack);

#endif
