#include "quant/source.h"

#include "base/tensor.h"
#include "gpu/driver.h"

#include <float.h>

gsq_status gsq_source_open(const gsq_tensor *tensor, gsq_source *source)
{
    GSQ_QUANT_NEED_POINTER(tensor);
    gsq_simd simd = gsq_simd_best();
    *source = (gsq_source){.tensor = tensor,
                           .name = tensor->name ? tensor->name : "(unnamed)",
                           .array = gsq_array_kernels_for(simd),
                           .quant = gsq_quant_kernels_for(simd)};
    GSQ_TRY(gsq_tensor_check(tensor, &source->count));
    return gsq_need_cpu_access(tensor->data, "the tensor");
}

gsq_status gsq_source_open_named(const gsq_tensor *tensor, gsq_source *source)
{
    GSQ_TRY(gsq_source_open(tensor, source));
    GSQ_QUANT_NEED(tensor->name, "the tensor needs a name");
    return GSQ_OK;
}

static void *element(const gsq_source *source, void *data, size_t at)
{
    return (char *)data + at * gsq_dtype_size(source->tensor->dtype);
}

const float *gsq_source_read(const gsq_source *source, size_t at, size_t n, float *scratch)
{
    const void *in = element(source, source->tensor->data, at);
    if (source->tensor->dtype == GSQ_F32)
        return in;
    source->array->widen(n, in, source->tensor->dtype, scratch);
    return scratch;
}

float *gsq_source_target(const gsq_source *source, void *out, size_t at, float *scratch)
{
    return source->tensor->dtype == GSQ_F32 ? element(source, out, at) : scratch;
}

void gsq_source_write(const gsq_source *source, void *out, size_t at, size_t n, const float *tile)
{
    if (tile != element(source, out, at))
        source->array->narrow(n, tile, 1, source->tensor->dtype, element(source, out, at));
}

void gsq_source_round(const gsq_source *source, gsq_dtype dtype, size_t n, const float *in,
                      float *out)
{
    uint16_t halves[GSQ_TILE];
    source->array->narrow(n, in, 1, dtype, halves);
    source->array->widen(n, halves, dtype, out);
}

void gsq_source_zero(const gsq_source *source, size_t at)
{
    void *data = source->tensor->data;
    switch (source->tensor->dtype) {
    case GSQ_F32: ((float *)data)[at] = 0; break;
    case GSQ_F64: ((double *)data)[at] = 0; break;
    default: ((uint16_t *)data)[at] = 0;
    }
}

float gsq_source_limit(const gsq_source *source)
{
    switch (source->tensor->dtype) {
    case GSQ_F16: return 0x1.ffcp15F;
    case GSQ_BF16: return 0x1.fep127F;
    default: return FLT_MAX;
    }
}

gsq_status gsq_source_not_finite(const gsq_source *source)
{
    return GSQ_FAIL(GSQ_ERR_ARGUMENT, "tensor '%.200s' holds NaN or Inf%s", source->name,
                    source->tensor->dtype == GSQ_F64 ? ", or a value too large for f32" : "");
}

gsq_status gsq_source_bounds(const gsq_source *source, gsq_interval *range)
{
    float scratch[GSQ_TILE];
    *range = (gsq_interval){0, 0};
    GSQ_EACH_TILE(at, n, source->count)
    {
        gsq_interval tile;
        if (!source->quant->bounds(n, gsq_source_read(source, at, n, scratch), &tile))
            return gsq_source_not_finite(source);
        *range = at ? gsq_interval_join(*range, tile) : tile;
    }
    return GSQ_OK;
}

gsq_status gsq_source_check_finite(const gsq_source *source)
{
    float scratch[GSQ_TILE];
    GSQ_EACH_TILE(at, n, source->count)
    {
        if (!source->array->all_finite(n, gsq_source_read(source, at, n, scratch)))
            return gsq_source_not_finite(source);
    }
    return GSQ_OK;
}

gsq_status gsq_source_match(const gsq_source *source, const gsq_tensor *other)
{
    const gsq_tensor *tensor = source->tensor;
    if (tensor->ndim == other->ndim &&
        !memcmp(tensor->shape, other->shape, (size_t)tensor->ndim * sizeof *tensor->shape))
        return GSQ_OK;
    char first[GSQ_ERROR_SIZE / 2], second[GSQ_ERROR_SIZE / 2];
    gsq_tensor_describe(tensor, first, sizeof first);
    gsq_tensor_describe(other, second, sizeof second);
    return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the shapes of %s and %s differ", first, second);
}
