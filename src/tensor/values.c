#include "tensor/values.h"

#include "base/numbers.h"
#include "base/tensor.h"
#include "kernels/lane.h"

#include <float.h>
#include <math.h>
#include <string.h>

void gsq_item_make_exact(gsq_item *item, float *values, size_t n)
{
    static const double no_options[GSQ_CODEC_MAX_OPTIONS];
    item->buffers.input = item->buffers.output = values;
    item->buffers.dtype = GSQ_F32;
    item->buffers.count = item->buffers.output_count = item->view.count = n;
    item->codec = &gsq_codec_none;
    item->pre.clip = item->pre.correction = item->post.divisor = 1;
    item->view.size = sizeof item->view;
    item->view.options = no_options;
}

gsq_item gsq_item_exact(float *values, size_t n)
{
    gsq_item item = {0};
    gsq_item_make_exact(&item, values, n);
    return item;
}

const float *gsq_values_floats(const gsq_array_kernels *kernels, const gsq_item *item,
                               const void *buffer, size_t first, size_t n, float *scratch)
{
    const void *values = (const char *)buffer + first * gsq_dtype_size(item->buffers.dtype);
    if (item->buffers.gpu)
        values = gsq_gpu_read(item->buffers.gpu, values, n * gsq_dtype_size(item->buffers.dtype));
    else if (item->buffers.dtype == GSQ_F32)
        return values;
    kernels->widen(n, values, item->buffers.dtype, scratch);
    return scratch;
}

static bool has_working_type(const gsq_item *item)
{
    return item->buffers.dtype == GSQ_F32 || gsq_item_is_wide(item);
}

const void *gsq_values_load(const gsq_array_kernels *kernels, const gsq_item *item, size_t first,
                            size_t n, void *scratch)
{
    const void *values =
        gsq_item_is_wide(item)
            ? (const void *)((const double *)item->buffers.input + first)
            : gsq_values_floats(kernels, item, item->buffers.input, first, n, scratch);
    if (item->pre.clip == 1)
        return values;
    if (gsq_item_is_wide(item))
        for (size_t i = 0; i < n; i++)
            ((double *)scratch)[i] = ((const double *)values)[i] * item->pre.clip;
    else if (item->pre.clip >= FLT_MIN)
        kernels->scale(n, values, (float)item->pre.clip, scratch);
    else
        for (size_t i = 0; i < n; i++)
            ((float *)scratch)[i] = (float)(((const float *)values)[i] * item->pre.clip);
    return scratch;
}

const void *gsq_values_input_at(const gsq_item_buffers *buffers, size_t first)
{
    return (const char *)buffers->input + first * gsq_dtype_size(buffers->dtype);
}

void *gsq_values_output_at(const gsq_item_buffers *buffers, size_t first)
{
    return (char *)buffers->output +
           (first - buffers->output_begin) * gsq_dtype_size(buffers->dtype);
}

void *gsq_values_place(const gsq_item *item, size_t first, size_t n)
{
    bool inside = first >= item->buffers.output_begin &&
                  first + n <= item->buffers.output_begin + item->buffers.output_count;
    return inside && has_working_type(item) ? gsq_values_output_at(&item->buffers, first) : NULL;
}

static void store_in_shard(const gsq_array_kernels *kernels, const gsq_item *item, size_t first,
                           size_t n, const void *sums)
{
    size_t begin = gsq_max(first, item->buffers.output_begin);
    size_t end = gsq_min(first + n, item->buffers.output_begin + item->buffers.output_count);
    if (begin >= end)
        return;
    const void *from = (const char *)sums + (begin - first) * gsq_item_width(item);
    void *to = gsq_values_output_at(&item->buffers, begin);
    if (item->post.divisor == 1 && has_working_type(item)) {
        if (from != to)
            kernels->copy((end - begin) * gsq_item_width(item), from, to);
    } else if (gsq_item_is_wide(item)) {
        for (size_t i = 0; i < end - begin; i++)
            ((double *)to)[i] = ((const double *)from)[i] / item->post.divisor;
    } else {
        kernels->narrow(end - begin, from, item->post.divisor, item->buffers.dtype, to);
    }
}

static void store_saturating(const gsq_array_kernels *kernels, const gsq_item *item, size_t first,
                             size_t n, const float *sums)
{
    enum { RUN = 256 };
    const float limit = GSQ_F16_MAX * item->post.divisor;
    /* Each local owner holds back the excess of its own part only. */
    bool holds = item->post.excess_factor != 0 && first - item->part.begin < item->view.count;
    float fitting[RUN] = {0};
    for (size_t at = 0; at < n; at += RUN) {
        size_t count = gsq_min(RUN, n - at);
        for (size_t i = 0; i < count; i++) {
            float sum = fitting[i] = sums[at + i];
            if (!isfinite(sum) || fabsf(sum) <= limit)
                continue;
            fitting[i] = copysignf(limit, sum);
            atomic_store_explicit(item->post.saturated, true, memory_order_relaxed);
            if (holds)
                item->residual[first + at + i] +=
                    (sum - fitting[i]) / item->post.divisor * item->post.excess_factor;
        }
        store_in_shard(kernels, item, first + at, count, fitting);
    }
}

void gsq_values_store(const gsq_array_kernels *kernels, const gsq_item *item, size_t first,
                      size_t n, const void *sums)
{
    if (!item->post.saturated ||
        kernels->largest(n, sums, GSQ_F32) <= GSQ_F16_MAX * item->post.divisor)
        store_in_shard(kernels, item, first, n, sums);
    else
        store_saturating(kernels, item, first, n, sums);
}

void gsq_values_add(const gsq_array_kernels *kernels, const gsq_item *item, size_t n, const void *a,
                    const void *b, void *sum)
{
    if (gsq_item_is_wide(item))
        kernels->add_f64(n, a, b, sum);
    else
        kernels->add(n, a, b, sum);
}

bool gsq_doubles_finite(size_t n, const double *values)
{
    bool finite = true;
    for (size_t i = 0; i < n; i++)
        finite &= isfinite(values[i]) != 0;
    return finite;
}

bool gsq_values_finite(const gsq_array_kernels *kernels, const gsq_item *item, size_t n,
                       const void *values)
{
    return gsq_item_is_wide(item) ? gsq_doubles_finite(n, values) : kernels->all_finite(n, values);
}

bool gsq_values_add_and_check(const gsq_array_kernels *kernels, const gsq_item *item, size_t n,
                              const void *a, const void *b, void *sum)
{
    if (!gsq_item_is_wide(item))
        return kernels->add_and_check(n, a, b, sum);
    kernels->add_f64(n, a, b, sum);
    return gsq_doubles_finite(n, sum);
}

void gsq_values_fill_nan(const gsq_item *item, size_t n, void *values)
{
    bool wide = gsq_item_is_wide(item);
    for (size_t i = 0; i < n; i++) {
        if (wide)
            ((double *)values)[i] = NAN;
        else
            ((float *)values)[i] = NAN;
    }
}

void gsq_values_fill_gpu_nan(const gsq_item_buffers *buffers, size_t first, size_t n)
{
    uint32_t bits = buffers->dtype == GSQ_F32   ? GSQ_NAN_BITS
                    : buffers->dtype == GSQ_F16 ? gsq_to_f16(NAN)
                                                : gsq_to_bf16(NAN);
    gsq_gpu_fill(buffers->gpu, gsq_values_output_at(buffers, first), bits,
                 gsq_dtype_size(buffers->dtype), n);
}
