/* A batch is read twice: to check it and find its range, and then to count it. */
#include "quant/calibrator.h"

#include "base/memory.h"
#include "quant/mapping.h"
#include "quant/metrics.h"
#include "quant/range.h"

#include <stdlib.h>

gsq_status gsq_calibrator_create(double rate, gsq_calibrator **calibrator)
{
    GSQ_QUANT_NEED_POINTER(calibrator);
    GSQ_QUANT_NEED(rate > 0 && rate <= 1, "rate must be above 0 and at most 1, not %g", rate);
    gsq_calibrator *made = gsq_calloc(1, sizeof *made);
    if (!made)
        return GSQ_ERR_MEMORY;
    made->rate = rate;
    *calibrator = made;
    return GSQ_OK;
}

void gsq_calibrator_clear(gsq_calibrator *calibrator, const char *name)
{
    if (!calibrator)
        return;
    gsq_name_table_clear(&calibrator->records, name);
    calibrator->version++;
}

void gsq_calibrator_destroy(gsq_calibrator **calibrator)
{
    if (!calibrator)
        return;
    gsq_calibrator_clear(*calibrator, NULL);
    free(*calibrator);
    *calibrator = NULL;
}

const char *gsq_calibrator_name(const gsq_calibrator *calibrator, size_t index)
{
    bool exists = calibrator && index < calibrator->records.count;
    return exists ? calibrator->records.entries[index]->name : NULL;
}

void gsq_spread_merge(gsq_spread *into, gsq_spread from)
{
    if (from.count == 0)
        return;
    double shift = from.mean - into->mean, share = from.count / (into->count + from.count);
    into->spread += from.spread + shift * shift * into->count * share;
    into->mean += shift * share;
    into->count += from.count;
}

void gsq_observed_extend(gsq_observed *record, const float *ranges)
{
    float *own = record->named.owned[0];
    size_t channels = record->summary.channels.count;
    for (size_t i = 0; i < channels; i++) {
        own[i] = gsq_lane_min(own[i], ranges[i]);
        own[channels + i] = gsq_lane_max(own[channels + i], ranges[channels + i]);
    }
}

gsq_status gsq_observed_check_channels(const char *name, const gsq_summary *had, gsq_channels now)
{
    if (!had->batches)
        return GSQ_OK;
    gsq_channels before = had->channels;
    GSQ_QUANT_NEED(before.count == now.count,
                   "tensor '%.200s' was observed with %zu channels, and now has %zu", name,
                   (size_t)before.count, (size_t)now.count);
    GSQ_QUANT_NEED(before.axis == now.axis || before.negative_axis == now.negative_axis,
                   "tensor '%.200s' was observed along axis %d, not %d", name, before.axis,
                   now.axis);
    return GSQ_OK;
}

static void count_batch(gsq_summary *summary, const gsq_source *source, gsq_interval range,
                        double rate)
{
    float scratch[GSQ_TILE];
    GSQ_EACH_TILE(at, n, source->count)
    {
        const float *values = gsq_source_read(source, at, n, scratch);
        gsq_moments sums = source->array->moments(n, values, 0);
        double mean = sums.sum / (double)n;
        gsq_spread_merge(
            &summary->spread,
            (gsq_spread){(double)n, mean, fmax(sums.sum_squares - sums.sum * mean, 0)});
        gsq_histogram_add(&summary->histogram, source->quant, n, values, range);
    }
    double weight = summary->batches++ ? rate : 1;
    summary->average_low += weight * (range.low - summary->average_low);
    summary->average_high += weight * (range.high - summary->average_high);
}

/* Takes the batch's ranges if the record has none yet. */
static gsq_status record_batch(gsq_calibrator *calibrator, const gsq_source *source,
                               const gsq_param_layout *layout, gsq_channels channels,
                               float **ranges)
{
    float *low = *ranges, *high = low + layout->params;
    GSQ_TRY(gsq_param_layout_bounds(layout, source, low, high));
    gsq_observed *record = gsq_name_table_get(&calibrator->records, source->name, sizeof *record);
    if (!record || !source->count)
        return record ? GSQ_OK : GSQ_ERR_MEMORY;
    GSQ_TRY(gsq_observed_check_channels(source->name, &record->summary, channels));
    gsq_interval range = {*low, *high};
    for (size_t i = 0; i < channels.count; i++)
        range = gsq_interval_join(range, (gsq_interval){low[i], high[i]});
    if (record->summary.batches) {
        gsq_observed_extend(record, *ranges);
    } else if (channels.count) {
        record->summary.channels = channels;
        record->named.owned[0] = *ranges;
        *ranges = NULL;
    }
    count_batch(&record->summary, source, range, calibrator->rate);
    calibrator->version++;
    return GSQ_OK;
}

static gsq_status observe(gsq_calibrator *calibrator, const gsq_source *source, int axis)
{
    gsq_scheme scheme = {.per = axis == GSQ_NO_AXIS ? GSQ_PER_TENSOR : GSQ_PER_CHANNEL,
                         .axis = axis};
    gsq_param_layout layout;
    GSQ_TRY(gsq_param_layout_make(&scheme, source->tensor, source->count, &layout));
    float *ranges = gsq_calloc(layout.params, 2 * sizeof *ranges);
    if (!ranges)
        return GSQ_ERR_MEMORY;
    int ndim = source->tensor->ndim, from_first = axis < 0 ? axis + ndim : axis;
    gsq_channels channels = {0};
    if (axis != GSQ_NO_AXIS)
        channels = (gsq_channels){layout.params, from_first, from_first - ndim};
    gsq_status status = record_batch(calibrator, source, &layout, channels, &ranges);
    free(ranges);
    return status;
}

gsq_status gsq_calibrator_observe(gsq_calibrator *calibrator, const gsq_tensor *batch, int axis)
{
    gsq_source source;
    GSQ_QUANT_NEED_POINTER(calibrator);
    GSQ_TRY(gsq_source_open_named(batch, &source));
    GSQ_QUANT_RETURN(observe(calibrator, &source, axis));
}

bool gsq_calibrator_has_values(const gsq_calibrator *calibrator, const char *name)
{
    const gsq_observed *record = gsq_name_table_find(&calibrator->records, name);
    return record && record->summary.batches;
}

static gsq_status find(const gsq_calibrator *calibrator, const char *name,
                       const gsq_observed **record)
{
    GSQ_QUANT_NEED_POINTER(calibrator);
    GSQ_QUANT_NEED_POINTER(name);
    *record = gsq_name_table_find(&calibrator->records, name);
    GSQ_QUANT_NEED(*record, "the calibrator has not observed tensor '%.200s'", name);
    return GSQ_OK;
}

gsq_status gsq_calibrator_get(const gsq_calibrator *calibrator, const char *name,
                              gsq_observation *observation)
{
    const gsq_observed *record;
    GSQ_QUANT_NEED_SIZED(observation);
    GSQ_TRY(find(calibrator, name, &record));
    const gsq_summary *summary = &record->summary;
    const gsq_histogram *histogram = &summary->histogram;
    const float *ranges = record->named.owned[0];
    *observation = (gsq_observation){
        .size = observation->size,
        .batches = summary->batches,
        .count = histogram->total,
        .zeros = gsq_histogram_zeros(histogram),
        .min = histogram->range.low,
        .max = histogram->range.high,
        .average_min = summary->average_low,
        .average_max = summary->average_high,
        .mean = summary->spread.mean,
        .variance = summary->spread.spread / fmax(summary->spread.count, 1),
        .entropy = gsq_histogram_entropy(histogram),
        .channels = summary->channels.count,
        .channel_min = ranges,
        .channel_max = ranges ? ranges + summary->channels.count : NULL,
        .bins = GSQ_HISTOGRAM_BINS,
        .histogram = histogram->counts,
        .histogram_start = histogram->first * gsq_histogram_width(histogram),
        .bin_width = gsq_histogram_width(histogram),
    };
    return GSQ_OK;
}

gsq_status gsq_calibrator_percentile(const gsq_calibrator *calibrator, const char *name,
                                     double percentile, double *value)
{
    const gsq_observed *record;
    GSQ_QUANT_NEED_POINTER(value);
    GSQ_QUANT_NEED(percentile >= 0 && percentile <= 100, "percentile must be from 0 to 100, not %g",
                   percentile);
    GSQ_TRY(find(calibrator, name, &record));
    *value = gsq_histogram_percentile(&record->summary.histogram, percentile);
    return GSQ_OK;
}

static gsq_qparam tensor_param(const gsq_summary *summary, const gsq_scheme *scheme)
{
    gsq_interval average = {(float)summary->average_low, (float)summary->average_high};
    return gsq_scheme_param(scheme, scheme->method == GSQ_RANGE_AVERAGE
                                        ? average
                                        : gsq_range_of_histogram(scheme, &summary->histogram));
}

static gsq_status record_params(const gsq_observed *record, const gsq_scheme *scheme,
                                gsq_qparam *params, size_t *count)
{
    const gsq_summary *summary = &record->summary;
    if (scheme->type == GSQ_QUANT_FP16)
        return gsq_params_reserve(params, count, 0);
    if (scheme->per == GSQ_PER_TENSOR || !summary->batches) {
        GSQ_TRY(gsq_params_reserve(params, count, 1));
        if (params)
            *params = tensor_param(summary, scheme);
        return GSQ_OK;
    }
    GSQ_QUANT_NEED(scheme->per == GSQ_PER_CHANNEL && scheme->method == GSQ_RANGE_MINMAX,
                   "a calibrator gives parameters per tensor, or per channel by minmax");
    gsq_channels wanted = {summary->channels.count, scheme->axis, scheme->axis};
    GSQ_QUANT_NEED(wanted.count, "tensor '%.200s' was observed without an axis",
                   record->named.name);
    GSQ_TRY(gsq_observed_check_channels(record->named.name, summary, wanted));
    GSQ_TRY(gsq_params_reserve(params, count, wanted.count));
    const float *ranges = record->named.owned[0];
    for (size_t i = 0; params && i < *count; i++)
        params[i] = gsq_scheme_param(scheme, (gsq_interval){ranges[i], ranges[*count + i]});
    return GSQ_OK;
}

gsq_status gsq_calibrator_params(const gsq_calibrator *calibrator, const char *name,
                                 const gsq_scheme *scheme, gsq_qparam *params, size_t *count)
{
    const gsq_observed *record;
    gsq_scheme checked;
    GSQ_TRY(find(calibrator, name, &record));
    GSQ_TRY(gsq_scheme_read(scheme, &checked));
    GSQ_QUANT_RETURN(record_params(record, &checked, params, count));
}

static gsq_status estimate(const gsq_summary *summary, const gsq_scheme *scheme,
                           gsq_metrics *metrics)
{
    GSQ_QUANT_NEED(scheme->type != GSQ_QUANT_FP16 && scheme->per == GSQ_PER_TENSOR,
                   "a calibrator gives metrics for integer schemes per tensor");
    gsq_qparam param = tensor_param(summary, scheme);
    float zero = (float)param.zero_point;
    gsq_quant_grid grid = gsq_scheme_grid(scheme, &param.scale, &zero);
    gsq_metrics_estimate(&summary->histogram, &grid, metrics);
    return GSQ_OK;
}

gsq_status gsq_calibrator_metrics(const gsq_calibrator *calibrator, const char *name,
                                  const gsq_scheme *scheme, gsq_metrics *metrics)
{
    const gsq_observed *record;
    gsq_scheme checked;
    GSQ_QUANT_NEED_SIZED(metrics);
    GSQ_TRY(find(calibrator, name, &record));
    GSQ_TRY(gsq_scheme_read(scheme, &checked));
    GSQ_QUANT_RETURN(estimate(&record->summary, &checked, metrics));
}
