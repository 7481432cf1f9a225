/* A long link widens the window, which changes no result, even if the ranks differ on it. */
#include "base/numbers.h"
#include "coll/block/pipeline.h"
#include "core/context.h"
#include "support/job.h"

const char test_rank_counts[] = "2 4";

enum { N = 600000, STEPS = 2 };

static size_t window_of_exact_sums;

static float *reduce(layout where, const char *codec, double delay)
{
    gsq_context *ctx = job_open(where, "%s", codec);
    ck_assert_double_eq(ctx->link.delay, 0); /* the ranks share a machine */
    ctx->link.delay = delay;
    float *values = job_inputs(0, N);
    for (int step = 0; step < STEPS; step++)
        job_sum(ctx, "w", values, N);
    const gsq_pipeline *exact = ctx->routes.tasks[GSQ_EXACT].self;
    window_of_exact_sums = exact ? exact->window : 0;
    job_close(ctx);
    return values;
}

START_TEST(the_window_changes_no_result)
{
    static const char *const codecs[] = {"none", "int4", "rot1"};
    static const layout layouts[] = {FLAT, GRID, INTERLEAVED};
    for (size_t c = 0; c < GSQ_COUNT_OF(codecs); c++) {
        float *expected = reduce(layouts[_i], codecs[c], 0);
        size_t usual = window_of_exact_sums;
        float *found = reduce(layouts[_i], codecs[c], world_rank == 0 ? 0 : 0.05);
        ck_assert_mem_eq(found, expected, N * sizeof *found);
        if (c == 0 && layouts[_i] == FLAT)
            ck_assert((window_of_exact_sums > usual) == (world_rank != 0));
        free(found);
        free(expected);
    }
}
END_TEST

START_TEST(two_hosts_cut_a_large_call_into_fewer_rounds_with_the_same_result)
{
    enum { LARGE = 6 << 20 };
    float *results[2];
    size_t rounds[2];
    for (int i = 0; i < 2; i++) {
        gsq_context *ctx =
            job_open(world_size == 2 ? FLAT : PAIRS, "rot1, segment=%s", i ? "auto" : "131072");
        results[i] = job_alloc(LARGE, sizeof(float));
        for (size_t k = 0; k < LARGE; k++)
            results[i][k] = (float)((k + (size_t)world_rank) % 1001);
        job_sum(ctx, "w", results[i], LARGE);
        rounds[i] = ((const gsq_pipeline *)ctx->routes.tasks[GSQ_BLOCK].self)->partition.rounds;
        job_close(ctx);
    }
    ck_assert_uint_lt(rounds[1], rounds[0]);
    ck_assert(memcmp((char *)results[0], (char *)results[1], LARGE * sizeof(float)) == 0);
    free(results[0]);
    free(results[1]);
}
END_TEST

START_TEST(the_window_follows_the_fastest_long_call)
{
    gsq_link link = {.delay = 0.01, .bytes_per_second = 1e8};
    double at_first = gsq_link_window(&link);
    ck_assert_double_ge(at_first, 2 * 0.01 * 1e8); /* a round trip's worth */
    gsq_link_observe(&link, 1000000, 1);
    gsq_link_observe(&link, 1000000, 1e-4);
    ck_assert_double_eq(gsq_link_window(&link), at_first);
    gsq_link_observe(&link, 300000000, 1);
    ck_assert_double_eq_tol(gsq_link_window(&link), 3 * at_first, 1);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("window");
    TCase *window = tcase_create("window");
    tcase_add_loop_test(window, the_window_changes_no_result, 0, 3);
    tcase_add_test(window, two_hosts_cut_a_large_call_into_fewer_rounds_with_the_same_result);
    tcase_add_test(window, the_window_follows_the_fastest_long_call);
    suite_add_tcase(suite, window);
    return suite;
}
