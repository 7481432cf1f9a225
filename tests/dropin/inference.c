/* Is it a gradient, and which tensor is it? The ranks are simulated. */
#include "dropin/inference/check_schedule.h"
#include "dropin/inference/cycle.h"
#include "dropin/inference/drift.h"
#include "dropin/inference/trial.h"
#include "support/random.h"
#include "support/suite.h"

#include <math.h>
#include <stdlib.h>

enum { COUNT = GSQ_SAMPLE_PLACES };

typedef float (*source)(size_t i, int rank, int ranks);

static uint64_t seed;

static gsq_sample sample_of(source value, int ranks)
{
    int32_t total[sizeof(gsq_sample) / sizeof(int32_t)] = {0}, words[GSQ_COUNT_OF(total)];
    gsq_sample sample;
    for (int rank = 0; rank < ranks; rank++) {
        float values[COUNT];
        for (size_t i = 0; i < COUNT; i++)
            values[i] = value(i, rank, ranks);
        gsq_sum sum = {.call.send = values, .count = COUNT};
        gsq_sample_values picked;
        gsq_sample_pick(&picked, &sum);
        gsq_sample_take(&sample, &sum, &picked, ranks);
        memcpy(words, &sample, sizeof sample);
        for (size_t i = 0; i < GSQ_COUNT_OF(total); i++)
            total[i] += words[i];
    }
    memcpy(&sample, total, sizeof sample);
    return sample;
}

static float noise(size_t i, int rank, int ranks)
{
    return random_normal(gsq_mix(seed, (uint64_t)ranks + (uint64_t)rank), i);
}

/* The cosine between ranks is 1 / (1 + spread^2). */
static float near(size_t i, int rank, int ranks, float spread)
{
    return random_normal(seed, i) + spread * noise(i, rank, ranks);
}

#define SOURCE(name, expression)                                                                   \
    static float name(size_t i, int rank, int ranks)                                               \
    {                                                                                              \
        return expression;                                                                         \
    }
SOURCE(correlated, near(i, rank, ranks, 0.23F))
SOURCE(tiny, 1e-20F * noise(i, rank, ranks))
SOURCE(rectified, i % 3 ? 0 : noise(i, rank, ranks))
SOURCE(weights, near(i, rank, ranks, 0.02F))
SOURCE(weighted_weights, (float)(rank + 1) * near(i, rank, ranks, 0))
SOURCE(variances, fabsf(noise(i, rank, ranks)))
SOURCE(likelihoods, -fabsf(noise(i, rank, ranks)))
SOURCE(shards, (int)(i *ranks / COUNT) == rank ? noise(i, rank, ranks) : 0)
SOURCE(broadcast, rank == 1 ? noise(i, rank, ranks) : 0)
SOURCE(zeros, 0 * noise(i, rank, ranks))
SOURCE(infinite, i == 9 && rank == 1 ? INFINITY : noise(i, rank, ranks))

static const struct {
    source value;
    gsq_outcome outcome;
} verdicts[] = {
    {noise, GSQ_COMPRESSED},     {correlated, GSQ_COMPRESSED}, {tiny, GSQ_COMPRESSED},
    {rectified, GSQ_COMPRESSED}, {weights, GSQ_PARALLEL},      {weighted_weights, GSQ_PARALLEL},
    {variances, GSQ_ONE_SIGN},   {likelihoods, GSQ_ONE_SIGN},  {shards, GSQ_DISJOINT},
    {broadcast, GSQ_DISJOINT},   {zeros, GSQ_ZEROS},           {infinite, GSQ_EXTREME},
};

START_TEST(tells_gradients_from_other_sums)
{
    const int rank_counts[] = {2, 3, 8, 200};
    for (seed = 0; seed < 40; seed++) {
        int ranks = rank_counts[seed % GSQ_COUNT_OF(rank_counts)];
        gsq_sample total = sample_of(verdicts[_i].value, ranks);
        gsq_outcome outcome = gsq_sample_obstacle(&total, ranks);
        if (outcome == GSQ_COMPRESSED)
            outcome = gsq_sample_judge(&total, ranks, false);
        ck_assert_int_eq(outcome, verdicts[_i].outcome);
    }
}
END_TEST

/* ---- Weights that drift ---- */

enum { MOST_RANKS = 4, ROUNDS = 100 };

static struct {
    float weights[COUNT], mean[COUNT], square[COUNT];
} replicas[MOST_RANKS];

static float replica(size_t i, int rank, int ranks)
{
    (void)ranks;
    return replicas[rank].weights[i];
}

/* Adam on a quadratic with noisy gradients. Its steps have the rate's size whatever the noise. */
static void take_adam_step(int rank, int ranks, int step, float rate)
{
    seed++;
    for (size_t i = 0; i < COUNT; i++) {
        float *w = &replicas[rank].weights[i], *m = &replicas[rank].mean[i];
        float *v = &replicas[rank].square[i];
        float gradient = *w - 0.05F * random_normal(2, i) + 0.2F * noise(i, rank, ranks);
        *m = 0.9F * *m + 0.1F * gradient;
        *v = 0.999F * *v + 0.001F * gradient * gradient;
        *w -=
            rate * *m / (1 - powf(0.9F, (float)step)) / sqrtf(*v / (1 - powf(0.999F, (float)step)));
    }
}

/* As in DASO (Coquelin et al. 2022): a few local steps, and then a rank mixes the sum into its own
 * weights, so that the ranks never become equal. */
START_TEST(weights_that_are_mixed_in_part_stay_exact)
{
    enum { LOCAL_STEPS = 4 };
    const int ranks = _i % 2 ? MOST_RANKS : 2;
    const float rate = _i / 2 ? 0.004F : 0.002F;
    gsq_drift_history seen = {0};
    int not_parallel = 0;
    memset(replicas, 0, sizeof replicas);
    for (int rank = 0; rank < ranks; rank++)
        for (size_t i = 0; i < COUNT; i++)
            replicas[rank].weights[i] = 0.04F * random_normal(1, i);
    for (int round = 0; round < ROUNDS; round++) {
        for (int rank = 0; rank < ranks; rank++)
            for (int step = 1; step <= LOCAL_STEPS; step++)
                take_adam_step(rank, ranks, round * LOCAL_STEPS + step, rate);
        gsq_sample total = sample_of(replica, ranks);
        if (gsq_sample_judge(&total, ranks, false) == GSQ_COMPRESSED) {
            not_parallel++;
            ck_assert(gsq_drift_suspected(&seen, &total, ranks));
        }
        for (size_t i = 0; i < COUNT; i++) {
            float sum = 0;
            for (int rank = 0; rank < ranks; rank++)
                sum += replicas[rank].weights[i];
            for (int rank = 0; rank < ranks; rank++)
                replicas[rank].weights[i] =
                    (2 * replicas[rank].weights[i] + sum) / (float)(ranks + 2);
        }
    }
    ck_assert_int_gt(not_parallel, GSQ_DRIFT_PATIENCE);
}
END_TEST

START_TEST(equal_layers_of_weights_may_take_turns)
{
    gsq_drift_history seen = {0};
    for (uint64_t sum = 0; sum < 300; sum++) {
        seed = sum % GSQ_DRIFT_PATIENCE;
        gsq_sample total = sample_of(correlated, 2);
        ck_assert(gsq_drift_suspected(&seen, &total, 2));
    }
}
END_TEST

START_TEST(gradients_are_compressed_once_they_are_seen_to_turn)
{
    gsq_drift_history seen = {0};
    for (seed = 0; seed < 300; seed++) {
        gsq_sample total = sample_of(correlated, 2);
        ck_assert_int_eq(gsq_drift_suspected(&seen, &total, 2), seed < GSQ_DRIFT_PATIENCE);
        total = sample_of(noise, 2);
        ck_assert(!gsq_drift_suspected(&seen, &total, 2));
    }
}
END_TEST

/* ---- When to check. Of every `turn` sums, the first `gradients` are gradients. ---- */

typedef struct {
    int needless_checks, missed_gradients;
} waste;

static waste take_turns(gsq_check_schedule *checks, int sums, int turn, int gradients)
{
    waste wasted = {0};
    for (int i = 0; i < sums; i++) {
        bool is_gradient = i % turn < gradients, checked = gsq_check_is_due(checks);
        wasted.needless_checks += checked && !is_gradient;
        wasted.missed_gradients += !checked && is_gradient;
        gsq_check_schedule_note(checks, !checked || !is_gradient);
    }
    return wasted;
}

START_TEST(weights_are_seldom_checked_among_gradients)
{
    for (int gradients = 0; gradients < _i; gradients++) {
        gsq_check_schedule checks = {0};
        int sums = 10000 / (_i - gradients) * _i;
        ck_assert_int_eq(take_turns(&checks, sums, _i, gradients).missed_gradients, 0);
        waste settled = take_turns(&checks, sums, _i, gradients);
        ck_assert_int_eq(settled.missed_gradients, 0);
        ck_assert_int_lt(settled.needless_checks, 30);

        take_turns(&checks, GSQ_LONGEST_PAUSE * _i, 1, 1);
        ck_assert_int_eq(take_turns(&checks, 100, 1, 1).missed_gradients, 0);
    }
}
END_TEST

/* Sums are checked ahead on this promise, before it is known what those before them show. */
START_TEST(an_assured_check_is_due_whatever_comes_before_it)
{
    gsq_check_schedule checks = {0};
    uint64_t promised_until = 0, most = 0;
    for (uint64_t sum = 0; sum < 100000; sum++) {
        uint64_t assured = gsq_checks_assured(&checks), mood = gsq_mix(1, sum / 300) % 4;
        promised_until = gsq_max(promised_until, sum + assured);
        most = gsq_max(most, assured);
        bool due = gsq_check_is_due(&checks);
        ck_assert(due || sum >= promised_until);
        bool exact = mood == 0 || (mood == 1 && sum % 3) || (mood == 2 && gsq_mix(2, sum) % 2);
        gsq_check_schedule_note(&checks, !due || exact);
    }
    ck_assert_uint_eq(most, GSQ_MOST_ASSURED);
}
END_TEST

/* ---- Trials, against a clock of the test's own. A step posts 5 sums, and then waits. ---- */

enum { TRIAL_STEP = 5 };

typedef struct {
    gsq_trial trial;
    double now;
} timed_program;

/* Returns the seconds of a step, on average. Sums of both ways take as long as the slower. */
static double run_steps(timed_program *p, int steps, double by_library, double by_mpi)
{
    double start = p->now;
    for (int step = 0; step < steps; step++) {
        double wait = 0;
        for (int sum = 0; sum < TRIAL_STEP; sum++) {
            /* The cycle is found in mid-step. */
            gsq_way way = gsq_trial_next(&p->trial, p->now > 0 && sum ? TRIAL_STEP : 0, p->now);
            wait = fmax(wait, way == GSQ_BY_MPI ? by_mpi : by_library);
            if (way != GSQ_BY_VOTE)
                continue;
            gsq_sample total = {0};
            gsq_trial_vote(&p->trial, &total);
            gsq_trial_conclude(&p->trial, &total, 1);
        }
        p->now += wait * (1 + 0.02 * random_normal(3, (size_t)step));
    }
    return (p->now - start) / steps;
}

START_TEST(a_program_takes_little_longer_than_its_faster_way)
{
    const double factors[] = {1.2, 2, 30}, factor = factors[_i % 3], fast = _i < 3 ? 0.1 : 1e-5;
    int steps = _i < 3 ? 20000 : 1000000;
    timed_program p = {0};
    ck_assert_double_lt(run_steps(&p, steps, fast, factor * fast), 1.04 * fast);
    run_steps(&p, 4 * steps, factor * fast, fast); /* the link has changed */
    ck_assert_double_lt(run_steps(&p, steps, factor * fast, fast), 1.04 * fast);
}
END_TEST

START_TEST(a_tie_goes_to_mpi)
{
    timed_program p = {0};
    run_steps(&p, 30, 1, 1);
    ck_assert_int_eq(gsq_trial_peek(&p.trial), GSQ_BY_MPI);
}
END_TEST

/* ---- Cycles. A run feeds numbered tensors, and checks who gets each name's state. ---- */

enum { MOST_TENSORS = 32, MOST_NAMES = 512 };

typedef enum { FEATURELESS, OWN_SCALE, OWN_PROFILE, OWN_PATTERN } features;

static struct {
    gsq_cycles *cycles;
    features features;
    int tensor;
    float octaves; /* by which all values are scaled */
    int one_in;    /* if above 0, the other values are zero */
    size_t resets;
    uint64_t small_sums;
    size_t calls, placed, name_count;
    struct {
        uint64_t cycle;
        size_t position;
        int owner;
        gsq_identity identity;
    } names[MOST_NAMES];
    size_t last_name[MOST_TENSORS], changes_of_name;
} run;

static float tensor_value(size_t i, int rank, int ranks)
{
    float value = noise(i, rank, ranks), own = random_normal((uint64_t)run.tensor, i);
    switch (run.features) {
    case OWN_SCALE: return ldexpf(value, 2 * run.tensor);
    case OWN_PROFILE: return value * exp2f(2 * own);
    case OWN_PATTERN: return own + 0.4F * value;
    default: return value;
    }
}

static float varied_value(size_t i, int rank, int ranks)
{
    bool is_zero = run.one_in && gsq_mix(seed, i) % (uint64_t)run.one_in;
    return is_zero ? 0 : exp2f(run.octaves) * tensor_value(i, rank, ranks);
}

static void start_run(features how, size_t period)
{
    free(run.cycles);
    memset(&run, 0, sizeof run);
    run.cycles = gsq_cycles_create(period);
    run.features = how;
}

static void end_run(void)
{
    free(run.cycles);
    run.cycles = NULL;
}

static size_t name_of(const gsq_cycle_position *at)
{
    for (size_t i = 0; i < run.name_count; i++)
        if (run.names[i].cycle == at->cycle && run.names[i].position == at->position)
            return i;
    ck_assert_uint_lt(run.name_count, MOST_NAMES);
    run.names[run.name_count].cycle = at->cycle;
    run.names[run.name_count].position = at->position;
    run.names[run.name_count].owner = run.tensor;
    return run.name_count++;
}

static void call(int tensor, uint64_t kind)
{
    gsq_fingerprint fingerprint;
    seed++;
    run.tensor = tensor;
    gsq_sample total = sample_of(varied_value, 2);
    gsq_fingerprint_take(&fingerprint, &total);
    gsq_cycle_position at =
        gsq_cycles_observe(run.cycles, gsq_mix(0, kind), run.small_sums, &fingerprint);
    run.small_sums = 0;
    run.calls++;
    if (!at.cycle)
        return;
    size_t name = name_of(&at);
    gsq_identity_match match =
        gsq_identity_check(&run.names[name].identity, &fingerprint, at.usual_distance);
    if (match == GSQ_MISMATCH)
        return;
    run.resets += match == GSQ_NEW_TENSOR;
    if (match == GSQ_NEW_TENSOR)
        run.names[name].owner = tensor;
    ck_assert_msg(run.names[name].owner == tensor, "call %zu: tensor %d got the state of %d",
                  run.calls, tensor, run.names[name].owner);
    run.placed++;
    run.changes_of_name += run.last_name[tensor] && run.last_name[tensor] != name + 1;
    run.last_name[tensor] = name + 1;
}

static void assert_mostly_placed(double share, size_t most_changes)
{
    ck_assert_double_ge((double)run.placed / (double)run.calls, share);
    ck_assert_uint_le(run.changes_of_name, most_changes);
}

START_TEST(a_small_sum_separates_equal_layers)
{
    start_run(FEATURELESS, 0);
    for (int step = 0; step < 60; step++, run.small_sums = 1)
        for (int layer = 0; layer < _i; layer++)
            call(layer, 1);
    assert_mostly_placed(0.6, (size_t)_i);
}
END_TEST

START_TEST(equal_layers_that_nothing_separates_get_no_name)
{
    start_run(FEATURELESS, 0);
    for (int i = 0; i < 600; i++)
        call(i % 3, 1);
    ck_assert_uint_eq(run.placed, 0);
}
END_TEST

START_TEST(a_lone_tensor_is_known_by_its_fingerprint_or_a_given_period)
{
    start_run(_i ? FEATURELESS : OWN_PROFILE, (size_t)_i);
    for (int step = 0; step < 200; step++)
        call(0, 1);
    assert_mostly_placed(0.9, 0);
}
END_TEST

/* In runs, or anew in each step. */
START_TEST(a_lone_tensor_keeps_its_state_when_its_zeros_come_and_go)
{
    start_run(FEATURELESS, 0);
    for (uint64_t step = 0; step < 600; step++, run.small_sums = 1) {
        if (gsq_mix((uint64_t)_i, step) % (_i % 2 ? 2 : 6) == 0)
            run.one_in = run.one_in ? 0 : 4 + 3 * _i;
        call(0, 1);
    }
    assert_mostly_placed(0.95, 0);
    ck_assert_uint_eq(run.resets, 0);
}
END_TEST

/* As under a batch of a few samples, some of which are learnt already. */
START_TEST(a_lone_tensor_keeps_its_state_when_its_scale_jumps)
{
    start_run(_i % 2 ? OWN_PROFILE : FEATURELESS, 0);
    for (uint64_t step = 0; step < 600; step++, run.small_sums = 1) {
        run.octaves = 2 * random_normal((uint64_t)_i, step);
        call(0, 1);
    }
    assert_mostly_placed(0.4, 0);
    ck_assert_uint_le(run.resets, 1);
}
END_TEST

/* The last two are other tensors. */
START_TEST(a_lasting_change_of_scale_drops_the_state_unless_the_pattern_stays)
{
    start_run(_i == 2 ? FEATURELESS : OWN_PROFILE, 0);
    for (int step = 0; step < 100; step++, run.small_sums = 1) {
        run.octaves = step < 50 ? 0 : -6;
        call(_i && step >= 50, 1);
    }
    ck_assert_uint_eq(run.resets, _i > 0);
}
END_TEST

START_TEST(fingerprints_separate_equal_layers)
{
    for (int layers = 2; layers <= 7; layers++) {
        start_run((features)_i, 0);
        for (int step = 0; step < 50; step++)
            for (int layer = 0; layer < layers; layer++)
                call(layer, 1);
        assert_mostly_placed(0.75, 0);
    }
}
END_TEST

START_TEST(a_given_period_separates_any_layers)
{
    start_run(FEATURELESS, 24);
    for (int step = 0; step < 20; step++, run.small_sums = step % 3)
        for (int layer = 0; layer < 24; layer++)
            call(layer, 1);
    assert_mostly_placed(0.9, 0);
}
END_TEST

START_TEST(many_equal_blocks_are_no_loop)
{
    start_run(OWN_PROFILE, 0);
    for (int step = 0; step < 20; step++) {
        call(0, 9);
        for (int layer = 1; layer <= 30; layer++)
            call(layer, layer % 2);
    }
    assert_mostly_placed(0.8, 30);
}
END_TEST

/* The networks share the size of their first layer, or of both. */
START_TEST(two_networks_take_turns)
{
    start_run(OWN_PROFILE, 0);
    for (uint64_t epoch = 0; epoch < 16; epoch++) {
        int network = (int)(epoch % 2);
        for (uint64_t step = 0; step < 20 + gsq_mix(1, epoch) % 40; step++) {
            call(2 * network, 1);
            call(2 * network + 1, _i ? 2 : 2 + network);
        }
    }
    assert_mostly_placed(0.85, 0);
}
END_TEST

START_TEST(a_log_line_does_not_multiply_the_state)
{
    start_run(OWN_PROFILE, 0);
    for (int step = 1; step <= 400; step++, run.small_sums = step % 20 == 0) {
        call(0, 1);
        call(1, 2);
    }
    assert_mostly_placed(0.85, 0);
    ck_assert_uint_eq(run.name_count, 2);
}
END_TEST

/* Any number of calls may be skipped, in whole steps or not, and with or without an odd one. */
START_TEST(skipped_calls_keep_their_positions)
{
    enum { LAYERS = 7 };
    const int skipped[] = {1, 2 * LAYERS, 30, 5000}, first = 70, last = first + skipped[_i / 2];
    start_run(OWN_SCALE, 0);
    for (int i = 0; i < last + 10 * LAYERS; i++) {
        run.small_sums = i % LAYERS == 0;
        if (i == first)
            run.placed = 0;
        if (i == first && _i % 2)
            gsq_cycles_skip(run.cycles, gsq_mix(0, 99), 0);
        if (i >= first && i < last)
            gsq_cycles_skip(run.cycles, gsq_mix(0, 0), run.small_sums);
        else
            call(i % LAYERS, 0);
    }
    ck_assert_uint_eq(run.name_count, LAYERS);
    ck_assert_uint_ge(run.placed, _i % 2 ? 7 * LAYERS : 10 * LAYERS);
}
END_TEST

START_TEST(equal_layers_are_not_taken_for_a_step)
{
    enum { LAYERS = 60 };
    run.cycles = gsq_cycles_create(0);
    for (int i = 0; i < 4 * LAYERS; i++) {
        gsq_fingerprint fingerprint;
        seed++;
        gsq_sample total = sample_of(noise, 2);
        gsq_fingerprint_take(&fingerprint, &total);
        gsq_cycles_observe(run.cycles, 1, i % LAYERS == 0, &fingerprint);
        ck_assert_uint_eq(gsq_cycles_step(run.cycles) % LAYERS, 0);
    }
    ck_assert_uint_eq(gsq_cycles_step(run.cycles), LAYERS);
}
END_TEST

START_TEST(counts_that_never_repeat_get_no_name)
{
    start_run(FEATURELESS, 0);
    for (uint64_t kind = 0; kind < 3000; kind++)
        call(0, kind);
    ck_assert_uint_eq(run.placed, 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("dropin inference");
    TCase *tests = tcase_create("inference");
    tcase_add_checked_fixture(tests, NULL, end_run);
    tcase_add_loop_test(tests, tells_gradients_from_other_sums, 0, GSQ_COUNT_OF(verdicts));
    tcase_add_loop_test(tests, weights_that_are_mixed_in_part_stay_exact, 0, 4);
    tcase_add_test(tests, equal_layers_of_weights_may_take_turns);
    tcase_add_test(tests, gradients_are_compressed_once_they_are_seen_to_turn);
    tcase_add_loop_test(tests, weights_are_seldom_checked_among_gradients, 1,
                        GSQ_LONGEST_PATTERN + 1);
    tcase_add_test(tests, an_assured_check_is_due_whatever_comes_before_it);
    tcase_add_loop_test(tests, a_program_takes_little_longer_than_its_faster_way, 0, 5);
    tcase_add_test(tests, equal_layers_are_not_taken_for_a_step);
    tcase_add_test(tests, a_tie_goes_to_mpi);
    tcase_add_loop_test(tests, skipped_calls_keep_their_positions, 0, 8);
    tcase_add_loop_test(tests, a_small_sum_separates_equal_layers, 1, 25);
    tcase_add_test(tests, equal_layers_that_nothing_separates_get_no_name);
    tcase_add_loop_test(tests, a_lone_tensor_is_known_by_its_fingerprint_or_a_given_period, 0, 2);
    tcase_add_loop_test(tests, a_lone_tensor_keeps_its_state_when_its_zeros_come_and_go, 0, 6);
    tcase_add_loop_test(tests, a_lone_tensor_keeps_its_state_when_its_scale_jumps, 0, 6);
    tcase_add_loop_test(tests, a_lasting_change_of_scale_drops_the_state_unless_the_pattern_stays,
                        0, 3);
    tcase_add_loop_test(tests, fingerprints_separate_equal_layers, OWN_SCALE, OWN_PATTERN + 1);
    tcase_add_test(tests, a_given_period_separates_any_layers);
    tcase_add_test(tests, many_equal_blocks_are_no_loop);
    tcase_add_loop_test(tests, two_networks_take_turns, 0, 2);
    tcase_add_test(tests, a_log_line_does_not_multiply_the_state);
    tcase_add_test(tests, counts_that_never_repeat_get_no_name);
    suite_add_tcase(suite, tests);
    return suite;
}
