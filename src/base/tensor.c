#include "base/tensor.h"

#include "base/error.h"

#include <stdio.h>
#include <string.h>

const char *gsq_dtype_name(gsq_dtype dtype)
{
    static const char *const names[] = {"f32", "f64", "f16", "bf16"};
    return gsq_dtype_size(dtype) ? names[dtype] : "unknown";
}

static const char *label(const gsq_tensor *tensor)
{
    return tensor->name ? tensor->name : "(unnamed)";
}

static gsq_status count_elements(const gsq_tensor *tensor, size_t *count)
{
    size_t product = 1;
    int too_large = 0;
    for (int d = 0; d < tensor->ndim; d++) {
        if (tensor->shape[d] == 0) {
            *count = 0;
            return GSQ_OK;
        }
        too_large |= __builtin_mul_overflow(product, tensor->shape[d], &product);
    }
    if (too_large || product > GSQ_MAX_ELEMENTS)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT,
                        "the shape of tensor '%.200s' overflows the limit of 2^48 elements",
                        label(tensor));
    *count = product;
    return GSQ_OK;
}

gsq_status gsq_tensor_check(const gsq_tensor *tensor, size_t *count)
{
    const char *name = label(tensor);
    size_t width = gsq_dtype_size(tensor->dtype);
    if (strnlen(name, GSQ_MAX_NAME + 1) > GSQ_MAX_NAME)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the name '%.60s...' is longer than %d bytes", name,
                        GSQ_MAX_NAME);
    if (!width)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "tensor '%.200s' has the unknown data type %d", name,
                        (int)tensor->dtype);
    if (tensor->ndim < 0 || tensor->ndim > GSQ_MAX_DIMS)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "tensor '%.200s' has ndim %d; the range is 0 to %d", name,
                        tensor->ndim, GSQ_MAX_DIMS);
    if (tensor->flags || tensor->reserved[0] || tensor->reserved[1] || tensor->reserved[2])
        return GSQ_FAIL(GSQ_ERR_ARGUMENT,
                        "the flags and reserved fields of tensor '%.200s' must be zero", name);
    GSQ_TRY(count_elements(tensor, count));
    if (*count && !tensor->data)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "tensor '%.200s' has a NULL buffer", name);
    if (*count && (uintptr_t)tensor->data % width)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the buffer of tensor '%.200s' is not aligned for %s",
                        name, gsq_dtype_name(tensor->dtype));
    return GSQ_OK;
}

void gsq_tensor_describe(const gsq_tensor *tensor, char *text, size_t size)
{
    char shape[GSQ_MAX_DIMS * 22] = "";
    int used = 0;
    for (int d = 0; d < tensor->ndim; d++)
        used += snprintf(shape + used, sizeof shape - (size_t)used, "%s%zu", d ? "," : "",
                         tensor->shape[d]);
    snprintf(text, size, "'%.200s' %s[%s]", label(tensor), gsq_dtype_name(tensor->dtype), shape);
}
