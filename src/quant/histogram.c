#include "quant/histogram.h"

#include "quant/source.h"

#include <float.h>

enum { BINS = GSQ_HISTOGRAM_BINS };

static double power_of_two(int exponent)
{
    return gsq_bits_float((uint32_t)(exponent + GSQ_EXPONENT_BIAS) << GSQ_FRACTION_BITS);
}

double gsq_histogram_width(const gsq_histogram *histogram)
{
    return power_of_two(histogram->exponent);
}

/* The narrowest bins that cover the range, and whose numbers are exact as floats. */
static int exponent_for(gsq_interval range)
{
    int exponent;
    frexpf(gsq_lane_max(gsq_interval_magnitude(range), FLT_MIN), &exponent);
    exponent -= GSQ_FRACTION_BITS;
    if (exponent < FLT_MIN_EXP)
        exponent = FLT_MIN_EXP;
    while (floor(range.high / power_of_two(exponent)) - floor(range.low / power_of_two(exponent)) >=
           BINS)
        exponent++;
    return exponent;
}

/* Adds the bins of a histogram that is no coarser. */
static void add_bins(gsq_histogram *into, const gsq_histogram *from)
{
    double shrink = gsq_histogram_width(from) / gsq_histogram_width(into);
    for (int i = 0; i < BINS; i++) {
        if (from->counts[i]) {
            double bin = floor((from->first + i) * shrink) - into->first;
            into->counts[(size_t)fmin(fmax(bin, 0), BINS - 1)] += from->counts[i];
        }
    }
}

static void cover(gsq_histogram *histogram, gsq_interval range)
{
    if (histogram->total) {
        range = gsq_interval_join(range, histogram->range);
        if (range.low == histogram->range.low && range.high == histogram->range.high)
            return;
    }
    gsq_histogram old = *histogram;
    histogram->range = range;
    histogram->exponent = exponent_for(range);
    histogram->first = (int32_t)floor(range.low / gsq_histogram_width(histogram));
    if (old.total) {
        memset(histogram->counts, 0, BINS * sizeof *histogram->counts);
        add_bins(histogram, &old);
    }
}

void gsq_histogram_add(gsq_histogram *histogram, const gsq_quant_kernels *kernels, size_t n,
                       const float *values, gsq_interval range)
{
    if (!n)
        return;
    cover(histogram, range);
    kernels->histogram(n, values, (float)(1 / gsq_histogram_width(histogram)), histogram->first,
                       histogram->counts);
    histogram->total += n;
}

void gsq_histogram_merge(gsq_histogram *into, const gsq_histogram *from)
{
    if (!from->total)
        return;
    cover(into, from->range);
    add_bins(into, from);
    into->counts[BINS] += gsq_histogram_zeros(from);
    into->total += from->total;
}

uint64_t gsq_histogram_zeros(const gsq_histogram *histogram)
{
    uint64_t zeros = 0;
    for (size_t i = 0; i < GSQ_LANES; i++)
        zeros += histogram->counts[BINS + i];
    return zeros;
}

gsq_bin gsq_histogram_bin(const gsq_histogram *histogram, size_t index)
{
    double width = gsq_histogram_width(histogram);
    double low = (histogram->first + (double)index) * width, high = low + width;
    return (gsq_bin){low > histogram->range.low ? low : histogram->range.low,
                     high < histogram->range.high ? high : histogram->range.high,
                     (double)histogram->counts[index]};
}

/* Of a bin's values, the share in a stretch of this length from one of its ends. */
static double share_within(gsq_bin bin, double length)
{
    return length <= 0 ? 0 : length >= bin.high - bin.low ? 1 : length / (bin.high - bin.low);
}

double gsq_histogram_outside(const gsq_histogram *histogram, gsq_interval range)
{
    double count = range.low > 0 || range.high < 0 ? (double)gsq_histogram_zeros(histogram) : 0;
    for (size_t i = 0; i < BINS; i++) {
        gsq_bin bin = gsq_histogram_bin(histogram, i);
        count += bin.count * (share_within(bin, range.low - bin.low) +
                              share_within(bin, bin.high - range.high));
    }
    return count;
}

double gsq_histogram_percentile(const gsq_histogram *histogram, double percentile)
{
    double left = percentile / 100 * (double)histogram->total;
    double zeros = (double)gsq_histogram_zeros(histogram);
    for (size_t i = 0; i < BINS; i++) {
        gsq_bin bin = gsq_histogram_bin(histogram, i);
        if (zeros > 0 && bin.low >= 0) {
            if (left <= zeros)
                return 0;
            left -= zeros;
            zeros = 0;
        }
        if (bin.count > 0 && left <= bin.count)
            return bin.low + (bin.high - bin.low) * (left / bin.count);
        left -= bin.count;
    }
    return histogram->range.high;
}

/* x log y, from arithmetic alone: ranks must choose equal ranges whatever their libm. */
static double x_log(double x, double y)
{
    if (x == 0)
        return 0;
    int exponent;
    double fraction = frexp(y, &exponent) * M_SQRT2;
    double z = (fraction - 1) / (fraction + 1), series = 0;
    for (int power = 15; power > 0; power -= 2)
        series = series * z * z + 1.0 / power;
    return x * (2 * z * series + (exponent - 0.5) * M_LN2);
}

double gsq_histogram_entropy(const gsq_histogram *histogram)
{
    double total = (double)histogram->total, nats = 0;
    for (size_t i = 0; total > 0 && i <= BINS; i++) {
        double count = (double)(i < BINS ? histogram->counts[i] : gsq_histogram_zeros(histogram));
        nats -= count < total ? x_log(count / total, count / total) : 0;
    }
    return nats / M_LN2;
}

/* The means of x^2, x e and e^2 for x from a to b, with e = x - code. */
static gsq_fit fit_piece(double a, double b, double code)
{
    double middle = (a + b) / 2, spread = (b - a) * (b - a) / 12, e = middle - code;
    return (gsq_fit){middle * middle + spread, middle * e + spread, e * e + spread};
}

static void add_fit(gsq_fit *sum, double weight, gsq_fit term)
{
    sum->xx += weight * term.xx;
    sum->xe += weight * term.xe;
    sum->ee += weight * term.ee;
}

/* Integrates over each bin: its two ends, and the whole steps between them. */
gsq_fit gsq_histogram_fit(const gsq_histogram *histogram, const gsq_quant_grid *grid)
{
    gsq_fit sum = {0, 0, 0};
    for (size_t i = 0; i < BINS; i++) {
        if (!histogram->counts[i])
            continue;
        gsq_bin bin = gsq_histogram_bin(histogram, i);
        double a = bin.low / *grid->scale, b = bin.high / *grid->scale;
        double first = gsq_grid_nearest(grid, a), last = gsq_grid_nearest(grid, b);
        if (first >= last) {
            add_fit(&sum, bin.count, fit_piece(a, b, first));
            continue;
        }
        double density = bin.count / (b - a), from = first + 0.5, to = last - 0.5;
        add_fit(&sum, density * (from - a), fit_piece(a, from, first));
        add_fit(&sum, density * (to - from),
                (gsq_fit){fit_piece(from, to, 0).xx, 1. / 12, 1. / 12});
        add_fit(&sum, density * (b - to), fit_piece(to, b, last));
    }
    return sum;
}

/* The bins that round to one code. */
typedef struct {
    double code, count, occupied;
    double edge;    /* the count of the bin that takes the clipped values */
    double clipped; /* values beyond the code's own step */
} level;

/* A level's part of the sum of P log P/Q, less that of its bins' own counts. */
static double level_divergence(level at)
{
    double even = at.count > 0 ? at.count / at.occupied : 0.5;
    return x_log(at.edge + at.clipped, at.edge + at.clipped) - x_log(at.edge, at.edge) -
           x_log(at.count + at.clipped, even);
}

/* The criterion of TensorRT's calibration (Migacz, 2017). P is the histogram with clipped values
 * moved to its ends; Q spreads each code's unclipped values evenly over its occupied bins. Q is not
 * normalised, since clipping nearly everything would then look lossless. */
double gsq_histogram_divergence(const gsq_histogram *histogram, const gsq_quant_grid *grid)
{
    double sum = 0;
    level at = {0};
    for (size_t i = 0; i < BINS; i++) {
        if (!histogram->counts[i])
            continue;
        gsq_bin bin = gsq_histogram_bin(histogram, i);
        double steps = (bin.low + bin.high) / 2 / *grid->scale;
        double code = gsq_grid_nearest(grid, steps);
        if (code != at.code) {
            sum += level_divergence(at);
            at = (level){.code = code};
        }
        if (fabs(steps - code) > 0.5) {
            at.clipped += bin.count;
            continue;
        }
        sum += x_log(bin.count, bin.count);
        if (code > 0 || at.count == 0)
            at.edge = bin.count;
        at.count += bin.count;
        at.occupied++;
    }
    return sum + level_divergence(at);
}
