/* A search starts at the top, where a slow link costs least, and walks down while steps stay about
 * as fast; the rungs share a budget of steps. Once settled, a run of steps that are clearly slower
 * or faster means that the link has changed, and starts a new search. */
#include "policy/tuner.h"

#include "codecs/registry.h"

#include <math.h>

enum { SEARCH_STEPS = 42, FEWEST_SAMPLES = 3, STRAYS = 5, STEPS_BETWEEN_SEARCHES = 2000 };

static const double as_fast = 1.05;   /* precision is worth this much time */
static const double different = 1.5;  /* beyond noise */
static const double long_step = 0.25; /* seconds; one such sample is reliable, and more are dear */

/* rot1 sends what onebit does, or more on the way back. */
static const char *const ladder[GSQ_RUNGS] = {"none", "fp16", "int8",   "int4",  "rot4",
                                              "rot2", "rot1", "onebit", "rot05", "topk"};

_Static_assert(GSQ_RUNGS <= 8 * sizeof(gsq_rungs), "a rung needs a bit");
_Static_assert(SEARCH_STEPS / GSQ_RUNGS > FEWEST_SAMPLES, "a rung needs its samples, and a step");

const gsq_codec *gsq_rung_codec(int rung)
{
    return gsq_codec_find_built_in(ladder[rung]);
}

int gsq_rung_below(gsq_rungs rungs, int ceiling)
{
    while (ceiling > 0 && !(rungs >> ceiling & 1))
        ceiling--;
    return ceiling;
}

static int top_of(gsq_rungs rungs)
{
    return gsq_rung_below(rungs, GSQ_RUNGS - 1);
}

int gsq_tuner_ceiling(const gsq_tuner *tuner, gsq_rungs rungs)
{
    return tuner->rungs ? tuner->ceiling : top_of(rungs);
}

static void move_to(gsq_tuner *tuner, int ceiling, bool settled)
{
    tuner->ceiling = ceiling;
    tuner->settled = settled;
    tuner->samples = tuner->strays = 0;
}

static void start_search(gsq_tuner *tuner, gsq_rungs rungs)
{
    tuner->rungs = rungs;
    tuner->fastest = INFINITY;
    move_to(tuner, top_of(rungs), false);
}

static double median_with(gsq_tuner *tuner, double cost)
{
    unsigned at = tuner->samples++;
    for (; at > 0 && tuner->costs[at - 1] > cost; at--)
        tuner->costs[at] = tuner->costs[at - 1];
    tuner->costs[at] = (float)cost;
    return tuner->costs[(tuner->samples - 1) / 2];
}

/* A move shows one step late, so each rung costs a step more than its samples. */
static unsigned samples_wanted(const gsq_tuner *tuner, bool hopeless, double seconds)
{
    if (seconds > long_step)
        return hopeless ? 1 : FEWEST_SAMPLES;
    unsigned share = SEARCH_STEPS / (unsigned)__builtin_popcount(tuner->rungs) - 1;
    return hopeless ? FEWEST_SAMPLES : share < GSQ_MOST_SAMPLES ? share : GSQ_MOST_SAMPLES;
}

static void search(gsq_tuner *tuner, double cost, size_t elements)
{
    double typical = median_with(tuner, cost);
    bool hopeless = typical > different * tuner->fastest;
    if (tuner->samples < samples_wanted(tuner, hopeless, typical * (double)elements))
        return;
    tuner->fastest = fmin(tuner->fastest, typical);
    if (typical <= as_fast * tuner->fastest) {
        tuner->best = tuner->ceiling;
        tuner->best_cost = typical;
    }
    /* A rotation may be slow for its arithmetic, which says nothing of the rungs below. */
    bool rotated = gsq_codec_is_rotated(gsq_rung_codec(tuner->ceiling));
    if ((hopeless && !rotated) || tuner->ceiling == 0)
        move_to(tuner, tuner->best, true);
    else
        move_to(tuner, gsq_rung_below(tuner->rungs, tuner->ceiling - 1), false);
}

static void keep_watchdog(gsq_tuner *tuner, gsq_rungs rungs, double cost)
{
    bool stray = cost > different * tuner->best_cost || cost < tuner->best_cost / different;
    tuner->strays = stray ? tuner->strays + 1 : 0;
    bool more_to_gain = top_of(rungs) > top_of(tuner->rungs);
    if (tuner->strays == STRAYS || ++tuner->samples == STEPS_BETWEEN_SEARCHES || more_to_gain)
        start_search(tuner, rungs);
}

void gsq_tuner_observe(gsq_tuner *tuner, gsq_rungs rungs, double cost, size_t elements)
{
    if (!tuner->rungs)
        start_search(tuner, rungs);
    else if (cost <= 0 || tuner->timed_ceiling != tuner->ceiling)
        return;
    else if (tuner->settled)
        keep_watchdog(tuner, rungs, cost);
    else
        search(tuner, cost, elements);
}
