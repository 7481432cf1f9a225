#include "dropin/inference/trial.h"

#include "base/numbers.h"
#include "dropin/inference/cycle.h"

#include <math.h>
#include <stdlib.h>

enum {
    LONGEST_LEARNING = 3 * GSQ_LONGEST_CYCLE + 32, /* sums; enough for any cycle to be trusted */
    STEP_WITHOUT_CYCLE = 256,
    MOST_DOUBLINGS = 8,
    FIRST_KEEP = 50, /* timed stretches, times the factor between the ways */
    MOST_KEEP_DOUBLINGS = 3,
    OCTAVE = 128, /* in a vote */
    MOST_OCTAVES = 6
};

static const double least_gain = 1.03;    /* an exact sum is worth this much time */
static const double least_seconds = 2e-3; /* a shorter stretch is mostly noise */

gsq_way gsq_trial_peek(const gsq_trial *t)
{
    switch (t->phase) {
    case GSQ_LEARNING: return t->left ? GSQ_BY_LIBRARY : GSQ_WAY_UNKNOWN;
    case GSQ_TIMING:
        if (t->stretch == GSQ_TRIAL_STRETCHES)
            return GSQ_BY_VOTE;
        return t->stretch / 2 % 2 ? GSQ_BY_MPI : GSQ_BY_LIBRARY;
    case GSQ_KEEPING: return t->mpi_won ? GSQ_BY_MPI : GSQ_BY_LIBRARY;
    default: return GSQ_WAY_UNKNOWN;
    }
}

static void begin_stretch(gsq_trial *t, int stretch)
{
    t->phase = GSQ_TIMING;
    t->stretch = stretch;
    t->stretch_begins = true;
    t->left = t->step << (stretch % 2 ? t->doublings : 0);
}

/* Each look makes a sum wait for the decisions before it, so they become rarer. */
static void look_for_step(gsq_trial *t, size_t step)
{
    if (step || t->learned >= LONGEST_LEARNING) {
        step = step ? step : STEP_WITHOUT_CYCLE;
        t->doublings = step == t->step ? t->doublings : 0;
        t->step = step;
        begin_stretch(t, 0);
    } else {
        t->left = 1 + t->learned / 8;
        t->learned += t->left;
    }
}

static void count_sum(gsq_trial *t)
{
    if (--t->left)
        return;
    if (t->phase == GSQ_TIMING)
        begin_stretch(t, t->stretch + 1);
    else
        t->phase = GSQ_LEARNING;
}

gsq_way gsq_trial_next(gsq_trial *t, size_t step, double now)
{
    if (t->phase == GSQ_VOTING) /* MPI has failed to deliver the vote */
        return GSQ_BY_LIBRARY;
    if (t->phase == GSQ_LEARNING && !t->left)
        look_for_step(t, step);
    gsq_way way = gsq_trial_peek(t);
    if (t->stretch_begins)
        t->began[t->stretch] = now;
    t->stretch_begins = false;
    if (way == GSQ_BY_VOTE)
        t->phase = GSQ_VOTING;
    else
        count_sum(t);
    return way;
}

/* ---- The vote, in logarithms ---- */

static double octaves_of(const gsq_trial *t, int stretch)
{
    return log2(fmax(t->began[stretch + 1] - t->began[stretch], 1e-9));
}

static double median(const double x[GSQ_TRIAL_TURNS])
{
    _Static_assert(GSQ_TRIAL_TURNS == 3, "this is a median of three");
    return fmax(fmin(x[0], x[1]), fmin(fmax(x[0], x[1]), x[2]));
}

/* Neighbouring turns are compared, since a program's pace drifts. */
void gsq_trial_vote(const gsq_trial *t, gsq_sample *sample)
{
    double gains[GSQ_TRIAL_TURNS], times[GSQ_TRIAL_TURNS];
    for (int turn = 0; turn < GSQ_TRIAL_TURNS; turn++) {
        double library = octaves_of(t, 4 * turn + 1), mpi = octaves_of(t, 4 * turn + 3);
        gains[turn] = fmax(-MOST_OCTAVES, fmin(mpi - library, MOST_OCTAVES));
        times[turn] = fmin(library, mpi);
    }
    sample->trial_gain = (int32_t)lround(OCTAVE * median(gains));
    sample->trial_time = (int32_t)lround(median(times));
}

/* The slower way costs each trial a few steps, so the larger the difference, the longer the verdict
 * is kept. The first ones are kept briefly, since a program may start with other work, unless the
 * library has won by far. */
static uint64_t sums_to_keep(const gsq_trial *t, int64_t gain)
{
    uint64_t octaves = gsq_div_up((size_t)llabs(gain), OCTAVE);
    return FIRST_KEEP * t->step << (octaves + (uint64_t)(t->doublings + t->same_verdicts));
}

void gsq_trial_conclude(gsq_trial *t, const gsq_sample *total, int ranks)
{
    int64_t gain = total->trial_gain / ranks;
    int missing = ilogb(least_seconds) - total->trial_time / ranks;
    int doublings = t->doublings + missing;
    doublings = doublings < 0 ? 0 : doublings > MOST_DOUBLINGS ? MOST_DOUBLINGS : doublings;
    bool too_short = doublings > t->doublings + 1;
    t->doublings = doublings;
    t->phase = too_short ? GSQ_LEARNING : GSQ_KEEPING;
    t->left = t->learned = 0;
    if (too_short)
        return;
    bool mpi_won = gain < lround(OCTAVE * log2(least_gain));
    t->same_verdicts = mpi_won == t->mpi_won ? t->same_verdicts : 0;
    if (gain > OCTAVE)
        t->same_verdicts = MOST_KEEP_DOUBLINGS;
    t->mpi_won = mpi_won;
    t->left = sums_to_keep(t, gain);
    t->same_verdicts += t->same_verdicts < MOST_KEEP_DOUBLINGS;
}
