#include "quant/metrics.h"

#include "quant/qtensor.h"

enum { KL_BINS = 64 };

/* Pairs of an original value x and its approximation. */
typedef struct {
    double low, bins_per_unit;
    double count, zeros, max_error;
    gsq_fit fit;
    double original[KL_BINS], approximate[KL_BINS];
} tally;

static tally start_tally(gsq_interval range)
{
    double width = (double)range.high - range.low;
    return (tally){.low = range.low, .bins_per_unit = width > 0 ? KL_BINS / width : 0};
}

static int bin_of(const tally *sums, double value)
{
    double position = (value - sums->low) * sums->bins_per_unit;
    return position < 0 ? 0 : position < KL_BINS ? (int)position : KL_BINS - 1;
}

static inline void add_pair(tally *sums, double x, double y, double weight)
{
    double e = x - y;
    sums->count += weight;
    sums->zeros += weight * (y == 0);
    sums->max_error = fabs(e) > sums->max_error ? fabs(e) : sums->max_error;
    sums->fit.xx += weight * x * x;
    sums->fit.xe += weight * x * e;
    sums->fit.ee += weight * e * e;
    sums->original[bin_of(sums, x)] += weight;
    sums->approximate[bin_of(sums, y)] += weight;
}

/* Half a count in every bin keeps the divergence finite where a grid is coarser than the bins. */
static double divergence(const tally *sums)
{
    double sum = 0;
    for (size_t i = 0; i < KL_BINS; i++) {
        double p = sums->original[i] + 0.5, q = sums->approximate[i] + 0.5;
        sum += p * log(p / q);
    }
    return fmax(sum, 0) / (sums->count + 0.5 * KL_BINS);
}

static void finish(const tally *sums, gsq_metrics *metrics)
{
    gsq_fit fit = sums->fit;
    double count = fmax(sums->count, 1);
    double norms = sqrt(fit.xx) * sqrt(fmax(fit.xx - 2 * fit.xe + fit.ee, 0));
    double cosine = norms > 0 ? fmax(fmin((fit.xx - fit.xe) / norms, 1), -1) : 0;
    *metrics = (gsq_metrics){.size = metrics->size,
                             .mse = fit.ee / count,
                             .max_error = sums->max_error,
                             .snr = fit.ee > 0 ? 10 * log10(fit.xx / fit.ee) : INFINITY,
                             .cosine = fit.ee > 0 ? cosine : 1,
                             .kl = divergence(sums),
                             .sparsity = sums->zeros / count};
}

void gsq_metrics_estimate(const gsq_histogram *histogram, const gsq_quant_grid *grid,
                          gsq_metrics *metrics)
{
    enum { POINTS = 4 }; /* that stand for a bin */
    double scale = *grid->scale;
    tally sums = start_tally(histogram->range);
    add_pair(&sums, 0, 0, (double)gsq_histogram_zeros(histogram));
    for (size_t i = 0; i < GSQ_HISTOGRAM_BINS; i++) {
        gsq_bin bin = gsq_histogram_bin(histogram, i);
        for (int point = 0; bin.count > 0 && point < POINTS; point++) {
            double x = bin.low + (bin.high - bin.low) * (point + 0.5) / POINTS;
            add_pair(&sums, x, gsq_grid_nearest(grid, x / scale) * scale, bin.count / POINTS);
        }
    }
    gsq_fit fit = gsq_histogram_fit(histogram, grid);
    sums.fit = (gsq_fit){fit.xx * scale * scale, fit.xe * scale * scale, fit.ee * scale * scale};
    finish(&sums, metrics);
}

/* A tile as gsq_dequantize() would give it in the type of `like`. */
static void restore_tile(const gsq_qtensor *quantized, const gsq_source *like, size_t at, size_t n,
                         float *out)
{
    gsq_qtensor_decode(quantized, like, at, n, out);
    gsq_dtype dtype = like->tensor->dtype;
    if (dtype == GSQ_F16 || dtype == GSQ_BF16)
        gsq_source_round(like, dtype, n, out, out);
}

/* The approximation is `other`, or else `quantized`. */
static gsq_status compare(const gsq_tensor *original, const gsq_source *other,
                          const gsq_qtensor *quantized, gsq_metrics *metrics)
{
    gsq_source source;
    gsq_interval range;
    GSQ_QUANT_NEED_SIZED(metrics);
    GSQ_TRY(gsq_source_open(original, &source));
    GSQ_TRY(gsq_source_match(&source, other ? other->tensor : &quantized->original));
    GSQ_TRY(gsq_source_bounds(&source, &range));
    GSQ_TRY(other ? gsq_source_check_finite(other) : GSQ_OK);
    tally sums = start_tally(range);
    float first[GSQ_TILE], second[GSQ_TILE];
    GSQ_EACH_TILE(at, n, source.count)
    {
        const float *x = gsq_source_read(&source, at, n, first), *y = second;
        if (other)
            y = gsq_source_read(other, at, n, second);
        else
            restore_tile(quantized, &source, at, n, second);
        for (size_t i = 0; i < n; i++)
            add_pair(&sums, x[i], y[i], 1);
    }
    finish(&sums, metrics);
    return GSQ_OK;
}

gsq_status gsq_compare(const gsq_tensor *original, const gsq_tensor *approximation,
                       gsq_metrics *metrics)
{
    gsq_source other;
    GSQ_TRY(gsq_source_open(approximation, &other));
    GSQ_QUANT_RETURN(compare(original, &other, NULL, metrics));
}

gsq_status gsq_qtensor_compare(const gsq_tensor *original, const gsq_qtensor *quantized,
                               gsq_metrics *metrics)
{
    GSQ_QUANT_NEED_POINTER(quantized);
    GSQ_QUANT_RETURN(compare(original, NULL, quantized, metrics));
}
