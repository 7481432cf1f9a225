/* The parts of gsq-bench that its verdicts rest on: shapes, data, baselines and checks. */
#include "support/parallel.h"

#include "tools/bench/check.h"
#include "tools/bench/element.h"
#include "tools/bench/job.h"
#include "tools/bench/models.h"
#include "tools/bench/plain.h"

#include <math.h>
#include <stdlib.h>

const char test_rank_counts[] = "3";

static void *filled(workload *w, size_t count, gsq_dtype dtype, distribution kind, uint64_t step)
{
    workload_create(w, &(workload_spec){WORKLOAD_COUNT, .size = count}, dtype, 1);
    void *data = workload_select(w, 0);
    data_fill(&(data_source){kind, step, world_rank}, w);
    return data;
}

START_TEST(models_have_their_published_sizes)
{
    static const size_t tensors[] = {62, 161, 148};
    static const size_t parameters[] = {11689512, 25557032, 124439808};
    workload w = {0};
    networks[_i].add_tensors(&w, "");
    ck_assert_uint_eq(w.n, tensors[_i]);
    ck_assert_uint_eq(w.count, parameters[_i]);
    workload_destroy(&w);
}
END_TEST

START_TEST(halves_have_their_standard_bits)
{
    const float values[] = {1, -2.5F, 0x1p-24F};
    const uint16_t bits[][3] = {{0x3c00, 0xc100, 0x0001}, {0x3f80, 0xc020, 0x3380}};
    for (int type = 0; type < 2; type++) {
        uint16_t stored[3];
        double loaded[3];
        elements_store(stored, type ? GSQ_BF16 : GSQ_F16, values, 3);
        elements_load(loaded, stored, type ? GSQ_BF16 : GSQ_F16, 3);
        for (int i = 0; i < 3; i++)
            ck_assert(stored[i] == bits[type][i] && loaded[i] == values[i]);
    }
}
END_TEST

START_TEST(data_is_fresh_and_has_the_promised_tails)
{
    enum { COUNT = 200000 };
    workload first;
    workload second;
    const float *x = filled(&first, COUNT, GSQ_F32, _i, 1);
    const float *y = filled(&second, COUNT, GSQ_F32, _i, 2);
    double xx = 0;
    double xy = 0;
    double fourth = 0;
    for (size_t i = 0; i < COUNT; i++) {
        xx += (double)x[i] * x[i];
        xy += (double)x[i] * y[i];
        fourth += pow(x[i], 4);
    }
    double kurtosis = COUNT * fourth / (xx * xx);
    ck_assert(_i == DATA_NORMAL ? fabs(kurtosis - 3) < 0.2 : kurtosis > 20);
    ck_assert(fabs(xy) < 0.02 * xx);
    ck_assert(!check_ranks_agree(&first));
    workload_destroy(&first);
    workload_destroy(&second);
}
END_TEST

START_TEST(the_ring_sums_any_count)
{
    static const size_t counts[] = {1, 2, 7, 4097};
    workload w;
    double *scratch = calloc(counts[_i] / world_size + 1, sizeof *scratch);
    plain_ring(filled(&w, counts[_i], GSQ_F64, DATA_NORMAL, 1), counts[_i], GSQ_F64, scratch);
    ck_assert(check_ranks_agree(&w));
    ck_assert(check_error(&w, DATA_NORMAL, 1) < 1e-14);
    free(scratch);
    workload_destroy(&w);
}
END_TEST

START_TEST(the_checks_see_wrong_results)
{
    enum { COUNT = 5000 };
    workload w;
    float *sum = filled(&w, COUNT, GSQ_F32, DATA_HEAVY, 1);
    plain_allreduce(sum, COUNT, GSQ_F32);
    ck_assert(check_error(&w, DATA_HEAVY, 1) < 1e-6);
    ck_assert(check_error(&w, DATA_HEAVY, 2) > 1);

    for (size_t i = 0; i < COUNT; i++)
        sum[i] *= 0.75F;
    ck_assert(fabs(check_error(&w, DATA_HEAVY, 1) - 0.25) < 1e-6);
    if (world_rank == world_size - 1)
        sum[COUNT - 1] = nextafterf(sum[COUNT - 1], 1);
    ck_assert(!check_ranks_agree(&w));
    sum[COUNT - 1] = NAN;
    ck_assert(isnan(check_error(&w, DATA_HEAVY, 1)));
    workload_destroy(&w);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("bench");
    TCase *parts = tcase_create("parts");
    tcase_add_unchecked_fixture(parts, job_describe, NULL);
    tcase_add_loop_test(parts, models_have_their_published_sizes, 0, 3);
    tcase_add_test(parts, halves_have_their_standard_bits);
    tcase_add_loop_test(parts, data_is_fresh_and_has_the_promised_tails, 0, 2);
    tcase_add_loop_test(parts, the_ring_sums_any_count, 0, 4);
    tcase_add_test(parts, the_checks_see_wrong_results);
    suite_add_tcase(suite, parts);
    return suite;
}
