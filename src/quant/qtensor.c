#include "quant/qtensor.h"

#include "base/memory.h"
#include "base/tensor.h"
#include "quant/pack.h"

#include <stdlib.h>

static const float unit_scale = 1, no_offset = 0;

static size_t zero_point_bytes(const gsq_scheme *scheme, const gsq_param_layout *layout)
{
    return scheme->symmetric ? 0 : gsq_packed_bytes(layout->params, scheme->bits);
}

/* Zero points are codes, so a grid of whole numbers converts them. */
static void pack_zero_points(gsq_qtensor *quantized)
{
    const gsq_mapping *mapping = &quantized->mapping;
    gsq_quant_grid grid = gsq_scheme_grid(&mapping->scheme, &unit_scale, &no_offset);
    int bits = mapping->scheme.bits;
    uint16_t codes[GSQ_TILE];
    GSQ_EACH_TILE(at, n, mapping->layout.params)
    {
        gsq_quant_kernels_for(gsq_simd_best())->encode(n, mapping->zero + at, &grid, codes);
        gsq_pack(n, codes, bits, quantized->zero_points + gsq_packed_bytes(at, bits));
    }
}

static void unpack_zero_points(const uint8_t *packed, gsq_mapping *mapping)
{
    const gsq_scheme *scheme = &mapping->scheme;
    gsq_quant_grid grid = gsq_scheme_grid(scheme, &unit_scale, &no_offset);
    uint16_t codes[GSQ_TILE];
    GSQ_EACH_TILE(at, n, mapping->layout.params)
    {
        gsq_unpack(n, packed + gsq_packed_bytes(at, scheme->bits), scheme->bits, grid.low < 0,
                   codes);
        gsq_quant_kernels_for(gsq_simd_best())->decode(n, codes, &grid, mapping->zero + at);
    }
}

gsq_status gsq_qtensor_alloc(const gsq_tensor *original, size_t count, const gsq_mapping *mapping,
                             gsq_qtensor **quantized)
{
    gsq_qtensor *made = gsq_calloc(1, sizeof *made);
    if (!made)
        return GSQ_ERR_MEMORY;
    made->original = *original;
    made->original.data = NULL;
    made->original.name = original->name ? gsq_strdup(original->name) : NULL;
    made->count = count;
    made->code_bytes = gsq_packed_bytes(count, mapping->scheme.bits);
    made->zero_point_bytes = zero_point_bytes(&mapping->scheme, &mapping->layout);
    made->codes = gsq_array_alloc_unset(made->code_bytes, 1);
    made->zero_points = gsq_calloc(made->zero_point_bytes, 1);
    if ((original->name && !made->original.name) || !made->codes || !made->zero_points ||
        gsq_mapping_alloc(&mapping->scheme, &mapping->layout, &made->mapping) != GSQ_OK) {
        gsq_qtensor_destroy(&made);
        return GSQ_ERR_MEMORY;
    }
    memcpy(made->mapping.scale, mapping->scale, mapping->layout.params * sizeof(float));
    memcpy(made->mapping.zero, mapping->zero, mapping->layout.params * sizeof(float));
    if (made->zero_point_bytes)
        pack_zero_points(made);
    *quantized = made;
    return GSQ_OK;
}

void gsq_qtensor_destroy(gsq_qtensor **quantized)
{
    if (!quantized || !*quantized)
        return;
    gsq_qtensor *old = *quantized;
    gsq_mapping_free(&old->mapping);
    gsq_array_free(old->codes);
    free(old->zero_points);
    free((char *)old->original.name);
    free(old);
    *quantized = NULL;
}

static bool encode_tile(gsq_qtensor *quantized, const gsq_source *source, size_t at, size_t n)
{
    const gsq_scheme *scheme = &quantized->mapping.scheme;
    float scratch[GSQ_TILE];
    uint16_t loose[GSQ_TILE];
    const float *values = gsq_source_read(source, at, n, scratch);
    uint8_t *packed = quantized->codes + gsq_packed_bytes(at, scheme->bits);
    if (scheme->type == GSQ_QUANT_FP16) {
        source->array->narrow(n, values, 1, GSQ_F16, packed);
        return true;
    }
    uint8_t *codes = scheme->bits % 8 ? (uint8_t *)loose : packed;
    for (size_t i = 0, length; (length = n - i) > 0; i += length) {
        gsq_quant_grid grid = gsq_mapping_grid(&quantized->mapping, at + i, &length);
        if (!source->quant->encode(length, values + i, &grid, codes + (i << grid.wide)))
            return false;
    }
    if (codes != packed)
        gsq_pack(n, codes, scheme->bits, packed);
    return true;
}

gsq_status gsq_qtensor_encode(const gsq_source *source, const gsq_mapping *mapping,
                              gsq_qtensor **quantized)
{
    if (mapping->scheme.type == GSQ_QUANT_FP16)
        GSQ_TRY(gsq_mapping_check_values(mapping, source));
    gsq_qtensor *made;
    GSQ_TRY(gsq_qtensor_alloc(source->tensor, source->count, mapping, &made));
    /* Floats that become whole bytes need no scratch, so nothing limits their tile. */
    bool direct = source->tensor->dtype == GSQ_F32 && mapping->scheme.bits % 8 == 0;
    size_t tile = direct ? source->count : GSQ_TILE;
    for (size_t at = 0; at < source->count; at += tile) {
        if (!encode_tile(made, source, at, gsq_min(tile, source->count - at))) {
            gsq_qtensor_destroy(&made);
            return gsq_source_not_finite(source);
        }
    }
    *quantized = made;
    return GSQ_OK;
}

static gsq_status quantize(const gsq_source *source, const gsq_scheme *scheme,
                           const gsq_qparam *params, size_t count, gsq_qtensor **quantized)
{
    gsq_mapping mapping;
    GSQ_TRY(gsq_mapping_make(source, scheme, params, count, &mapping));
    gsq_status status = gsq_qtensor_encode(source, &mapping, quantized);
    gsq_mapping_free(&mapping);
    return status;
}

gsq_status gsq_quantize(const gsq_tensor *tensor, const gsq_scheme *scheme,
                        const gsq_qparam *params, size_t count, gsq_qtensor **quantized)
{
    gsq_source source;
    GSQ_QUANT_NEED_POINTER(quantized);
    GSQ_TRY(gsq_source_open(tensor, &source));
    GSQ_QUANT_RETURN(quantize(&source, scheme, params, count, quantized));
}

void gsq_qtensor_decode(const gsq_qtensor *quantized, const gsq_source *like, size_t at, size_t n,
                        float *out)
{
    const gsq_scheme *scheme = &quantized->mapping.scheme;
    const uint8_t *codes = quantized->codes + gsq_packed_bytes(at, scheme->bits);
    if (scheme->type == GSQ_QUANT_FP16) {
        like->array->widen(n, codes, GSQ_F16, out);
        return;
    }
    uint16_t loose[GSQ_TILE];
    if (scheme->bits % 8) {
        gsq_unpack(n, codes, scheme->bits, scheme->type == GSQ_QUANT_INT, loose);
        codes = (const uint8_t *)loose;
    }
    for (size_t i = 0, length; (length = n - i) > 0; i += length) {
        gsq_quant_grid grid = gsq_mapping_grid(&quantized->mapping, at + i, &length);
        grid.limit = gsq_source_limit(like);
        like->quant->decode(length, codes + (i << grid.wide), &grid, out + i);
    }
}

static gsq_status dequantize(const gsq_qtensor *quantized, const gsq_source *out)
{
    GSQ_TRY(gsq_source_match(out, &quantized->original));
    float scratch[GSQ_TILE];
    GSQ_EACH_TILE(at, n, out->count)
    {
        float *target = gsq_source_target(out, out->tensor->data, at, scratch);
        gsq_qtensor_decode(quantized, out, at, n, target);
        gsq_source_write(out, out->tensor->data, at, n, target);
    }
    return GSQ_OK;
}

gsq_status gsq_dequantize(const gsq_qtensor *quantized, const gsq_tensor *out)
{
    gsq_source source;
    GSQ_QUANT_NEED_POINTER(quantized);
    GSQ_TRY(gsq_source_open(out, &source));
    GSQ_QUANT_RETURN(dequantize(quantized, &source));
}

size_t gsq_qtensor_bytes(const gsq_qtensor *quantized)
{
    return quantized->code_bytes + quantized->mapping.layout.params * sizeof(float) +
           quantized->zero_point_bytes;
}

gsq_status gsq_qtensor_get_parts(const gsq_qtensor *quantized, gsq_qtensor_parts *parts)
{
    GSQ_QUANT_NEED_POINTER(quantized);
    GSQ_QUANT_NEED_SIZED(parts);
    size_t bytes = gsq_qtensor_bytes(quantized);
    size_t original = quantized->count * gsq_dtype_size(quantized->original.dtype);
    *parts = (gsq_qtensor_parts){.size = parts->size,
                                 .scheme = &quantized->mapping.scheme,
                                 .original = quantized->original,
                                 .codes = quantized->codes,
                                 .code_bytes = quantized->code_bytes,
                                 .scales = quantized->mapping.scale,
                                 .scale_count = quantized->mapping.layout.params,
                                 .zero_points = quantized->zero_points,
                                 .zero_point_bytes = quantized->zero_point_bytes,
                                 .bytes = bytes,
                                 .ratio = gsq_size_ratio(original, bytes)};
    return GSQ_OK;
}

static gsq_status check_part(const gsq_source *source, const char *what, const void *data,
                             size_t given, size_t needed)
{
    GSQ_QUANT_NEED(given == needed, "tensor '%.200s' has %zu %s, but its shape and scheme take %zu",
                   source->name, given, what, needed);
    GSQ_QUANT_NEED(data || !needed, "the %s of tensor '%.200s' are NULL", what, source->name);
    return GSQ_OK;
}

/* Everything that can be checked before allocating. `source` only describes the tensor. */
static gsq_status check_parts(const gsq_qtensor_parts *parts, const gsq_source *source,
                              gsq_scheme *scheme, gsq_param_layout *layout)
{
    GSQ_TRY(gsq_scheme_read(parts->scheme, scheme));
    GSQ_TRY(gsq_param_layout_make(scheme, source->tensor, source->count, layout));
    GSQ_TRY(check_part(source, "bytes of codes", parts->codes, parts->code_bytes,
                       gsq_packed_bytes(source->count, scheme->bits)));
    GSQ_TRY(check_part(source, "scales", parts->scales, parts->scale_count, layout->params));
    GSQ_TRY(check_part(source, "bytes of zero points", parts->zero_points, parts->zero_point_bytes,
                       zero_point_bytes(scheme, layout)));
    for (size_t i = 0; i < layout->params; i++)
        GSQ_TRY(gsq_mapping_check_scale(source->name, i, parts->scales[i], GSQ_ERR_FORMAT));
    const uint8_t *bytes = parts->codes;
    for (size_t i = 0; scheme->type == GSQ_QUANT_FP16 && i < source->count; i++)
        if (!isfinite(gsq_from_f16((uint16_t)(bytes[2 * i + 1] << 8))))
            return gsq_source_not_finite(source);
    return GSQ_OK;
}

static gsq_status from_parts(const gsq_qtensor_parts *parts, gsq_qtensor **quantized)
{
    static double no_data; /* lets the description pass as a tensor */
    gsq_tensor original = parts->original;
    original.data = &no_data;
    gsq_source source;
    gsq_scheme scheme;
    gsq_param_layout layout;
    if (gsq_source_open(&original, &source) != GSQ_OK ||
        check_parts(parts, &source, &scheme, &layout) != GSQ_OK)
        return GSQ_ERR_FORMAT;
    gsq_mapping mapping;
    GSQ_TRY(gsq_mapping_alloc(&scheme, &layout, &mapping));
    for (size_t i = 0; i < layout.params; i++) {
        mapping.scale[i] = parts->scales[i];
        mapping.zero[i] = (float)gsq_scheme_middle(&scheme);
    }
    if (parts->zero_point_bytes)
        unpack_zero_points(parts->zero_points, &mapping);
    gsq_status status = gsq_qtensor_alloc(&original, source.count, &mapping, quantized);
    gsq_mapping_free(&mapping);
    if (status == GSQ_OK && parts->code_bytes)
        memcpy((*quantized)->codes, parts->codes, parts->code_bytes);
    return status;
}

gsq_status gsq_qtensor_from_parts(const gsq_qtensor_parts *parts, gsq_qtensor **quantized)
{
    GSQ_QUANT_NEED_SIZED(parts);
    GSQ_QUANT_NEED_POINTER(quantized);
    GSQ_QUANT_RETURN(from_parts(parts, quantized));
}
