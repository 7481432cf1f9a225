/* Many ranks talk to few peers each, and the levels in between do not change the result. */
#include "base/numbers.h"
#include "coll/routes.h"
#include "support/job.h"

#include <string.h>

const char test_rank_counts[] = "12";

static bool contacted[12];
static size_t messages;

/* Counts the collectives' messages on their way to MPI. */
INTERPOSED int MPI_Isend(const void *data, int count, MPI_Datatype type, int peer, int tag,
                         MPI_Comm comm, MPI_Request *request)
{
    if (tag % GSQ_CALL_TAGS >= GSQ_TAG_TASKS && peer < (int)GSQ_COUNT_OF(contacted)) {
        contacted[peer] = true;
        messages++;
    }
    return PMPI_Isend(data, count, type, peer, tag, comm, request);
}

static gsq_context *open_counting(const char *options)
{
    char text[200];
    gsq_context *ctx;
    snprintf(text, sizeof text, "topology=flat, min_size=0, %s", options);
    assert_ok(gsq_create(MPI_COMM_WORLD, text, &ctx));
    memset(contacted, 0, sizeof contacted);
    messages = 0;
    return ctx;
}

static int peers(void)
{
    int count = 0;
    for (size_t i = 0; i < GSQ_COUNT_OF(contacted); i++)
        count += contacted[i];
    return count;
}

enum { TENSORS = 14, SIZE = 20011, TOTAL = TENSORS * SIZE };

/* Ranks' messages differ in length, some are empty, and one tensor is not finite. */
static float *reduce_sparsely(const char *options)
{
    char names[TENSORS][8];
    gsq_tensor tensors[TENSORS];
    float *values = job_inputs(0, TOTAL);
    memset(values, 0, TOTAL / 12 * (size_t)(world_rank % 12) * sizeof *values);
    if (world_rank == 7)
        values[TOTAL - 1] = NAN;
    for (int t = 0; t < TENSORS; t++) {
        snprintf(names[t], sizeof names[t], "t%d", t);
        tensors[t] = job_tensor(names[t], values + t * SIZE, SIZE);
    }
    gsq_context *ctx = open_counting(options);
    assert_ok(gsq_allreduce_many(ctx, tensors, TENSORS, GSQ_SUM));
    job_close(ctx);
    return values;
}

static const struct {
    const char *options;
    int peers;
} grids[] = {
    {"topk, ratio=30%, fanout=4", 2 + 3},
    {"topk, ratio=30%, fanout=3, segment=1024", 2 + 1 + 1},
};

START_TEST(sparse_entries_pass_through_levels_unchanged)
{
    float *direct = reduce_sparsely("topk, ratio=30%");
    ck_assert_int_eq(peers(), 11);
    ck_assert(all_finite(direct, TOTAL - SIZE) && isnan(direct[TOTAL - 1]));
    ck_assert_double_lt(job_error(direct + TOTAL - 2 * SIZE, 0, TOTAL - 2 * SIZE, SIZE, 1), 0.8);

    float *forwarded = reduce_sparsely(grids[_i].options);
    ck_assert_int_eq(peers(), grids[_i].peers);
    ck_assert(memcmp((char *)direct, (char *)forwarded, TOTAL * sizeof *direct) == 0);
    free(direct);
    free(forwarded);
}
END_TEST

static void assert_dense_sum(const char *options, size_t n, double tolerance)
{
    enum { CHECKED = 20000 };
    float *values = job_inputs(0, n);
    gsq_context *ctx = open_counting(options);
    job_sum(ctx, "w", values, n);
    job_close(ctx);
    assert_same_on_all_ranks(values, n * sizeof *values);
    ck_assert_double_lt(job_error(values, 0, 0, CHECKED, 1), tolerance);
    ck_assert_double_lt(job_error(values + n - CHECKED, 0, n - CHECKED, CHECKED, 1), tolerance);
    free(values);
}

START_TEST(only_exact_sums_take_levels_below_the_fanout)
{
    assert_dense_sum("none", 50000, 1e-6);
    ck_assert_int_eq(peers(), 2 + 3);
    assert_dense_sum("int8", 50000, 0.02);
    ck_assert_int_eq(peers(), 11);
}
END_TEST

/* The round has more pieces than one batch takes. */
START_TEST(levels_do_not_shorten_rounds)
{
    assert_dense_sum("onebit, fanout=4", 1200000, 0.9);
    ck_assert_uint_eq(messages, 2 * (2 + 3));
}
END_TEST

Suite *test_suite(void)
{
    TCase *tcase = tcase_create("levels");
    tcase_add_loop_test(tcase, sparse_entries_pass_through_levels_unchanged, 0,
                        GSQ_COUNT_OF(grids));
    tcase_add_test(tcase, only_exact_sums_take_levels_below_the_fanout);
    tcase_add_test(tcase, levels_do_not_shorten_rounds);
    Suite *suite = suite_create("levels");
    suite_add_tcase(suite, tcase);
    return suite;
}
