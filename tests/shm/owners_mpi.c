/* A host with more ranks than local owners: some only push their input and pull the results. */
#include "support/job.h"

#include "shm/rings.h"

const char test_rank_counts[] = "18";

START_TEST(ranks_that_own_nothing_get_the_sum_and_its_flag)
{
    /* Every local owner has a part, and the steps together wrap its input rings. */
    enum { N = GSQ_MAX_LOCAL_OWNERS * (GSQ_RING_BYTES / sizeof(float)) / 2 + 77, STEPS = 3 };
    bool is_apart = _i == 1 && world_rank == 1;
    ck_assert_int_gt(world_size - 1, GSQ_MAX_LOCAL_OWNERS);
    gsq_context *ctx = job_open(ONE_HOST, "none, host=%d", is_apart);
    for (int step = 0; step < STEPS; step++) {
        float *values = job_inputs(step, N);
        bool is_poisoned = step == 1;
        if (is_poisoned && world_rank == world_size - 1)
            values[N / 2] = INFINITY;
        job_sum(ctx, "w", values, N);
        assert_same_on_all_ranks(values, N * sizeof *values);
        ck_assert(all_finite(values, N) != is_poisoned);
        size_t share = N / (size_t)world_size, first = share * (size_t)world_rank;
        ck_assert(is_poisoned || job_error(values + first, step, first, share, 1) < 3e-7);
        free(values);
    }
    ck_assert_uint_eq(job_tensor_stats(ctx, "w").nonfinite, 1);
    job_close(ctx);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("owners");
    TCase *cases = tcase_create("owners");
    tcase_add_loop_test(cases, ranks_that_own_nothing_get_the_sum_and_its_flag, 0, 2);
    suite_add_tcase(suite, cases);
    return suite;
}
