/* Reading IDX files of unsigned bytes, the format of MNIST, gzipped or not. */
#ifndef MNIST_IDX_H
#define MNIST_IDX_H

#include "problem.h"

#include <stddef.h>
#include <stdint.h>

enum { IDX_LABELS = 1, IDX_IMAGES = 3 }; /* their numbers of dimensions */

typedef struct {
    size_t shape[IDX_IMAGES];
    uint8_t *values; /* the caller frees them, also after a failure */
} idx_array;

/* Reads at most 2 GiB. */
bool idx_read(const char *path, int dimensions, idx_array *array, problem *p);

#endif
