/* Between the caller's buffers and the floats, or doubles, that collectives work on. `first` counts
 * from the start of the whole tensor. */
#ifndef GSQ_TENSOR_VALUES_H
#define GSQ_TENSOR_VALUES_H

#include "codecs/registry.h"
#include "kernels/array.h"
#include "tensor/item.h"

/* An item that sums n floats exactly, in place. */
gsq_item gsq_item_exact(float *values, size_t n);
/* The same, of one that is all zeros. */
void gsq_item_make_exact(gsq_item *item, float *values, size_t n);

static inline bool gsq_item_is_exact(const gsq_item *item)
{
    return item->codec == &gsq_codec_none;
}

/* Doubles that travel exactly stay doubles. Momentum is held in fp32, so it rules that out. */
static inline bool gsq_item_is_wide(const gsq_item *item)
{
    return item->buffers.dtype == GSQ_F64 && gsq_item_is_exact(item) && !item->pre.velocity;
}

static inline size_t gsq_item_width(const gsq_item *item)
{
    return gsq_item_is_wide(item) ? sizeof(double) : sizeof(float);
}

/* Elements of the item's input or output buffer as floats: in scratch, or where they lie. Of all
 * functions here, only this and gsq_values_fill_gpu_nan take buffers on a GPU. */
const float *gsq_values_floats(const gsq_array_kernels *kernels, const gsq_item *item,
                               const void *buffer, size_t first, size_t n, float *scratch);

/* This rank's input, clipped: in scratch, or where it already lies. */
const void *gsq_values_load(const gsq_array_kernels *kernels, const gsq_item *item, size_t first,
                            size_t n, void *scratch);

/* The caller's output buffer, if it holds these elements in the working type; else NULL. */
void *gsq_values_place(const gsq_item *item, size_t first, size_t n);

/* Divides and converts sums into the output, dropping those outside this rank's shard. */
void gsq_values_store(const gsq_array_kernels *kernels, const gsq_item *item, size_t first,
                      size_t n, const void *sums);

void gsq_values_add(const gsq_array_kernels *kernels, const gsq_item *item, size_t n, const void *a,
                    const void *b, void *sum);
bool gsq_doubles_finite(size_t n, const double *values);
bool gsq_values_finite(const gsq_array_kernels *kernels, const gsq_item *item, size_t n,
                       const void *values);
/* Both of those: returns whether the sums are finite. */
bool gsq_values_add_and_check(const gsq_array_kernels *kernels, const gsq_item *item, size_t n,
                              const void *a, const void *b, void *sum);
void gsq_values_fill_nan(const gsq_item *item, size_t n, void *values);

/* Queues NaN for these elements of the output. */
void gsq_values_fill_gpu_nan(const gsq_item_buffers *buffers, size_t first, size_t n);

/* Where the input or the output has that element. */
const void *gsq_values_input_at(const gsq_item_buffers *buffers, size_t first);
void *gsq_values_output_at(const gsq_item_buffers *buffers, size_t first);

/* Where the output of an all-gather has that rank's shard. */
static inline char *gsq_values_shard_at(const gsq_item_buffers *buffers, size_t rank)
{
    return buffers->stride ? (char *)buffers->output + rank * buffers->stride
                           : gsq_values_output_at(buffers, buffers->limits[rank]);
}

#endif
