/* Weights and gradients of one count may take turns, so a sum is expected to fare as the one a
 * fixed number of calls earlier. After a misprediction, that number is chosen anew. */
#include "dropin/inference/check_schedule.h"

#include "base/numbers.h"

/* A pattern has to show itself before any sum goes unchecked. */
enum { PATIENCE = GSQ_LONGEST_PATTERN };

bool gsq_check_expects_exact(const gsq_check_schedule *checks)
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
    return checks->assured || !checks->pause || !gsq_check_expects_exact(checks);
}

uint64_t gsq_checks_assured(const gsq_check_schedule *checks)
{
    uint64_t patient = checks->streak <= PATIENCE ? PATIENCE + 1 - checks->streak : 0;
    return gsq_max(checks->assured, patient);
}

bool gsq_check_is_routine(const gsq_check_schedule *checks)
{
    return checks->streak > PATIENCE && gsq_check_expects_exact(checks);
}

void gsq_check_schedule_note(gsq_check_schedule *checks, bool exact)
{
    uint64_t history = checks->history << 1 | exact;
    uint64_t assured =
        (uint32_t)history ? checks->assured - (checks->assured > 0) : GSQ_MOST_ASSURED;
    if (!gsq_check_is_due(checks))
        checks->pause--;
    else if (exact != gsq_check_expects_exact(checks))
        *checks = (gsq_check_schedule){.predicting_bit = likeliest_lag(history) - 1};
    else if (exact)
        checks->pause = pause_after(++checks->streak);
    checks->history = history;
    checks->assured = assured;
}
