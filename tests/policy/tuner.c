/* The search of codec=auto, against a model of a link with noisy timings. */
#include "policy/tuner.h"
#include "support/random.h"
#include "support/suite.h"

#include <math.h>

enum { NONE, FP16, INT8, INT4, ROT4, ROT2, ROT1, ONEBIT, ROT05, TOPK, ELEMENTS = 1000000 };
enum {
    UP_TO_INT8 = (2 << INT8) - 1,
    ALL = (2 << TOPK) - 1,
    FOR_ADAM = ALL - (1 << ONEBIT) - (1 << TOPK),
    FOR_SPARSE = 1 << NONE | 1 << FP16 | 1 << TOPK
};

/* Nanoseconds an element: the longer of wire and processor. */
static double model_cost(int rung, double gigabits)
{
    static const double bytes[] = {4, 2, 1.02, 0.53, 0.52, 0.27, 0.14, 0.14, 0.08, 0.04},
                        work[] = {0.6, 0.9, 0.9, 1.3, 2.8, 2.6, 2.4, 1.1, 2.4, 1.4};
    return 1e-9 * fmax(bytes[rung] * 8 / gigabits, work[rung]);
}

/* Runs steps as a reduction does, and returns the last one in which the ceiling moved. */
static int run(gsq_tuner *tuner, gsq_rungs rungs, double gigabits, int steps, uint64_t seed)
{
    int last_move = 0;
    for (int step = 0; step < steps; step++) {
        int ceiling = gsq_tuner_ceiling(tuner, rungs);
        last_move = ceiling != tuner->timed_ceiling ? step : last_move;
        gsq_tuner_observe(tuner, rungs, tuner->timed_cost, ELEMENTS);
        double noise = step % 7 == 3 ? 3 : 1 + 0.04 * random_uniform(seed, (uint64_t)step);
        tuner->timed_ceiling = ceiling;
        tuner->timed_cost = model_cost(ceiling, gigabits) * noise;
    }
    return last_move;
}

static const struct {
    gsq_rungs rungs;
    double gigabits;
    int best;
} links[] = {
    {ALL, 0.1, TOPK},        {ALL, 1, ONEBIT},       {ALL, 10, INT8},         {ALL, 20, FP16},
    {ALL, 400, NONE},        {UP_TO_INT8, 1, INT8},  {UP_TO_INT8, 100, NONE}, {0x01, 1, NONE},
    {FOR_SPARSE, 0.1, TOPK}, {FOR_SPARSE, 20, FP16}, {FOR_ADAM, 0.1, ROT05},  {FOR_ADAM, 1, ROT1},
    {FOR_ADAM, 10, INT8},    {FOR_ADAM, 400, NONE},
};

START_TEST(it_settles_on_the_most_precise_of_the_fastest_within_50_steps)
{
    gsq_tuner tuner = {0};
    ck_assert_int_lt(run(&tuner, links[_i].rungs, links[_i].gigabits, 500, (uint64_t)_i), 50);
    ck_assert_int_eq(tuner.ceiling, links[_i].best);
}
END_TEST

START_TEST(each_rung_sends_no_more_than_the_one_below)
{
    size_t last = SIZE_MAX;
    for (int rung = NONE; rung < TOPK; rung++) {
        const gsq_codec *codec = gsq_rung_codec(rung);
        double values[GSQ_CODEC_MAX_OPTIONS] = {0};
        for (size_t i = 0; i < codec->option_count; i++)
            values[i] = codec->options[i].initial;
        gsq_codec_view view = {.size = sizeof view, .options = values, .count = 1 << 20};
        size_t bytes = codec->block->encoded_size(&view, view.count);
        ck_assert_uint_le(bytes, last);
        last = bytes;
    }
}
END_TEST

START_TEST(it_follows_a_link_that_changes)
{
    static const struct {
        double gigabits;
        int best;
    } phases[] = {{400, NONE}, {1, INT8}, {20, FP16}, {0.1, INT8}, {400, NONE}};
    gsq_tuner tuner = {0};
    for (size_t p = 0; p < GSQ_COUNT_OF(phases); p++) {
        ck_assert_int_lt(run(&tuner, UP_TO_INT8, phases[p].gigabits, 200, p), 50);
        ck_assert_int_eq(tuner.ceiling, phases[p].best);
    }
}
END_TEST

START_TEST(it_notices_a_faster_link_that_its_steps_do_not_show)
{
    gsq_tuner tuner = {0};
    run(&tuner, UP_TO_INT8, 10, 100, 1);
    ck_assert_int_eq(tuner.ceiling, INT8);
    run(&tuner, UP_TO_INT8, 400, 2100, 2);
    ck_assert_int_eq(tuner.ceiling, NONE);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("tuner");
    TCase *cases = tcase_create("tuner");
    tcase_add_loop_test(cases, it_settles_on_the_most_precise_of_the_fastest_within_50_steps, 0,
                        GSQ_COUNT_OF(links));
    tcase_add_test(cases, each_rung_sends_no_more_than_the_one_below);
    tcase_add_test(cases, it_follows_a_link_that_changes);
    tcase_add_test(cases, it_notices_a_faster_link_that_its_steps_do_not_show);
    suite_add_tcase(suite, cases);
    return suite;
}
