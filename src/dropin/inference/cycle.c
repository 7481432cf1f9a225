/* A call's token is its type and count with the small sums before it. For every lag, `run` counts
 * the latest calls whose token equals the one that many calls earlier. The lag that explains the
 * longest stretch of history is the cycle, since taking too short a one would mix tensors up.
 *
 * Fingerprints settle what tokens cannot. If calls look more alike at a multiple of the lag, they
 * are equal-sized layers, and the cycle is that long. If they keep their fingerprints through many
 * turns, the cycle is a training loop, and a longer one around it (a log line every 100 steps) is
 * ignored. */
#include "dropin/inference/cycle.h"

#include "base/memory.h"
#include "base/numbers.h"

#include <math.h>

enum {
    HISTORY = 2 * GSQ_LONGEST_CYCLE,
    LEAST_RUN = 16, /* calls, and two turns, before a new cycle is trusted */
    STARTING_CALLS = LEAST_RUN + 4,
    MOST_LAYERS = 64, /* of equal size in a row that fingerprints are searched for */
    PAIRS = 64,       /* of fingerprints in a mean distance */
    LOOP_TURNS = 7,   /* repeats that make a loop of calls that keep their fingerprints */
    SURE_TURNS = 256, /* and of any calls: no model has that many equal layers */
};

/* In the units of gsq_fingerprint_distance. */
static const double noise_distance = 2.5;

typedef struct {
    uint64_t number, key;
    size_t lag, length; /* of its tokens; of its tensors, a multiple of that */
    uint64_t last_call, reviewed_run;
    double usual_distance;
    bool is_loop, is_doubtful;
} cycle;

struct gsq_cycles {
    size_t period;
    uint64_t calls, numbered, rechecked_at;
    cycle live[GSQ_LIVE_CYCLES], *current;
    uint64_t origin; /* a call at the current cycle's position 0 */
    uint64_t dropped;
    uint64_t skipped; /* the latest calls, of which only the tokens have been noted */
    bool after_small; /* the latest call */
    uint64_t run[GSQ_LONGEST_CYCLE + 1];
    uint64_t tokens[HISTORY];
    gsq_fingerprint fingerprints[HISTORY];
};

gsq_cycles *gsq_cycles_create(size_t period)
{
    gsq_cycles *cycles = gsq_calloc(1, sizeof *cycles);
    if (cycles)
        cycles->period = period;
    return cycles;
}

/* Where the call made `age` calls before the latest is kept. */
static size_t slot(const gsq_cycles *c, size_t age)
{
    return (c->calls - 1 - age) % HISTORY;
}

static bool has_repeated(const gsq_cycles *c, size_t lag)
{
    return c->run[lag] >= lag;
}

/* Returns the lag that has repeated and explains the most calls, or 0. */
static size_t extend_runs(gsq_cycles *c)
{
    uint64_t token = c->tokens[slot(c, 0)], most = 0;
    size_t best = 0, lags = gsq_min(GSQ_LONGEST_CYCLE, c->calls - 1);
    for (size_t lag = 1; lag <= lags; lag++) {
        c->run[lag] = c->tokens[slot(c, lag)] == token ? c->run[lag] + 1 : 0;
        if (has_repeated(c, lag) && c->run[lag] + lag > most) {
            most = c->run[lag] + lag;
            best = lag;
        }
    }
    return !c->period ? best : has_repeated(c, c->period) ? c->period : 0;
}

/* The token of the calls at this phase, counted from the communicator's first call. */
static uint64_t token_at(const gsq_cycles *c, size_t lag, size_t phase)
{
    return c->tokens[slot(c, (c->calls - 1 + lag - phase % lag) % lag)];
}

/* A cycle starts at its least rotation, so that it has one key wherever it is entered. */
static uint64_t cycle_key(const gsq_cycles *c, size_t lag, size_t *start)
{
    size_t least = 0;
    for (size_t other = 1; other < lag; other++) {
        size_t i = 0;
        while (i < lag && token_at(c, lag, other + i) == token_at(c, lag, least + i))
            i++;
        if (i < lag && token_at(c, lag, other + i) < token_at(c, lag, least + i))
            least = other;
    }
    uint64_t key = lag;
    for (size_t i = 0; i < lag; i++)
        key = gsq_mix(key, token_at(c, lag, least + i));
    *start = least;
    return key;
}

typedef struct {
    double mean, variance; /* INFINITY and 0 without a pair */
    int pairs;
} distances;

/* Whether the call of this age and the one `lag` before it can be compared. */
static bool are_pair(const gsq_cycles *c, size_t age, size_t lag)
{
    size_t a = slot(c, age), b = slot(c, age + lag);
    return c->tokens[a] == c->tokens[b] && c->fingerprints[a].taken && c->fingerprints[b].taken;
}

/* Over the latest pairs of like calls, `lag` apart, among the last `span`. */
static distances measure_distances(const gsq_cycles *c, size_t lag, size_t span, size_t shift)
{
    double total = 0, squares = 0;
    int pairs = 0;
    for (size_t age = 0; age + lag < gsq_min(span, HISTORY) && pairs < PAIRS; age++) {
        if (!are_pair(c, age, lag))
            continue;
        double distance = gsq_fingerprint_distance(&c->fingerprints[slot(c, age)],
                                                   &c->fingerprints[slot(c, age + lag)], shift);
        total += distance;
        squares += distance * distance;
        pairs++;
    }
    if (!pairs)
        return (distances){INFINITY, 0, 0};
    double mean = total / pairs;
    return (distances){mean, fmax(0, squares / pairs - mean * mean), pairs};
}

static double mean_distance(const gsq_cycles *c, size_t lag, size_t span, size_t shift)
{
    return measure_distances(c, lag, span, shift).mean;
}

/* The same where zeros say nothing, each pair counting by its places. */
static double mean_nonzero_distance(const gsq_cycles *c, size_t lag, size_t span)
{
    double total = 0;
    int pairs = 0, places = 0;
    for (size_t age = 0; age + lag < gsq_min(span, HISTORY) && pairs < PAIRS; age++) {
        if (!are_pair(c, age, lag))
            continue;
        gsq_nonzero_distance nonzero = gsq_nonzero_distance_of(
            &c->fingerprints[slot(c, age)], &c->fingerprints[slot(c, age + lag)], 0);
        total += (nonzero.scale + nonzero.pattern) * nonzero.places;
        places += nonzero.places;
        pairs++;
    }
    return places ? total / places : INFINITY;
}

/* Of many lags one is best by chance, and by a wide margin if a tensor's fingerprint varies much.
 * At a true period the distances are steady too. */
static bool is_markedly_wider(distances own, distances best)
{
    enum { DEVIATIONS = 5 };
    if (!own.pairs || !best.pairs)
        return own.mean > best.mean;
    double chance = sqrt(best.variance / best.pairs + best.variance / own.pairs);
    return own.mean > best.mean + GSQ_MARKED_DIFFERENCE + DEVIATIONS * chance;
}

/* The shortest multiple of the lag at which calls look about as alike as at any. */
static size_t likeliest_length(const gsq_cycles *c, size_t lag, size_t span)
{
    distances at[MOST_LAYERS + 1] = {{0}}, best = {INFINITY, 0, 0};
    size_t most = gsq_min(MOST_LAYERS, gsq_min(span / 2, GSQ_LONGEST_CYCLE) / lag);
    for (size_t m = 1; m <= most; m++) {
        at[m] = measure_distances(c, m * lag, span, 0);
        best = at[m].mean < best.mean ? at[m] : best;
    }
    size_t m = 1;
    while (m < most && is_markedly_wider(at[m], best))
        m++;
    return m * lag;
}

static void renumber(gsq_cycles *c, cycle *own)
{
    c->dropped = own->number;
    own->number = ++c->numbered;
}

static void review(gsq_cycles *c, cycle *own)
{
    uint64_t run = c->run[own->lag];
    size_t span = run + own->lag;
    size_t length = c->period ? c->period : likeliest_length(c, own->lag, span);
    if (length != own->length)
        renumber(c, own);
    own->length = length;
    own->reviewed_run = run;
    own->usual_distance = mean_nonzero_distance(c, length, span);
    double by_chance = mean_distance(c, length, span, GSQ_SAMPLE_PLACES / 2);
    bool recurs = mean_distance(c, length, span, 0) + GSQ_MARKED_DIFFERENCE < by_chance;
    own->is_loop = run >= SURE_TURNS * length || (run >= LOOP_TURNS * length && recurs);
    /* Calls with marked features that do not recur may be the layers of a first step. */
    bool too_early =
        run < MOST_LAYERS * length && own->usual_distance > noise_distance + GSQ_MARKED_DIFFERENCE;
    /* One call over and over, with nothing in between, may be any number of equal layers. */
    bool unmarked = length == 1 && !c->after_small;
    own->is_doubtful = !c->period && !recurs && (too_early || unmarked);
}

/* Makes the cycle at this lag the current one, if it is known or has repeated enough. */
static void enter(gsq_cycles *c, size_t lag, bool only_loops)
{
    bool proven = !only_loops && (c->period || c->run[lag] >= gsq_max(2 * lag, LEAST_RUN));
    size_t start;
    uint64_t key = cycle_key(c, lag, &start);
    cycle *own = NULL, *oldest = c->live;
    for (cycle *other = c->live; other < c->live + GSQ_LIVE_CYCLES; other++) {
        if (other->number && other->key == key && (other->is_loop || !only_loops))
            own = other;
        oldest = other->last_call < oldest->last_call ? other : oldest;
    }
    if (!own && proven) {
        own = oldest;
        *own = (cycle){.number = own->number, .key = key, .lag = lag};
    }
    uint64_t first = c->calls - c->run[lag] - lag;
    c->origin = first + (start + lag - first % lag) % lag;
    c->current = own;
}

/* Whether a cycle of this lag would only be a wrapping around a loop. The loop loses that standing
 * if calls look markedly more alike at the longer lag: its turns were layers after all. */
static bool wraps_a_loop(gsq_cycles *c, size_t lag)
{
    bool wraps = false, recheck = c->calls >= c->rechecked_at + PAIRS;
    for (cycle *inner = c->live; inner < c->live + GSQ_LIVE_CYCLES; inner++) {
        if (!inner->is_loop || inner->lag >= lag || c->calls - inner->last_call > lag)
            continue;
        if (recheck) {
            c->rechecked_at = c->calls;
            inner->is_loop = mean_distance(c, lag, c->calls, 0) + GSQ_MARKED_DIFFERENCE >=
                             mean_distance(c, inner->length, c->calls, 0);
        }
        wraps |= inner->is_loop;
    }
    return wraps;
}

static void choose_cycle(gsq_cycles *c, size_t best)
{
    if (c->current && c->run[c->current->lag] && (c->current->is_loop || c->current->lag == best))
        return;
    c->current = NULL;
    bool wrapping = best && wraps_a_loop(c, best);
    for (const cycle *loop = c->live; !c->current && loop < c->live + GSQ_LIVE_CYCLES; loop++)
        if (loop->is_loop && has_repeated(c, loop->lag))
            enter(c, loop->lag, true);
    if (!c->current && best && !wrapping)
        enter(c, best, false);
}

static uint64_t token_of(const gsq_cycles *c, uint64_t kind, uint64_t small_sums)
{
    return gsq_mix(kind, c->period ? 0 : small_sums);
}

void gsq_cycles_skip(gsq_cycles *c, uint64_t kind, uint64_t small_sums)
{
    c->calls++;
    c->skipped++;
    c->tokens[slot(c, 0)] = token_of(c, kind, small_sums);
}

/* The skipped calls that repeat at this lag, from the latest back, as far as the history goes. */
static size_t skipped_run(const gsq_cycles *c, size_t lag)
{
    size_t run = 0, most = gsq_min(c->skipped, gsq_min(c->calls, HISTORY) - lag);
    while (run < most && c->tokens[slot(c, run)] == c->tokens[slot(c, run + lag)])
        run++;
    return run;
}

/* A review needs fingerprints, so it is put off. And if the start of a run has left the history,
 * equal layers can no longer be told apart by their distance from it. */
static void catch_up(gsq_cycles *c)
{
    for (size_t age = 0; age < gsq_min(c->skipped, HISTORY); age++)
        c->fingerprints[slot(c, age)].taken = false;
    for (size_t lag = 1; lag <= gsq_min(GSQ_LONGEST_CYCLE, c->calls - 1); lag++) {
        size_t run = skipped_run(c, lag);
        c->run[lag] = run == c->skipped ? c->run[lag] + run : run;
    }
    cycle *own = c->current;
    if (own) {
        own->reviewed_run += gsq_min(c->skipped, HISTORY);
        if (c->run[own->lag] < c->skipped)
            c->current = NULL;
        if (!c->current && own->length != own->lag)
            renumber(c, own);
    }
    c->skipped = 0;
}

gsq_cycle_position gsq_cycles_observe(gsq_cycles *c, uint64_t kind, uint64_t small_sums,
                                      const gsq_fingerprint *fingerprint)
{
    c->dropped = 0;
    if (c->skipped)
        catch_up(c);
    c->calls++;
    c->after_small = small_sums != 0;
    c->tokens[slot(c, 0)] = token_of(c, kind, small_sums);
    if (fingerprint)
        c->fingerprints[slot(c, 0)] = *fingerprint;
    else
        c->fingerprints[slot(c, 0)].taken = false;

    choose_cycle(c, extend_runs(c));
    cycle *own = c->current;
    if (!own)
        return (gsq_cycle_position){.dropped = c->dropped};
    if (c->run[own->lag] >= 2 * own->reviewed_run)
        review(c, own);
    own->last_call = c->calls;
    if (own->is_doubtful)
        return (gsq_cycle_position){.dropped = c->dropped};
    return (gsq_cycle_position){own->number, (c->calls - 1 - c->origin) % own->length,
                                own->usual_distance, c->dropped};
}

static bool has_position(const gsq_cycles *c)
{
    return c->current && !c->current->is_doubtful && !c->skipped;
}

/* Equal layers within a step repeat too, but explain only a part of the history. */
size_t gsq_cycles_step(const gsq_cycles *c)
{
    const cycle *own = c->current;
    if (!has_position(c))
        return 0;
    bool explains = 3 * (c->run[own->lag] + own->lag) >= 2 * gsq_min(c->calls, SURE_TURNS);
    return own->is_loop || explains ? own->length : 0;
}

gsq_cycle_position gsq_cycles_expect(const gsq_cycles *c, uint64_t kind, uint64_t small_sums)
{
    const cycle *own = c->current;
    if (!has_position(c) || c->tokens[slot(c, own->lag - 1)] != token_of(c, kind, small_sums))
        return (gsq_cycle_position){0};
    return (gsq_cycle_position){.cycle = own->number,
                                .position = (c->calls - c->origin) % own->length};
}

bool gsq_cycles_are_starting(const gsq_cycles *c)
{
    return c->calls <= STARTING_CALLS;
}
