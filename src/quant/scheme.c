#include "quant/scheme.h"

#include "base/numbers.h"
#include "quant/call.h"

#include <float.h>

gsq_status gsq_scheme_read(const gsq_scheme *given, gsq_scheme *scheme)
{
    *scheme = (gsq_scheme)GSQ_SCHEME_INIT;
    if (!given)
        return GSQ_OK;
    GSQ_QUANT_NEED(given->size == sizeof *given, "start the scheme from GSQ_SCHEME_INIT");
    GSQ_QUANT_NEED((unsigned)given->type <= GSQ_QUANT_FP16, "the scheme's type is unknown");
    if (given->type == GSQ_QUANT_FP16) {
        scheme->type = GSQ_QUANT_FP16;
        scheme->bits = 16;
        return GSQ_OK;
    }
    GSQ_QUANT_NEED(given->bits >= 1 && given->bits <= 16, "bits must be from 1 to 16, not %d",
                   given->bits);
    GSQ_QUANT_NEED(given->bits > 1 || !given->symmetric, "a symmetric scheme needs 2 bits or more");
    GSQ_QUANT_NEED((unsigned)given->per <= GSQ_PER_GROUP, "the scheme's granularity is unknown");
    GSQ_QUANT_NEED((unsigned)given->method <= GSQ_RANGE_AVERAGE, "the scheme's method is unknown");
    GSQ_QUANT_NEED(given->per != GSQ_PER_GROUP || given->group, "group must be at least 1");
    GSQ_QUANT_NEED(given->method != GSQ_RANGE_PERCENTILE ||
                       (given->percentile >= 50 && given->percentile <= 100),
                   "percentile must be from 50 to 100, not %g", given->percentile);
    *scheme = *given;
    return GSQ_OK;
}

gsq_qparam gsq_scheme_param(const gsq_scheme *scheme, gsq_interval range)
{
    double below = gsq_lane_max(-range.low, 0), above = gsq_lane_max(range.high, 0);
    int32_t lowest = gsq_scheme_lowest(scheme), highest = gsq_scheme_highest(scheme);
    int32_t middle = gsq_scheme_middle(scheme);
    double step = scheme->symmetric ? fmax(below, above) / (highest - middle)
                                    : (below + above) / (highest - lowest);
    /* Kernels multiply by the reciprocal, which must be finite. */
    float scale = step > 0 ? (float)fmin(fmax(step, FLT_MIN), FLT_MAX) : 1;
    if (scheme->symmetric)
        return (gsq_qparam){scale, middle};
    return (gsq_qparam){scale, (int32_t)fmin(lowest + rint(below / scale), highest)};
}

gsq_quant_grid gsq_scheme_grid(const gsq_scheme *scheme, const float *scale, const float *zero)
{
    return (gsq_quant_grid){.scale = scale,
                            .zero = zero,
                            .wide = scheme->bits > 8,
                            .low = (float)gsq_scheme_lowest(scheme),
                            .high = (float)gsq_scheme_highest(scheme),
                            .limit = FLT_MAX};
}

gsq_status gsq_param_layout_make(const gsq_scheme *scheme, const gsq_tensor *tensor, size_t count,
                                 gsq_param_layout *layout)
{
    size_t row = gsq_max(count, 1), run = row;
    if (scheme->per == GSQ_PER_CHANNEL && tensor->ndim) {
        int axis = scheme->axis < 0 ? scheme->axis + tensor->ndim : scheme->axis;
        GSQ_QUANT_NEED(axis >= 0 && axis < tensor->ndim,
                       "tensor '%.200s' has %d dimensions, so no axis %d",
                       tensor->name ? tensor->name : "(unnamed)", tensor->ndim, scheme->axis);
        for (int d = 0; count && d <= axis; d++) {
            row = run;
            run /= tensor->shape[d];
        }
    } else if (scheme->per == GSQ_PER_GROUP && count) {
        row = tensor->ndim > 1 ? count / tensor->shape[0] : count;
        run = gsq_min(scheme->group, row);
    }
    size_t runs = gsq_div_up(row, gsq_max(run, 1));
    bool repeats = scheme->per != GSQ_PER_GROUP || !count;
    *layout = (gsq_param_layout){row, run, runs, repeats, repeats ? runs : count / row * runs};
    if (scheme->type == GSQ_QUANT_FP16)
        layout->params = 0;
    return GSQ_OK;
}

gsq_stretch gsq_param_layout_stretch(const gsq_param_layout *layout, size_t at, size_t limit)
{
    size_t column = at % layout->row;
    size_t first = layout->repeats ? 0 : at / layout->row * layout->runs;
    gsq_stretch stretch = {gsq_min(limit, layout->row - column), first + column / layout->run,
                           layout->run == 1};
    if (!stretch.each)
        stretch.length = gsq_min(stretch.length, layout->run - column % layout->run);
    return stretch;
}
