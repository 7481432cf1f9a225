/* Checking and describing a caller's tensor. */
#ifndef GSQ_BASE_TENSOR_H
#define GSQ_BASE_TENSOR_H

#include <gradsqueeze/types.h>

#include <stdbool.h>

/* The largest tensor: 2^48 elements, so that sizes in bytes cannot overflow. */
#define GSQ_MAX_ELEMENTS ((size_t)1 << 48)

/* 0 for an unknown type. */
static inline size_t gsq_dtype_size(gsq_dtype dtype)
{
    switch (dtype) {
    case GSQ_F32: return 4;
    case GSQ_F64: return 8;
    case GSQ_F16:
    case GSQ_BF16: return 2;
    }
    return 0;
}

/* Leading dimensions of 1 are passed over while two remain. 0 unless there are several rows. */
static inline size_t gsq_row_width(size_t count, int ndim, const size_t *shape)
{
    for (int d = 0; d + 1 < ndim; d++)
        if (shape[d] > 1)
            return count / shape[d];
    return 0;
}

const char *gsq_dtype_name(gsq_dtype dtype);

/* Checks name length, type, shape, pointer and reserved fields, and gives the element count. */
gsq_status gsq_tensor_check(const gsq_tensor *tensor, size_t *count);

/* Writes text such as "'fc.weight' f32[10,256]". The tensor must have passed the check. */
void gsq_tensor_describe(const gsq_tensor *tensor, char *text, size_t size);

static inline bool gsq_buffers_overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes)
{
    return (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

#endif
