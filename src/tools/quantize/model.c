#include "tools/quantize/model.h"

#include "quant/pack.h"
#include "quant/scheme.h"

#include <stdlib.h>
#include <string.h>

const char *const part_names[] = {"codes", "scales", "zero_points"};
const char *const code_type_names[] = {"int", "uint", "fp16"};
const char *const granularity_names[] = {"tensor", "channel", "group"};

void model_free(model *old)
{
    for (size_t i = 0; old->restoring && i < old->count; i++)
        free(old->tensors[i].plain.name);
    free(old->tensors);
    free(old->separator);
    *old = (model){0};
}

bool entry_is_quantisable(const tensor_entry *entry)
{
    return entry->type->quantisable && entry->count && entry->ndim <= GSQ_MAX_DIMS &&
           strlen(entry->name) < GSQ_MAX_NAME;
}

gsq_tensor entry_as_tensor(const tensor_entry *entry)
{
    gsq_tensor tensor = {.name = entry->name, .dtype = entry->type->dtype, .ndim = entry->ndim};
    for (int d = 0; d < entry->ndim; d++)
        tensor.shape[d] = entry->shape[d];
    return tensor;
}

gsq_status parts_measure(const gsq_tensor *tensor, size_t count, const gsq_scheme *scheme,
                         file_span parts[PARTS])
{
    gsq_param_layout layout;
    GSQ_TRY(gsq_param_layout_make(scheme, tensor, count, &layout));
    parts[PART_CODES].bytes = gsq_packed_bytes(count, scheme->bits);
    parts[PART_SCALES].bytes = layout.params * sizeof(float);
    parts[PART_ZERO_POINTS].bytes =
        scheme->symmetric ? 0 : gsq_packed_bytes(layout.params, scheme->bits);
    return GSQ_OK;
}

/* NULL for codes that are narrower or wider than any type. */
static const char *code_type(const gsq_scheme *scheme)
{
    bool is_signed = scheme->type == GSQ_QUANT_INT;
    if (scheme->type == GSQ_QUANT_FP16)
        return "F16";
    if (scheme->bits == 16)
        return is_signed ? "I16" : "U16";
    if (scheme->bits == 8)
        return is_signed ? "I8" : "U8";
    return NULL;
}

tensor_entry part_as_entry(const model_tensor *tensor, part_kind part)
{
    const char *type = part == PART_SCALES ? "F32" : code_type(&tensor->scheme);
    tensor_entry entry = tensor->plain;
    entry.type = element_type_named(type ? type : "U8");
    entry.offset = tensor->parts[part].offset;
    entry.bytes = tensor->parts[part].bytes;
    entry.count = entry.bytes * 8 / entry.type->bits;
    if (part != PART_CODES || !type) {
        entry.ndim = 1;
        entry.shape[0] = entry.count;
    }
    return entry;
}

uint64_t packed_bytes(const model_tensor *tensor)
{
    uint64_t bytes = 0;
    for (int part = 0; part < PARTS; part++)
        bytes += tensor->parts[part].bytes;
    return bytes;
}

bool has_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}
