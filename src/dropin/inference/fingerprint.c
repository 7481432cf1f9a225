#include "dropin/inference/fingerprint.h"

#include "base/numbers.h"

#include <math.h>
#include <stdlib.h>

enum { PLACES = GSQ_SAMPLE_PLACES, OCTAVE = 1 << GSQ_SAMPLE_OCTAVE_BITS };

void gsq_fingerprint_take(gsq_fingerprint *fingerprint, const gsq_sample *total)
{
    fingerprint->taken = total->nonzero > 0;
    for (int i = 0; i < PLACES; i++) {
        fingerprint->level[i] =
            (int16_t)(total->present[i] ? total->level[i] / total->present[i] : 0);
        fingerprint->sign[i] = (int8_t)((total->direction[i] > 0) - (total->direction[i] < 0));
    }
}

enum { FARTHEST = 4 * OCTAVE }; /* also the distance between a value and zero */

/* Sums over the places where both fingerprints have a value, or either has. */
typedef struct {
    int both, either;
    int rise; /* a mean */
    int scatter, flips, flips_of_both;
} place_sums;

static place_sums compare(const gsq_fingerprint *a, const gsq_fingerprint *b, size_t shift)
{
    place_sums c = {0};
    for (size_t i = 0; i < PLACES; i++) {
        size_t j = (i + shift) % PLACES;
        bool both = a->level[i] && b->level[j];
        c.flips += abs(a->sign[i] - b->sign[j]);
        c.flips_of_both += both ? abs(a->sign[i] - b->sign[j]) : 0;
        c.either += a->level[i] || b->level[j];
        c.both += both;
        c.rise += both ? b->level[j] - a->level[i] : 0;
    }
    c.rise = c.both ? c.rise / c.both : 0;
    for (size_t i = 0; i < PLACES; i++) {
        size_t j = (i + shift) % PLACES;
        if (a->level[i] && b->level[j])
            c.scatter += (int)gsq_min(FARTHEST, (size_t)abs(b->level[j] - a->level[i] - c.rise));
    }
    return c;
}

double gsq_fingerprint_distance(const gsq_fingerprint *a, const gsq_fingerprint *b, size_t shift)
{
    place_sums c = compare(a, b, shift);
    double scatter = c.scatter + (c.either - c.both) * FARTHEST;
    return (abs(c.rise) + scatter / c.either) / OCTAVE + (double)c.flips / c.either;
}

static double mean_level(const gsq_fingerprint *fingerprint, int *places)
{
    int total = *places = 0;
    for (int i = 0; i < PLACES; i++) {
        total += fingerprint->level[i];
        *places += fingerprint->level[i] != 0;
    }
    return (double)total / *places;
}

gsq_nonzero_distance gsq_nonzero_distance_of(const gsq_fingerprint *a, const gsq_fingerprint *b,
                                             size_t shift)
{
    enum { FEWEST = 8 };
    place_sums c = compare(a, b, shift);
    if (c.both >= FEWEST)
        return (gsq_nonzero_distance){(double)abs(c.rise) / OCTAVE,
                                      ((double)c.scatter / OCTAVE + c.flips_of_both) / c.both,
                                      c.both};
    int in_a, in_b;
    double rise = mean_level(a, &in_a) - mean_level(b, &in_b);
    return (gsq_nonzero_distance){fabs(rise) / OCTAVE, GSQ_NOISE_DISTANCE,
                                  in_a < in_b ? in_a : in_b};
}

/* Takes over the places that are not zero. */
static void update(gsq_fingerprint *known, const gsq_fingerprint *latest)
{
    for (int i = 0; i < PLACES; i++) {
        if (latest->level[i]) {
            known->level[i] = latest->level[i];
            known->sign[i] = latest->sign[i];
        }
    }
}

/* ---- Identity ---- */

enum {
    NEW_TENSOR_AFTER = 4, /* mismatches */
    NEW_TENSOR_IF_UNSTABLE = 64,
    UNSTABLE_CALLS = 1024 /* after a mismatch came and went */
};

static const double least_tolerance = 0.6, widest_distance = 4.5;

/* The fewer places two fingerprints share, the more of their distance is chance. */
static double chance_factor(gsq_nonzero_distance nonzero)
{
    return sqrt((double)GSQ_SAMPLE_PLACES / nonzero.places);
}

static bool is_tolerable(const gsq_identity *identity, gsq_nonzero_distance nonzero)
{
    double distance = nonzero.scale + nonzero.pattern,
           least = least_tolerance * chance_factor(nonzero);
    return distance <= widest_distance + least - least_tolerance &&
           distance <= identity->usual_distance + fmax(4 * identity->spread, least);
}

/* Its values are large and small in the same places, whatever has become of their scale. */
static bool has_known_pattern(const gsq_identity *identity, const gsq_fingerprint *fingerprint)
{
    gsq_nonzero_distance own = gsq_nonzero_distance_of(&identity->known, fingerprint, 0);
    gsq_nonzero_distance by_chance =
        gsq_nonzero_distance_of(&identity->known, fingerprint, GSQ_SAMPLE_PLACES / 2);
    return own.pattern + GSQ_MARKED_DIFFERENCE * chance_factor(own) < by_chance.pattern;
}

/* The tensor may have changed, so a mismatch that keeps coming takes the position over. */
static gsq_identity_match note_mismatch(gsq_identity *identity, const gsq_fingerprint *fingerprint)
{
    gsq_nonzero_distance nonzero = {0};
    if (identity->mismatches)
        nonzero = gsq_nonzero_distance_of(&identity->last_mismatch, fingerprint, 0);
    double distance = nonzero.scale + nonzero.pattern;
    identity->mismatches = distance <= widest_distance ? identity->mismatches + 1 : 1;
    identity->last_mismatch = *fingerprint;
    identity->absence++;
    identity->rescaled |= has_known_pattern(identity, fingerprint);
    if (identity->mismatches < NEW_TENSOR_AFTER ||
        (identity->unstable && !identity->rescaled && identity->absence < NEW_TENSOR_IF_UNSTABLE))
        return GSQ_MISMATCH;
    gsq_identity_match match = identity->rescaled ? GSQ_SAME_TENSOR : GSQ_NEW_TENSOR;
    *identity = (gsq_identity){
        .known = *fingerprint, .usual_distance = distance, .unstable = identity->unstable};
    return match;
}

gsq_identity_match gsq_identity_check(gsq_identity *identity, const gsq_fingerprint *fingerprint,
                                      double usual_distance)
{
    if (!fingerprint->taken)
        return GSQ_SAME_TENSOR;
    if (!identity->known.taken) {
        *identity = (gsq_identity){.known = *fingerprint,
                                   .usual_distance = fmin(usual_distance, widest_distance)};
        return GSQ_SAME_TENSOR;
    }
    gsq_nonzero_distance nonzero = gsq_nonzero_distance_of(&identity->known, fingerprint, 0);
    if (!is_tolerable(identity, nonzero))
        return note_mismatch(identity, fingerprint);
    /* If the tensor is back so soon, the mismatch was its own: it varies more than it seemed. */
    double distance = nonzero.scale + nonzero.pattern;
    double deviation = identity->mismatches ? widest_distance - GSQ_NOISE_DISTANCE
                                            : fabs(distance - identity->usual_distance);
    identity->spread += (deviation - identity->spread) / 8;
    identity->usual_distance += (distance - identity->usual_distance) / 8;
    update(&identity->known, fingerprint);
    identity->unstable =
        identity->mismatches ? UNSTABLE_CALLS : identity->unstable - (identity->unstable > 0);
    identity->mismatches = identity->absence = 0;
    identity->rescaled = false;
    return GSQ_SAME_TENSOR;
}
