/* Sparse traffic stays bounded as ranks are added, wherever the largest entries lie. */
#include "codecs/sparse_reference.h"
#include "support/parallel.h"

const char test_rank_counts[] = "16";

enum { N = 200000, K = N / 100, STEPS = 3 };

/* The most bytes that a rank sends in a step, among groups of this many. */
static uint64_t traffic(int ranks, pattern kind)
{
    static float data[N];
    MPI_Comm group;
    gsq_context *ctx;
    MPI_Comm_split(MPI_COMM_WORLD, world_rank / ranks, 0, &group);
    assert_ok(gsq_create(group, "topk, topology=flat", &ctx));
    for (uint64_t step = 0; step < STEPS; step++) {
        size_t delivered = 0;
        for (size_t i = 0; i < N; i++)
            data[i] = pattern_value(kind, gsq_mix(step, (uint64_t)world_rank), i, N);
        assert_ok(gsq_allreduce(ctx, "w", MPI_IN_PLACE, data, N, GSQ_F32, GSQ_SUM));
        for (size_t i = 0; i < N; i++)
            delivered += data[i] != 0;
        ck_assert_uint_ge(delivered, K * 95 / 100);
    }
    gsq_stats stats = {.size = sizeof stats};
    assert_ok(gsq_get_stats(ctx, &stats));
    assert_ok(gsq_destroy(&ctx));
    MPI_Comm_free(&group);
    MPI_Allreduce(MPI_IN_PLACE, &stats.sent_bytes, 1, MPI_UINT64_T, MPI_MAX, MPI_COMM_WORLD);
    return stats.sent_bytes / STEPS;
}

static const pattern kinds[] = {NORMAL, CORNER, COLUMN, EQUAL};

START_TEST(sixteen_ranks_send_little_more_than_two)
{
    uint64_t pair = traffic(2, kinds[_i]), all = traffic(world_size, kinds[_i]);
    ck_assert_uint_ge(pair, 4 * K);
    ck_assert_uint_le(pair, 5 * K);
    ck_assert_uint_le(all, 3 * pair);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tcase = tcase_create("traffic");
    tcase_add_loop_test(tcase, sixteen_ranks_send_little_more_than_two, 0, GSQ_COUNT_OF(kinds));
    Suite *suite = suite_create("sparse traffic");
    suite_add_tcase(suite, tcase);
    return suite;
}
