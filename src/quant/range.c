/* A percentile is found by bisection, in about 30 counting passes. The other methods shrink the
 * full range by steps while that may still pay, then refine the best step: some 15 passes for a
 * symmetric range and 40 for two free ends. The full range is a candidate, so they never do worse.
 */
#include "quant/range.h"

#include "quant/scheme.h"
#include "quant/source.h"

/* Values, either themselves or as a histogram. */
typedef struct {
    const gsq_scheme *scheme;
    gsq_range_method method;
    gsq_interval full;
    uint64_t count;
    const gsq_histogram *histogram;
    const float *values;
    const gsq_quant_kernels *kernels;
} population;

typedef enum { LOW_END = 1, HIGH_END = 2, BOTH_ENDS = 3 } ends;

/* Moves those ends of the range that lie beyond the magnitude in to it. */
static gsq_interval clip(gsq_interval range, ends which, float magnitude)
{
    if (which & LOW_END)
        range.low = gsq_lane_max(range.low, -magnitude);
    if (which & HIGH_END)
        range.high = gsq_lane_min(range.high, magnitude);
    return range;
}

static double count_outside(const population *data, gsq_interval range)
{
    return data->histogram ? gsq_histogram_outside(data->histogram, range)
                           : (double)data->kernels->count_outside(data->count, data->values, range);
}

/* The tightest clip that leaves out no more than `allowed` values. Magnitudes are ordered like
 * their bits, so bisecting those ends exactly on a value. */
static gsq_interval clip_tail(const population *data, ends which, double allowed)
{
    uint32_t low = 0, high = gsq_magnitude_bits(gsq_interval_magnitude(data->full));
    while (allowed >= 1 && low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (count_outside(data, clip(data->full, which, gsq_bits_float(middle))) <= allowed)
            high = middle;
        else
            low = middle + 1;
    }
    /* If only zeros would be left, there is no scale to learn from them. */
    return high ? clip(data->full, which, gsq_bits_float(high)) : data->full;
}

static gsq_interval by_percentile(const population *data)
{
    /* The nudge keeps 0.1% of 1000 from falling short of 1. */
    double allowed = (double)data->count * (100 - data->scheme->percentile) / 100 * (1 + 1e-9);
    if (data->scheme->symmetric || data->full.low == 0 || data->full.high == 0)
        return clip_tail(data, BOTH_ENDS, allowed);
    return (gsq_interval){clip_tail(data, LOW_END, allowed / 2).low,
                          clip_tail(data, HIGH_END, allowed / 2).high};
}

static double cost(const population *data, gsq_interval range)
{
    gsq_qparam param = gsq_scheme_param(data->scheme, range);
    float zero = (float)param.zero_point;
    gsq_quant_grid grid = gsq_scheme_grid(data->scheme, &param.scale, &zero);
    if (data->method == GSQ_RANGE_ENTROPY) /* plus one, so that rounding noise decides nothing */
        return 1 + gsq_histogram_divergence(data->histogram, &grid);
    gsq_fit fit = data->histogram ? gsq_histogram_fit(data->histogram, &grid)
                                  : data->kernels->fit(data->count, data->values, &grid);
    if (data->method == GSQ_RANGE_MSE)
        return fit.ee * param.scale * param.scale;
    double rounded = fit.xx - 2 * fit.xe + fit.ee;
    if (!(rounded > 1e-6 * fit.xx))
        return 2;
    /* The squared sine. It is blind to shrinking all values alike, which the error then settles. */
    return (fit.ee - fit.xe * fit.xe / fit.xx) / rounded + 1e-3 * fit.ee / fit.xx;
}

typedef struct {
    gsq_interval range;
    double cost;
} candidate;

static double try_clip(const population *data, gsq_interval from, ends which, float magnitude,
                       candidate *best)
{
    candidate next = {clip(from, which, magnitude), 0};
    next.cost = cost(data, next.range);
    if (next.cost < best->cost * (1 - 1e-6))
        *best = next;
    return next.cost;
}

static float reach(gsq_interval range, ends which)
{
    return gsq_lane_max(which & LOW_END ? -range.low : 0, which & HIGH_END ? range.high : 0);
}

static void search(const population *data, ends which, candidate *best)
{
    enum { COARSE_STEPS = 32, REFINEMENTS = 5 };
    gsq_interval from = best->range;
    if (which & LOW_END)
        from.low = data->full.low;
    if (which & HIGH_END)
        from.high = data->full.high;
    float step = 0.8F, magnitude = reach(from, which);
    if (magnitude == 0)
        return;
    for (int i = 0; i < COARSE_STEPS; i++) {
        magnitude *= step;
        double found = try_clip(data, from, which, magnitude, best);
        if (found > 2 * best->cost && magnitude < reach(best->range, which))
            break;
    }
    for (int i = 0; i < REFINEMENTS; i++) {
        step = sqrtf(step);
        magnitude = reach(best->range, which);
        try_clip(data, from, which, magnitude * step, best);
        if (magnitude < reach(from, which))
            try_clip(data, from, which, magnitude / step, best);
    }
}

static gsq_interval choose(population *data)
{
    data->full = gsq_interval_join(data->full, (gsq_interval){0, 0});
    if (gsq_range_is_plain(data->method) || data->full.low == data->full.high)
        return data->full;
    if (data->method == GSQ_RANGE_PERCENTILE)
        return by_percentile(data);
    if (data->method == GSQ_RANGE_ENTROPY && data->count < GSQ_HISTOGRAM_BINS)
        data->method = GSQ_RANGE_MSE;
    candidate best = {data->full, cost(data, data->full)};
    search(data, BOTH_ENDS, &best);
    if (!data->scheme->symmetric && data->full.low < 0 && data->full.high > 0) {
        search(data, LOW_END, &best);
        search(data, HIGH_END, &best);
    }
    return best.range;
}

gsq_interval gsq_range_of_histogram(const gsq_scheme *scheme, const gsq_histogram *histogram)
{
    return choose(&(population){scheme, scheme->method, histogram->range, histogram->total,
                                .histogram = histogram});
}

bool gsq_range_of_block(const gsq_quant_kernels *kernels, const gsq_scheme *scheme, size_t n,
                        const float *values, gsq_interval *range)
{
    if (!kernels->bounds(n, values, range))
        return false;
    if (scheme->method == GSQ_RANGE_ENTROPY && n >= GSQ_HISTOGRAM_BINS) {
        gsq_histogram histogram = {0};
        gsq_histogram_add(&histogram, kernels, n, values, *range);
        *range = gsq_range_of_histogram(scheme, &histogram);
    } else {
        *range = choose(
            &(population){scheme, scheme->method, *range, n, .values = values, .kernels = kernels});
    }
    return true;
}
