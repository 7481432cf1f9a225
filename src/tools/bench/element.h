/* The four element types, converted here so that results are checked without the library's help. */
#ifndef BENCH_ELEMENT_H
#define BENCH_ELEMENT_H

#include "base/tensor.h"

/* Rounds to nearest. The values must lie within the type's range. */
void elements_store(void *to, gsq_dtype dtype, const float *from, size_t n);
void elements_load(double *to, const void *from, gsq_dtype dtype, size_t n);

#endif
