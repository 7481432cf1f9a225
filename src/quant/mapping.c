#include "quant/mapping.h"

#include "base/memory.h"
#include "quant/range.h"

#include <float.h>
#include <stdlib.h>

/* Up to this many values under one parameter are searched themselves; more, as a histogram. */
enum { MAX_GATHERED = 1 << 16 };

gsq_status gsq_mapping_alloc(const gsq_scheme *scheme, const gsq_param_layout *layout,
                             gsq_mapping *mapping)
{
    float *both = gsq_calloc(layout->params, 2 * sizeof *both);
    if (!both)
        return GSQ_ERR_MEMORY;
    *mapping = (gsq_mapping){*scheme, *layout, both, both + layout->params};
    return GSQ_OK;
}

void gsq_mapping_free(gsq_mapping *mapping)
{
    free(mapping->scale);
    mapping->scale = mapping->zero = NULL;
}

gsq_quant_grid gsq_mapping_grid(const gsq_mapping *mapping, size_t at, size_t *length)
{
    gsq_stretch stretch = gsq_param_layout_stretch(&mapping->layout, at, *length);
    gsq_quant_grid grid = gsq_scheme_grid(&mapping->scheme, mapping->scale + stretch.param,
                                          mapping->zero + stretch.param);
    grid.each = stretch.each;
    *length = stretch.length;
    return grid;
}

static void set_param(gsq_mapping *mapping, size_t index, gsq_qparam param)
{
    mapping->scale[index] = param.scale;
    mapping->zero[index] = (float)param.zero_point;
}

gsq_status gsq_param_layout_bounds(const gsq_param_layout *layout, const gsq_source *source,
                                   float *low, float *high)
{
    for (size_t i = 0; i < layout->params; i++) {
        low[i] = source->count ? INFINITY : 0;
        high[i] = -low[i];
    }
    float scratch[GSQ_TILE];
    for (size_t at = 0; at < source->count;) {
        gsq_stretch part = gsq_param_layout_stretch(layout, at, GSQ_TILE);
        const float *values = gsq_source_read(source, at, part.length, scratch);
        gsq_interval range;
        if (!source->quant->bounds(part.length, values, &range))
            return gsq_source_not_finite(source);
        if (part.each) {
            source->quant->extend(part.length, values, low + part.param, high + part.param);
        } else {
            low[part.param] = gsq_lane_min(range.low, low[part.param]);
            high[part.param] = gsq_lane_max(range.high, high[part.param]);
        }
        at += part.length;
    }
    return GSQ_OK;
}

/* Chooses by the scheme's method from the values under one parameter, which span `full`. */
static gsq_interval search_param(const gsq_mapping *mapping, const gsq_source *source, size_t param,
                                 gsq_interval full, float *gathered, gsq_histogram *histogram)
{
    const gsq_param_layout *layout = &mapping->layout;
    size_t column = param % layout->runs * layout->run, used = 0;
    size_t length = gsq_min(layout->run, layout->row - column);
    size_t first = param / layout->runs * layout->row + column;
    size_t rows = layout->repeats ? source->count / layout->row : 1;
    bool large = rows * length > MAX_GATHERED;
    if (large)
        memset(histogram, 0, sizeof *histogram);
    for (size_t row = 0; row < rows; row++) {
        GSQ_EACH_TILE(at, n, length)
        {
            if (used + n > MAX_GATHERED) {
                gsq_histogram_add(histogram, source->quant, used, gathered, full);
                used = 0;
            }
            float *to = gathered + used;
            memmove(to, gsq_source_read(source, first + row * layout->row + at, n, to),
                    n * sizeof *to);
            used += n;
        }
    }
    if (large) {
        gsq_histogram_add(histogram, source->quant, used, gathered, full);
        return gsq_range_of_histogram(&mapping->scheme, histogram);
    }
    gsq_range_of_block(source->quant, &mapping->scheme, used, gathered, &full);
    return full;
}

static gsq_status choose_params(gsq_mapping *mapping, const gsq_source *source)
{
    /* The two arrays hold the ranges until the parameters replace them. */
    GSQ_TRY(gsq_param_layout_bounds(&mapping->layout, source, mapping->scale, mapping->zero));
    struct {
        gsq_histogram histogram;
        float gathered[MAX_GATHERED];
    } *scratch = NULL;
    if (!gsq_range_is_plain(mapping->scheme.method) && source->count &&
        !(scratch = gsq_calloc(1, sizeof *scratch)))
        return GSQ_ERR_MEMORY;
    for (size_t i = 0; i < mapping->layout.params; i++) {
        gsq_interval range = {mapping->scale[i], mapping->zero[i]};
        if (scratch)
            range = search_param(mapping, source, i, range, scratch->gathered, &scratch->histogram);
        set_param(mapping, i, gsq_scheme_param(&mapping->scheme, range));
    }
    free(scratch);
    return GSQ_OK;
}

gsq_status gsq_mapping_check_scale(const char *name, size_t index, float scale, gsq_status failure)
{
    if (scale >= FLT_MIN && scale <= FLT_MAX)
        return GSQ_OK;
    return GSQ_FAIL(failure,
                    "scale %zu of tensor '%.200s' is %g; it must be finite and at least %g", index,
                    name, scale, FLT_MIN);
}

static gsq_status take_params(gsq_mapping *mapping, const gsq_source *source,
                              const gsq_qparam *params, size_t count)
{
    const gsq_scheme *scheme = &mapping->scheme;
    size_t needed = mapping->layout.params;
    GSQ_QUANT_NEED(count == needed || (count && !source->count),
                   "tensor '%.200s' takes %zu parameters under this scheme, not %zu", source->name,
                   needed, count);
    int32_t low = scheme->symmetric ? gsq_scheme_middle(scheme) : gsq_scheme_lowest(scheme);
    int32_t high = scheme->symmetric ? low : gsq_scheme_highest(scheme);
    for (size_t i = 0; i < needed; i++) {
        GSQ_TRY(gsq_mapping_check_scale(source->name, i, params[i].scale, GSQ_ERR_ARGUMENT));
        GSQ_QUANT_NEED(params[i].zero_point >= low && params[i].zero_point <= high,
                       "zero point %zu of tensor '%.200s' is %d; this %ssymmetric scheme takes "
                       "%d to %d",
                       i, source->name, params[i].zero_point, scheme->symmetric ? "" : "a", low,
                       high);
        set_param(mapping, i, params[i]);
    }
    return GSQ_OK;
}

static gsq_status lay_out(const gsq_source *source, const gsq_scheme *given, gsq_scheme *scheme,
                          gsq_param_layout *layout)
{
    GSQ_TRY(gsq_scheme_read(given, scheme));
    return gsq_param_layout_make(scheme, source->tensor, source->count, layout);
}

gsq_status gsq_mapping_make(const gsq_source *source, const gsq_scheme *scheme,
                            const gsq_qparam *params, size_t count, gsq_mapping *mapping)
{
    gsq_scheme checked;
    gsq_param_layout layout;
    GSQ_TRY(lay_out(source, scheme, &checked, &layout));
    GSQ_TRY(gsq_mapping_alloc(&checked, &layout, mapping));
    gsq_status status = params          ? take_params(mapping, source, params, count)
                        : layout.params ? choose_params(mapping, source)
                                        : GSQ_OK;
    if (status != GSQ_OK)
        gsq_mapping_free(mapping);
    return status;
}

gsq_status gsq_mapping_check_values(const gsq_mapping *mapping, const gsq_source *source)
{
    if (mapping->scheme.type != GSQ_QUANT_FP16)
        return gsq_source_check_finite(source);
    gsq_interval range;
    GSQ_TRY(gsq_source_bounds(source, &range));
    float largest = gsq_interval_magnitude(range);
    GSQ_QUANT_NEED(isfinite(gsq_from_f16(gsq_to_f16(largest))),
                   "tensor '%.200s' reaches %g, beyond the 65504 of fp16", source->name, largest);
    return GSQ_OK;
}

gsq_status gsq_params_reserve(const gsq_qparam *params, size_t *count, size_t needed)
{
    GSQ_QUANT_NEED_POINTER(count);
    GSQ_QUANT_NEED(!params || *count >= needed, "there are %zu parameters, but room for only %zu",
                   needed, *count);
    *count = needed;
    return GSQ_OK;
}

gsq_status gsq_mapping_export(const gsq_mapping *mapping, gsq_qparam *params, size_t *count)
{
    GSQ_TRY(gsq_params_reserve(params, count, mapping->layout.params));
    for (size_t i = 0; params && i < *count; i++)
        params[i] = (gsq_qparam){mapping->scale[i], (int32_t)mapping->zero[i]};
    return GSQ_OK;
}

static gsq_status choose_and_export(const gsq_source *source, const gsq_scheme *scheme,
                                    gsq_qparam *params, size_t *count)
{
    gsq_mapping mapping;
    if (!params) {
        GSQ_TRY(lay_out(source, scheme, &mapping.scheme, &mapping.layout));
        return gsq_params_reserve(NULL, count, mapping.layout.params);
    }
    GSQ_TRY(gsq_mapping_make(source, scheme, NULL, 0, &mapping));
    gsq_status status = gsq_mapping_export(&mapping, params, count);
    gsq_mapping_free(&mapping);
    return status;
}

gsq_status gsq_choose_params(const gsq_tensor *tensor, const gsq_scheme *scheme, gsq_qparam *params,
                             size_t *count)
{
    gsq_source source;
    GSQ_TRY(gsq_source_open(tensor, &source));
    GSQ_QUANT_RETURN(choose_and_export(&source, scheme, params, count));
}
