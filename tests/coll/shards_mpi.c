/* Reduce-scatter. */
#include "support/job.h"

const char test_rank_counts[] = "1 2 3 6";

typedef struct {
    size_t counts[8], total, first, own;
} shards;

/* Unequal and unaligned, and rank 1 gets nothing. */
static shards make_shards(size_t unit)
{
    shards s = {0};
    for (int rank = 0; rank < world_size; rank++) {
        s.counts[rank] = rank == 1 ? 0 : unit * (size_t)(rank % 3 + 1) + 3;
        s.first += rank < world_rank ? s.counts[rank] : 0;
        s.total += s.counts[rank];
    }
    s.own = s.counts[world_rank];
    return s;
}

START_TEST(a_rotated_shard_may_start_anywhere)
{
    gsq_context *ctx = job_open(_i, "rot4");
    shards s = make_shards(9000);
    float *values = job_inputs(0, s.total);
    assert_ok(gsq_reduce_scatter(ctx, "w", MPI_IN_PLACE, values, s.counts, GSQ_F32, GSQ_SUM));
    ck_assert_double_lt(job_error(values, 0, s.first, s.own, 1), _i == PAIRS ? 0.15 : 0.12);
    free(values);
    job_close(ctx);
}
END_TEST

START_TEST(each_rank_gets_its_shard_in_every_way_of_calling)
{
    gsq_context *ctx = job_open(_i, "int8; exact: none");
    for (int way = 0; way < 8; way++) {
        shards s = make_shards(way == 7 ? 5 : 9000);
        const char *name = way % 2 ? "exact" : "w";
        float *input = job_inputs(way, s.total), *apart = job_alloc(s.own, sizeof(float));
        float *output = way / 2 == 0 ? input : way / 2 == 1 ? input + s.first : apart;
        const void *send = way / 2 == 0 ? MPI_IN_PLACE : input;
        gsq_request *request = NULL;
        if (way / 2 == 2)
            assert_ok(gsq_ireduce_scatter(ctx, name, send, output, s.counts, GSQ_F32, GSQ_MEAN,
                                          &request));
        else
            assert_ok(gsq_reduce_scatter(ctx, name, send, output, s.counts, GSQ_F32, GSQ_MEAN));
        assert_ok(gsq_wait(&request));
        double error = job_error(output, way, s.first, s.own, world_size);
        ck_assert_msg(error < (way % 2 ? 1e-6 : 0.02), "way %d: error %g", way, error);
        ck_assert(apart[s.own] == 0);
        free(input);
        free(apart);
    }
    job_close(ctx);
}
END_TEST

START_TEST(feedback_loses_nothing_with_any_kind)
{
    static const char *const codecs[] = {"onebit", "topk", "powersgd", "onebit", "none"};
    gsq_context *ctx = job_open(_i, "int8");
    shards s = make_shards(9000);
    double *balance = job_alloc(s.own, sizeof *balance), worst = 0;
    for (int step = 0; step < (int)GSQ_COUNT_OF(codecs); step++) {
        assert_ok(gsq_set_options(ctx, codecs[step]));
        float *values = job_inputs(step, s.total);
        assert_ok(gsq_reduce_scatter(ctx, "w", MPI_IN_PLACE, values, s.counts, GSQ_F32, GSQ_SUM));
        for (size_t i = 0; i < s.own; i++)
            balance[i] += values[i] - job_exact_sum(step, s.first + i);
        free(values);
    }
    for (size_t i = 0; i < s.own; i++)
        worst = fmax(worst, fabs(balance[i]));
    ck_assert_double_lt(worst, 5e-5);
    free(balance);
    job_close(ctx);
}
END_TEST

START_TEST(inf_in_one_shard_shows_in_all)
{
    static const char *const names[] = {"int4", "none", "tiny"};
    gsq_context *ctx = job_open(_i, "int4; none: none");
    for (int step = 0; step < 6; step++) {
        shards s = make_shards(step / 2 == 2 ? 5 : 9000);
        float *values = job_inputs(step, s.total);
        if (step % 2 == 0 && world_rank == world_size - 1)
            values[0] = INFINITY;
        assert_ok(gsq_reduce_scatter(ctx, names[step / 2], MPI_IN_PLACE, values, s.counts, GSQ_F32,
                                     GSQ_SUM));
        ck_assert_msg(s.own == 0 || all_finite(values, s.own) == step % 2, "step %d", step);
        free(values);
    }
    job_close(ctx);
}
END_TEST

START_TEST(it_sends_one_encoding_and_checks_the_counts)
{
    gsq_context *ctx = job_open(FLAT, "int8");
    shards s = make_shards(9000);
    float *values = job_inputs(0, s.total);
    assert_ok(gsq_reduce_scatter(ctx, "w", MPI_IN_PLACE, values, s.counts, GSQ_F32, GSQ_SUM));
    ck_assert_double_le((double)job_tensor_stats(ctx, "w").sent_bytes,
                        1.05 * (double)(s.total - s.own));
    assert_fails(gsq_reduce_scatter(ctx, "w", MPI_IN_PLACE, values, world_rank ? s.counts : NULL,
                                    GSQ_F32, GSQ_SUM),
                 GSQ_ERR_ARGUMENT, "counts");
    if (world_rank == 1)
        s.counts[0]--, s.counts[1]++;
    if (world_size > 1)
        assert_fails(gsq_reduce_scatter(ctx, "w", MPI_IN_PLACE, values, s.counts, GSQ_F32, GSQ_SUM),
                     GSQ_ERR_MISMATCH, "counts[0] = 9002");
    free(values);
    job_close(ctx);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("shards");
    TCase *cases = tcase_create("shards");
    tcase_add_loop_test(cases, each_rank_gets_its_shard_in_every_way_of_calling, 0, LAYOUTS);
    tcase_add_loop_test(cases, a_rotated_shard_may_start_anywhere, 0, LAYOUTS);
    tcase_add_loop_test(cases, feedback_loses_nothing_with_any_kind, 0, LAYOUTS);
    tcase_add_loop_test(cases, inf_in_one_shard_shows_in_all, 0, LAYOUTS);
    tcase_add_test(cases, it_sends_one_encoding_and_checks_the_counts);
    suite_add_tcase(suite, cases);
    return suite;
}
