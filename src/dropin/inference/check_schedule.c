/* Weights and gradients of one count may take turns, so a sum is expected to fare as the one a
 * fixed number of calls earlier. After a misprediction, that number is chosen anew. */
#include "dropin/inference/check_schedule.h"

#include "base/numbers.h"

/* A pattern has to show itself before any sum goes unchecked. */
enum { PATIENCE = GSQ_LONGEST_PATTERN };

static bool expects_exact(const gsq_check_schedule *checks)
{
    return checks->history >> checks->predicting_bit & 1;
}

/* The shortest lag that explains the most of the latest sums. */
static int likeliest_lag(uint64_t history)
{
    int best = 1, most = 0;
    for (int lag = 1; lag <= GSQ_LONGEST_PATTERN; lag++) {
        uint64_t differences = history ^ history >> lag;
        int explained = __builtin_ctzll(differences | (uint64_t)1 << GSQ_LONGEST_PATTERN);
        if (explained > most) {
            most = explained;
            best = lag;
        }
    }
    return best;
}

/* Irregular, or a gradient of the same size could keep slipping by. */
static uint64_t pause_after(uint64_t streak)
{
    if (streak <= PATIENCE)
        return 0;
    uint64_t excess = gsq_min(streak - PATIENCE, GSQ_LONGEST_PAUSE);
    return gsq_mix(0, streak) % gsq_min(excess * excess, GSQ_LONGEST_PAUSE);
}

bool gsq_check_is_due(const gsq_check_schedule *checks)
{
    return !checks->pause || !expects_exact(checks);
}

void gsq_check_schedule_note(gsq_check_schedule *checks, bool exact)
{
    uint64_t history = checks->history << 1 | exact;
    if (!gsq_check_is_due(checks))
        checks->pause--;
    else if (exact != expects_exact(checks))
        *checks = (gsq_check_schedule){.predicting_bit = likeliest_lag(history) - 1};
    else if (exact)
        checks->pause = pause_after(++checks->streak);
    checks->history = history;
}
