/* A scale that follows moving averages of the range. The dead band and the bounded step keep it
 * from chasing single batches. */
#include "base/memory.h"
#include "quant/scheme.h"
#include "quant/source.h"
#include "quant/table.h"

#include <stdlib.h>

struct gsq_scaler {
    gsq_scheme scheme;
    gsq_scaler_settings settings;
    gsq_name_table layers;
};

typedef struct {
    gsq_named named;
    gsq_scaler_state state;
    bool started; /* it has seen a value other than zero */
} layer;

static gsq_status check_settings(const gsq_scaler_settings *settings)
{
    GSQ_QUANT_NEED(settings->size == sizeof *settings, "start the settings from GSQ_SCALER_INIT");
    GSQ_QUANT_NEED(settings->rate > 0 && settings->rate <= 1,
                   "rate must be above 0 and at most 1, not %g", settings->rate);
    GSQ_QUANT_NEED(settings->max_step > 0, "max_step must be above 0, not %g", settings->max_step);
    GSQ_QUANT_NEED(settings->tolerance >= 0 && settings->margin >= 0 && isfinite(settings->margin),
                   "tolerance and margin must be numbers from 0 up");
    return GSQ_OK;
}

gsq_status gsq_scaler_create(const gsq_scheme *scheme, const gsq_scaler_settings *settings,
                             gsq_scaler **scaler)
{
    gsq_scaler checked = {.settings = GSQ_SCALER_INIT};
    GSQ_QUANT_NEED_POINTER(scaler);
    GSQ_TRY(gsq_scheme_read(scheme, &checked.scheme));
    GSQ_QUANT_NEED(checked.scheme.type != GSQ_QUANT_FP16 && checked.scheme.per == GSQ_PER_TENSOR,
                   "a scaler takes an integer scheme per tensor");
    if (settings) {
        GSQ_TRY(check_settings(settings));
        checked.settings = *settings;
    }
    gsq_scaler *made = gsq_calloc(1, sizeof *made);
    if (!made)
        return GSQ_ERR_MEMORY;
    *made = checked;
    *scaler = made;
    return GSQ_OK;
}

void gsq_scaler_destroy(gsq_scaler **scaler)
{
    if (!scaler || !*scaler)
        return;
    gsq_name_table_clear(&(*scaler)->layers, NULL);
    free(*scaler);
    *scaler = NULL;
}

static double approach(double from, double to, double step)
{
    return fmin(fmax(to, from - step), from + step);
}

/* The zero point obeys the same limits, as shares of the number of codes. */
static void adjust(const gsq_scaler *scaler, gsq_qparam *param, gsq_qparam target)
{
    const gsq_scaler_settings *settings = &scaler->settings;
    double scale = param->scale, codes = (1 << scaler->scheme.bits) - 1;
    bool scale_off = fabs(target.scale - scale) > settings->tolerance * scale;
    if (scale_off)
        param->scale = (float)approach(scale, target.scale, settings->max_step * scale);
    if (scale_off || abs(target.zero_point - param->zero_point) > settings->tolerance * codes)
        param->zero_point = (int32_t)approach(param->zero_point, target.zero_point,
                                              fmax(floor(settings->max_step * codes), 1));
}

static void follow(const gsq_scaler *scaler, layer *found, gsq_interval range)
{
    gsq_scaler_state *state = &found->state;
    double weight = found->started ? scaler->settings.rate : 1;
    state->average_min += weight * (range.low - state->average_min);
    state->average_max += weight * (range.high - state->average_max);
    gsq_qparam target = gsq_scheme_param(
        &scaler->scheme, (gsq_interval){(float)state->average_min, (float)state->average_max});
    if (!found->started)
        state->param = target;
    else if (state->steps > scaler->settings.warmup)
        adjust(scaler, &state->param, target);
    found->started = true;
}

static double outlier_share(const gsq_source *source, const gsq_scaler_state *state, double margin)
{
    margin *= state->average_max - state->average_min;
    gsq_interval allowed = {(float)(state->average_min - margin),
                            (float)(state->average_max + margin)};
    float scratch[GSQ_TILE];
    size_t outside = 0;
    GSQ_EACH_TILE(at, n, source->count)
    {
        outside +=
            source->quant->count_outside(n, gsq_source_read(source, at, n, scratch), allowed);
    }
    return (double)outside / (double)gsq_max(source->count, 1);
}

static gsq_status update(gsq_scaler *scaler, const gsq_source *source)
{
    gsq_interval range;
    GSQ_TRY(gsq_source_bounds(source, &range));
    layer *found = gsq_name_table_get(&scaler->layers, source->name, sizeof *found);
    if (!found)
        return GSQ_ERR_MEMORY;
    gsq_scaler_state *state = &found->state;
    state->steps += source->count > 0;
    if (range.low != 0 || range.high != 0) /* zeros say nothing of the scale */
        follow(scaler, found, range);
    else if (!found->started)
        state->param = gsq_scheme_param(&scaler->scheme, range);
    state->outliers = outlier_share(source, state, scaler->settings.margin);
    return GSQ_OK;
}

gsq_status gsq_scaler_update(gsq_scaler *scaler, const gsq_tensor *batch)
{
    gsq_source source;
    GSQ_QUANT_NEED_POINTER(scaler);
    GSQ_TRY(gsq_source_open_named(batch, &source));
    GSQ_QUANT_RETURN(update(scaler, &source));
}

gsq_status gsq_scaler_get(const gsq_scaler *scaler, const char *name, gsq_scaler_state *state)
{
    GSQ_QUANT_NEED_POINTER(scaler);
    GSQ_QUANT_NEED_POINTER(name);
    GSQ_QUANT_NEED_SIZED(state);
    const layer *found = gsq_name_table_find(&scaler->layers, name);
    GSQ_QUANT_NEED(found, "the scaler has not seen tensor '%.200s'", name);
    size_t size = state->size;
    *state = found->state;
    state->size = size;
    return GSQ_OK;
}
