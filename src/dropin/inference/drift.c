#include "dropin/inference/drift.h"

#include <stdlib.h>
#include <string.h>

enum { PLACES = GSQ_SAMPLE_PLACES, ANCHOR_EVERY = 128 };

/* Cosines: between the ranks, from which a sum is watched; and between two sums that are alike. */
static const double watched_cosine = 0.8, alike_cosine = 0.9;

static void take_direction(int8_t direction[PLACES], const gsq_sample *total)
{
    int64_t peak = 1;
    for (int i = 0; i < PLACES; i++)
        peak = abs(total->direction[i]) > peak ? abs(total->direction[i]) : peak;
    for (int i = 0; i < PLACES; i++)
        direction[i] = (int8_t)((int64_t)total->direction[i] * INT8_MAX / peak);
}

static bool are_alike(const int8_t a[PLACES], const int8_t b[PLACES])
{
    int ab = 0, aa = 0, bb = 0;
    for (int i = 0; i < PLACES; i++) {
        ab += a[i] * b[i];
        aa += a[i] * a[i];
        bb += b[i] * b[i];
    }
    return ab > 0 && (double)ab * ab > alike_cosine * alike_cosine * aa * bb;
}

bool gsq_drift_suspected(gsq_drift_history *seen, const gsq_sample *total, int ranks)
{
    if (!(gsq_sample_cosine(total, ranks) > watched_cosine))
        return false;
    int8_t direction[PLACES];
    take_direction(direction, total);
    seen->came_back |= are_alike(direction, seen->latest) || are_alike(direction, seen->anchor);
    memcpy(seen->latest, direction, sizeof direction);
    if (seen->sums++ % ANCHOR_EVERY == 0)
        memcpy(seen->anchor, direction, sizeof direction);
    return seen->came_back || seen->sums <= GSQ_DRIFT_PATIENCE;
}
