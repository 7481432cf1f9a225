/* Where rows have their own scales, a tensor is converted a slab of rows at a time, which keeps the
 * work in the cache and the memory small. The result is that of converting it whole. */
#ifndef GSQ_TOOLS_QUANTIZE_SLAB_H
#define GSQ_TOOLS_QUANTIZE_SLAB_H

#include "tools/quantize/model.h"

typedef struct {
    gsq_tensor tensor;  /* without data */
    size_t count, done; /* elements in it, and up to its end */
    file_span plain, parts[PARTS];
} slab;

/* Moves on from `at`, which starts as {0}. The last slab has `done` equal to the tensor's count. */
gsq_status slab_next(const model_tensor *whole, slab *at);

/* The most memory that converting a slab takes, in either direction. */
uint64_t slab_memory(const slab *at);

#endif
