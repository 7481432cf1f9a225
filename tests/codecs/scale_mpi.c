/* `scale=` of the integer codecs, through allreduce, on heavy-tailed data. */
#include "support/job.h"

const char test_rank_counts[] = "2 3";

enum { BLOCK = 4096, N = 3 * BLOCK + 77 };
enum { MINMAX, PERCENTILE, ENTROPY, MSE, COSINE, METHODS };

static const char *const methods[METHODS] = {"minmax", "percentile", "entropy", "mse", "cosine"};
static const char *const formats[] = {"int4", "int4, range=asymmetric", "int8"};

static float heavy_tailed(int rank, int step, size_t i)
{
    float normal = job_input(rank, step, i);
    return normal * fabsf(normal);
}

static double exact_sum(int step, size_t i)
{
    double sum = 0;
    for (int rank = 0; rank < world_size; rank++)
        sum += heavy_tailed(rank, step, i);
    return sum;
}

static gsq_context *open_with(const char *format, int method, const char *more)
{
    return job_open(FLAT, "%s, block=%d, scale=%s, percentile=99, %s", format, BLOCK,
                    methods[method], more);
}

static void fill(float *values, int step)
{
    for (size_t i = 0; i < N; i++)
        values[i] = heavy_tailed(world_rank, step, i);
}

/* Returns the squared error of one sum. */
static double sum_once(const char *format, int method, const char *more, float *values)
{
    gsq_context *ctx = open_with(format, method, more);
    fill(values, 0);
    job_sum(ctx, "w", values, N);
    job_close(ctx);
    assert_same_on_all_ranks(values, N * sizeof *values);
    double error = 0;
    for (size_t i = 0; i < N; i++)
        error += pow(values[i] - exact_sum(0, i), 2);
    return error;
}

START_TEST(each_method_takes_effect_alike_on_every_cpu)
{
    static float sums[METHODS][N], scalar[N];
    double errors[METHODS];
    for (int m = 0; m < METHODS; m++) {
        errors[m] = sum_once(formats[_i], m, "seed=1", sums[m]);
        sum_once(formats[_i], m, "seed=1, simd=scalar", scalar);
        ck_assert_mem_eq(sums[m], scalar, sizeof scalar);
        ck_assert_msg(m == MINMAX || errors[m] != errors[MINMAX], "%s did nothing", methods[m]);
    }
    ck_assert(errors[ENTROPY] != errors[MSE] && errors[PERCENTILE] != errors[MSE]);
    bool int4 = strcmp(formats[_i], "int8") != 0; /* 8 bits leave little to gain */
    ck_assert_double_lt(errors[MSE], (int4 ? 0.8 : 1.02) * errors[MINMAX]);
    ck_assert_double_lt(errors[COSINE], (int4 ? 0.8 : 1.02) * errors[MINMAX]);
}
END_TEST

START_TEST(percentile_clips_to_the_value_at_that_rank)
{
    static float values[BLOCK];
    gsq_context *ctx = open_with("int8", PERCENTILE, "percentile=75");
    for (size_t i = 0; i < BLOCK; i++)
        values[i] = world_rank ? 0 : (float)i + 1;
    job_sum(ctx, "w", values, BLOCK);
    ck_assert_float_eq_tol(values[BLOCK - 1], 0.75F * BLOCK, 0.01F);
    job_close(ctx);
}
END_TEST

START_TEST(what_is_clipped_arrives_later)
{
    static float values[N];
    double received[N] = {0};
    gsq_context *ctx = open_with("int4", _i, "block=256");
    for (int step = 0; step < 100; step++) {
        memset(values, 0, sizeof values);
        if (step == 0)
            fill(values, 0);
        job_sum(ctx, "w", values, N);
        for (size_t i = 0; i < N; i++)
            received[i] += values[i];
    }
    double missing = 0, total = 0;
    for (size_t i = 0; i < N; i++) {
        missing += pow(received[i] - exact_sum(0, i), 2);
        total += pow(exact_sum(0, i), 2);
    }
    ck_assert_double_lt(missing / total, 1e-10);
    job_close(ctx);
}
END_TEST

START_TEST(inf_and_nan_are_not_clipped_away)
{
    static float values[N];
    gsq_context *ctx = open_with("int4", _i, "seed=1");
    for (int step = 0; step < 3; step++) {
        fill(values, step);
        if (world_rank == 1 && step < 2)
            values[BLOCK + 5] = step ? NAN : INFINITY;
        job_sum(ctx, "w", values, N);
        ck_assert_int_eq(isfinite(values[BLOCK + 5]) != 0, step == 2);
    }
    job_close(ctx);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("scale");
    TCase *tcase = tcase_create("scale");
    tcase_add_loop_test(tcase, each_method_takes_effect_alike_on_every_cpu, 0,
                        GSQ_COUNT_OF(formats));
    tcase_add_test(tcase, percentile_clips_to_the_value_at_that_rank);
    tcase_add_loop_test(tcase, what_is_clipped_arrives_later, PERCENTILE, METHODS);
    tcase_add_loop_test(tcase, inf_and_nan_are_not_clipped_away, PERCENTILE, METHODS);
    suite_add_tcase(suite, tcase);
    return suite;
}
