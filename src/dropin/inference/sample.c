#include "dropin/inference/sample.h"

#include "base/hash.h"
#include "base/numbers.h"
#include "kernels/lane.h"

#include <stdlib.h>

enum { PLACES = GSQ_SAMPLE_PLACES };

/* Weights that ranks average have a cosine above 0.998; gradients stay below 0.95. */
static const double parallel_cosine = 0.998, strict_cosine = 0.98;

/* Codecs work in fp32, and need some room within its range. */
static const double smallest_peak = 1e-30, largest_peak = 1e30;

/* The length of one rank's direction, such that the total cannot overflow. */
static double unit_length(int ranks)
{
    return 0x1p30 / ranks;
}

/* One place in each of equal stretches, at an irregular offset so as not to follow a column. */
size_t gsq_sample_places(size_t count, size_t indices[PLACES])
{
    size_t places = gsq_min(PLACES, count), stretch = count / places, spare = count % places;
    for (size_t i = 0; i < places; i++)
        indices[i] = i * stretch + i * spare / places + gsq_mix(count, i) % stretch;
    return places;
}

void gsq_sample_pick(gsq_sample_values *picked, const gsq_sum *sum)
{
    const char *input = gsq_mpi_call_input(&sum->call);
    size_t indices[PLACES], places = gsq_sample_places(sum->count, indices);
    for (size_t i = 0; i < places; i++) {
        if (sum->dtype == GSQ_F64)
            memcpy(&picked->f64[i], input + indices[i] * sizeof(double), sizeof(double));
        else
            memcpy(&picked->f32[i], input + indices[i] * sizeof(float), sizeof(float));
    }
}

static uint64_t hash_hint(const gsq_sum_hint *hint)
{
    uint64_t seed = gsq_hash(hint->shape, (size_t)hint->ndim * sizeof *hint->shape, 0);
    return gsq_hash(hint->name, strlen(hint->name), seed) | 1;
}

/* A float's leading bits are nearly its logarithm. */
static int32_t level_of(double value)
{
    return 1 + (int32_t)(gsq_magnitude_bits((float)value) >>
                         (GSQ_FRACTION_BITS - GSQ_SAMPLE_OCTAVE_BITS));
}

void gsq_sample_take(gsq_sample *sample, const gsq_sum *sum, const gsq_sample_values *picked,
                     int ranks)
{
    *sample = (gsq_sample){.on_device = !picked, .after_small = sum->after_small};
    uint64_t hint = sum->hint ? hash_hint(sum->hint) : 0;
    for (int bit = 0; bit < GSQ_SAMPLE_HINT_BITS; bit++)
        sample->hint_bits[bit] = (int32_t)(hint >> bit & 1);
    if (!picked)
        return;

    /* Nothing here may raise an exception that the program could be trapping. */
    double values[PLACES] = {0}, peak = 0, squares = 0;
    for (size_t i = 0; i < gsq_min(PLACES, sum->count); i++)
        values[i] = sum->dtype == GSQ_F64 ? picked->f64[i] : picked->f32[i];
    for (int i = 0; i < PLACES; i++) {
        if (!isfinite(values[i]))
            sample->extreme = sample->nonfinite = 1;
        else if (fabs(values[i]) > peak)
            peak = fabs(values[i]);
    }
    sample->extreme |= peak > largest_peak || (peak > 0 && peak < smallest_peak);
    if (sample->extreme || peak == 0)
        return;

    sample->nonzero = 1;
    for (int i = 0; i < PLACES; i++)
        squares += values[i] * values[i];
    double scale = unit_length(ranks) / sqrt(squares);
    for (int i = 0; i < PLACES; i++) {
        sample->negative |= values[i] < 0;
        sample->positive |= values[i] > 0;
        sample->present[i] = values[i] != 0;
        sample->level[i] = values[i] != 0 ? level_of(values[i]) : 0;
        sample->direction[i] = (int32_t)(values[i] * scale);
    }
}

gsq_outcome gsq_sample_obstacle(const gsq_sample *total, int ranks)
{
    for (int bit = 0; bit < GSQ_SAMPLE_HINT_BITS; bit++)
        if (total->hint_bits[bit] % ranks)
            return GSQ_HINTS_DIFFER;
    return total->on_device ? GSQ_ON_DEVICE : total->extreme ? GSQ_EXTREME : GSQ_COMPRESSED;
}

/* Shards may overlap a little at their edges. */
static bool is_disjoint(const gsq_sample *total)
{
    int used = 0, shared = 0;
    for (int i = 0; i < PLACES; i++) {
        used += total->present[i] > 0;
        shared += total->present[i] > 1;
    }
    return 8 * shared < used;
}

/* Over all pairs of ranks with data: the square of a sum of m unit vectors is m plus the cosines of
 * the m (m - 1) pairs. */
double gsq_sample_cosine(const gsq_sample *total, int ranks)
{
    double squares = 0, m = total->nonzero, unit = unit_length(ranks);
    for (int i = 0; i < PLACES; i++)
        squares += (double)total->direction[i] * total->direction[i];
    return (squares / (unit * unit) - m) / (m * (m - 1));
}

gsq_outcome gsq_sample_judge(const gsq_sample *total, int ranks, bool strict)
{
    if (!total->nonzero)
        return GSQ_ZEROS;
    if (is_disjoint(total))
        return GSQ_DISJOINT;
    if (!total->negative || !total->positive)
        return GSQ_ONE_SIGN;
    double limit = strict ? strict_cosine : parallel_cosine;
    return gsq_sample_cosine(total, ranks) > limit ? GSQ_PARALLEL : GSQ_COMPRESSED;
}
