/* How many one-way trips a steady step takes on a long link. */
#include "core/context.h"
#include "reduce/hops.h"

const char test_rank_counts[] = "2 3 4";

enum { MOST_REQUESTS = 60, ROWS = 64, COLUMNS = 80, N = ROWS * COLUMNS };

static float values[MOST_REQUESTS][N];

static gsq_context *open_long_link(const char *rule, bool is_direct)
{
    gsq_context *ctx = job_open(FLAT, "progress=caller; %s", rule);
    ctx->link.delay = 0.01;
    ctx->link.is_direct = is_direct && world_size > 2;
    return ctx;
}

static int hops_of_step(gsq_context *ctx, int step, int count, size_t rows)
{
    gsq_request *requests[MOST_REQUESTS];
    memset(values, 0, (size_t)count * sizeof *values);
    hops_open();
    for (int i = 0; i < count; i++) {
        char name[16];
        snprintf(name, sizeof name, "t%d", i);
        random_fill(values[i], rows * COLUMNS,
                    gsq_mix(gsq_mix((uint64_t)step, (uint64_t)i), (uint64_t)world_rank));
        gsq_tensor tensor = {.name = name, .data = values[i], .ndim = 2, .shape = {rows, COLUMNS}};
        tensor.dtype = GSQ_F32;
        assert_ok(gsq_iallreduce_many(ctx, &tensor, 1, GSQ_SUM, &requests[i]));
    }
    int hops = hops_finish(requests, count, NULL);
    assert_same_on_all_ranks(values, (size_t)count * sizeof *values);
    return hops;
}

/* The hops of each collective alone: two ranks swap, and more send to owners and back, except that
 * a few gather their sparse entries. PowerSGD has two such sums. */
static const struct {
    const char *rule;
    int of_two, of_more;
} collectives[] = {
    {"none", 1, 2},
    {"int8", 1, 2},
    {"rot1", 1, 2},
    {"onebit, momentum=0.9", 1, 2},
    {"int4, rollback=step", 1, 2},
    {"auto", 1, 2},
    {"topk", 1, 1},
    {"powersgd", 2, 4},
};

START_TEST(a_steady_step_takes_only_the_hops_of_its_collective)
{
    int expected = world_size == 2 ? collectives[_i].of_two : collectives[_i].of_more;
    gsq_context *ctx = open_long_link(collectives[_i].rule, true);
    for (int step = 0; step < 2; step++) /* which allocate the state, and then its snapshot */
        hops_of_step(ctx, step, MOST_REQUESTS / 10, ROWS);
    ck_assert_int_eq(hops_of_step(ctx, 2, 1, ROWS), expected);
    ck_assert_int_eq(hops_of_step(ctx, 3, MOST_REQUESTS / 10, ROWS), expected);
    job_close(ctx);
}
END_TEST

START_TEST(many_requests_take_the_hops_of_one)
{
    gsq_context *ctx = open_long_link("int8", true);
    hops_of_step(ctx, 0, MOST_REQUESTS, ROWS);
    for (int step = 1; step < 3; step++)
        ck_assert_int_eq(hops_of_step(ctx, step, MOST_REQUESTS, ROWS), world_size == 2 ? 1 : 2);
    job_close(ctx);
}
END_TEST

/* After the shards, the ranks tell each other whether theirs are finite. */
START_TEST(many_reduce_scatters_take_two_hops)
{
    enum { COUNT = 5 };
    static const char *const names[COUNT] = {"a", "b", "c", "d", "e"};
    gsq_context *ctx = open_long_link("int8", true);
    size_t *counts = job_alloc((size_t)world_size, sizeof *counts);
    for (int rank = 0; rank < world_size; rank++)
        counts[rank] = N / (size_t)world_size;
    for (int step = 0; step < 2; step++) {
        gsq_request *requests[COUNT];
        hops_open();
        for (int i = 0; i < COUNT; i++)
            assert_ok(gsq_ireduce_scatter(ctx, names[i], MPI_IN_PLACE, values[i], counts, GSQ_F32,
                                          GSQ_MEAN, &requests[i]));
        ck_assert_int_eq(hops_finish(requests, COUNT, NULL), step ? 2 : 2 * COUNT);
    }
    free(counts);
    job_close(ctx);
}
END_TEST

/* Its negotiation carries so small a tensor. */
START_TEST(a_direct_negotiation_is_one_hop_with_the_sums_of_the_butterfly)
{
    static const int butterfly_hops[] = {0, 0, 1, 2, 2};
    static float expected[N];
    gsq_context *butterfly = open_long_link("none", false), *direct = open_long_link("none", true);
    int hops = hops_of_step(butterfly, 0, 1, 10);
    if (world_size < (int)GSQ_COUNT_OF(butterfly_hops))
        ck_assert_int_eq(hops, butterfly_hops[world_size]);
    memcpy(expected, values[0], sizeof expected);
    ck_assert_int_eq(hops_of_step(direct, 0, 1, 10), 1);
    ck_assert_mem_eq(values[0], expected, sizeof expected);
    job_close(butterfly);
    job_close(direct);
}
END_TEST

START_TEST(state_that_takes_longer_to_copy_than_a_hop_waits_for_the_verdict)
{
    gsq_context *ctx = open_long_link("onebit", true);
    ctx->link.delay = 1e-6;
    hops_of_step(ctx, 0, 1, ROWS);
    ck_assert_int_eq(hops_of_step(ctx, 1, 1, ROWS), world_size == 2 ? 2 : 3);
    job_close(ctx);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("hops");
    TCase *hops = tcase_create("hops");
    tcase_add_loop_test(hops, a_steady_step_takes_only_the_hops_of_its_collective, 0,
                        GSQ_COUNT_OF(collectives));
    tcase_add_test(hops, many_requests_take_the_hops_of_one);
    tcase_add_test(hops, many_reduce_scatters_take_two_hops);
    tcase_add_test(hops, a_direct_negotiation_is_one_hop_with_the_sums_of_the_butterfly);
    tcase_add_test(hops, state_that_takes_longer_to_copy_than_a_hop_waits_for_the_verdict);
    suite_add_tcase(suite, hops);
    return suite;
}
