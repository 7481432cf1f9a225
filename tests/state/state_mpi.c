/* What carries over between steps: residuals, momentum, the loss scale, and changes to them. */
#include "support/job.h"

const char test_rank_counts[] = "1 2 3 5";

enum { ROWS = 150, COLUMNS = 201, N = ROWS * COLUMNS };

/* Adds the step's result to `balance`, and takes the exact sum of its inputs off. */
static void step_and_balance(gsq_context *ctx, int step, double scale, double *balance)
{
    float *values = job_inputs(step, N);
    for (size_t i = 0; i < N; i++)
        values[i] *= (float)scale;
    gsq_tensor tensor = {.name = "w", .data = values, .ndim = 2, .shape = {ROWS, COLUMNS}};
    assert_ok(gsq_allreduce_many(ctx, &tensor, 1, GSQ_MEAN));
    assert_same_on_all_ranks(values, N * sizeof *values);
    for (size_t i = 0; i < N; i++)
        balance[i] += values[i] / scale * world_size - job_exact_sum(step, i);
    free(values);
}

static double largest(const double *values)
{
    double most = 0;
    for (size_t i = 0; i < N; i++)
        most = fmax(most, fabs(values[i]));
    return most;
}

/* A codec without feedback hands over all that was held. */
static void drain_and_check(gsq_context *ctx, int step, double scale, double *balance)
{
    ck_assert_double_gt(largest(balance), 1e-4);
    assert_ok(gsq_set_options(ctx, "none"));
    step_and_balance(ctx, step, scale, balance);
    ck_assert_double_lt(largest(balance), 5e-5);
    ck_assert_uint_eq(job_stats(ctx).state_bytes, 0);
    free(balance);
    job_close(ctx);
}

static const char *const with_feedback[] = {"fp16, feedback=on",
                                            "bf16, feedback=on",
                                            "int8, feedback=on",
                                            "int4",
                                            "onebit",
                                            "rot2, feedback=on, return_bits=1"};

START_TEST(feedback_loses_nothing)
{
    gsq_context *ctx = job_open(_i % LAYOUTS, "%s", with_feedback[_i / LAYOUTS]);
    double *balance = job_alloc(N, sizeof *balance);
    for (int step = 0; step < 4; step++)
        step_and_balance(ctx, step, 1, balance);
    ck_assert_uint_le(job_stats(ctx).state_bytes, N * sizeof(float));
    drain_and_check(ctx, 4, 1, balance);
}
END_TEST

START_TEST(the_residual_survives_changes_of_codec_and_loss_scale)
{
    static const char *const sequence[] = {"onebit",   "powersgd", "int4",   "topk",
                                           "powersgd", "topk",     "onebit", "powersgd"};
    gsq_context *ctx = job_open(_i, "int8");
    double *balance = job_alloc(N, sizeof *balance), scale = 1;
    int step = 0;
    for (; step < (int)GSQ_COUNT_OF(sequence); step++) {
        scale = step % 3 ? 1024 : 0.25;
        assert_ok(gsq_set_options(ctx, sequence[step]));
        assert_ok(gsq_set_loss_scale(ctx, scale));
        step_and_balance(ctx, step, scale, balance);
        ck_assert_str_eq(job_tensor_stats(ctx, "w").codec, sequence[step]);
    }
    drain_and_check(ctx, step, scale, balance);
}
END_TEST

START_TEST(momentum_matches_its_definition)
{
    const double m = 0.75;
    bool nesterov = _i & 1, corrected = _i & 2;
    gsq_context *ctx =
        job_open(_i % 3 ? INTERLEAVED : ONE_HOST,
                 "none, momentum=%g, nesterov=%d, bias_correction=%d", m, nesterov, corrected);
    double *velocity = job_alloc(N, sizeof *velocity);
    for (int step = 0; step < 4; step++) {
        float *values = job_inputs(step, N), metric = 1;
        gsq_tensor tensors[] = {job_tensor("w", values, N), job_tensor(NULL, &metric, 1)};
        assert_ok(gsq_allreduce_many(ctx, tensors, 2, GSQ_SUM));
        double worst = 0;
        for (size_t i = 0; i < N; i++) {
            double gradient = job_exact_sum(step, i);
            velocity[i] = m * velocity[i] + gradient;
            double expected = nesterov ? gradient + m * velocity[i] : velocity[i];
            expected /= corrected ? 1 - pow(m, step + 1) : 1;
            worst = fmax(worst, fabs(values[i] - expected));
        }
        ck_assert_double_lt(worst, 3e-5);
        ck_assert(metric == (float)world_size);
        free(values);
    }
    free(velocity);
    job_close(ctx);
}
END_TEST

/* Rank r's two tensors together have the norm 5 (r + 1) in unscaled units. */
START_TEST(clipping_limits_each_ranks_whole_input)
{
    enum { SIDE = 100, COUNT = SIDE * SIDE };
    const float scale = 64, limit = 7;
    static const char *const codecs[] = {"none", "int8", "onebit", "topk, ratio=1", "powersgd"};
    gsq_context *ctx = job_open(_i % 2 ? PAIRS : FLAT, "%s, clip=%g", codecs[_i], limit);
    assert_ok(gsq_set_loss_scale(ctx, scale));
    float *values = job_alloc(2 * COUNT, sizeof *values), loss = 100;
    for (size_t i = 0; i < 2 * COUNT; i++)
        values[i] = (i < COUNT ? 3.f : 4.f) / SIDE * (float)(world_rank + 1) * scale;
    gsq_tensor tensors[] = {
        {.name = "a", .data = values, .ndim = 2, .shape = {SIDE, SIDE}},
        {.name = "b", .data = values + COUNT, .ndim = 2, .shape = {SIDE, SIDE}},
        job_tensor(NULL, &loss, 1),
    };
    assert_ok(gsq_allreduce_many(ctx, tensors, 3, GSQ_SUM));
    double norms = 5 + limit * (world_size - 1);
    ck_assert_double_eq_tol(values[0] / scale, 0.6 / SIDE * norms, 1e-5 * norms);
    ck_assert_double_eq_tol(values[2 * COUNT - 1] / scale, 0.8 / SIDE * norms, 1e-5 * norms);
    ck_assert(loss == 100.f * (float)world_size);
    free(values);
    job_close(ctx);
}
END_TEST

static float *result_of(gsq_context *ctx, const char *name, int step, size_t n)
{
    float *values = job_inputs(step, n);
    job_sum(ctx, name, values, n);
    return values;
}

static void assert_equal_results(float *a, float *b, size_t n)
{
    ck_assert_mem_eq(a, b, n * sizeof *a);
    free(a);
    free(b);
}

START_TEST(other_calls_do_not_matter)
{
    gsq_context *alone = job_open(_i, "onebit"), *busy = job_open(_i, "onebit");
    for (int step = 0; step < 3; step++) {
        free(result_of(busy, "equal size", 10 + step, N));
        free(result_of(busy, NULL, 20 + step, 77));
        assert_equal_results(result_of(alone, "w", step, N), result_of(busy, "w", step, N), N);
    }
    job_close(alone);
    job_close(busy);
}
END_TEST

START_TEST(a_new_shape_or_forgetting_starts_afresh)
{
    gsq_context *fresh = job_open(FLAT, "int4"), *used = job_open(FLAT, "int4");
    free(result_of(used, "w", 5, N + 1));
    free(result_of(used, "kept", 5, N));
    assert_equal_results(result_of(fresh, "w", 0, N), result_of(used, "w", 0, N), N);
    ck_assert_uint_eq(job_tensor_stats(used, "w").shape_changes, 1);
    ck_assert_uint_eq(job_stats(used).shape_changes, 1);

    assert_ok(gsq_forget(used, "w"));
    ck_assert_str_eq(gsq_tensor_name(used, 0), "kept");
    ck_assert_ptr_null(gsq_tensor_name(used, 1));
    assert_ok(gsq_forget(fresh, NULL));
    ck_assert_uint_eq(job_stats(fresh).state_bytes, 0);
    assert_equal_results(result_of(fresh, "w", 1, N), result_of(used, "w", 1, N), N);
    job_close(fresh);
    job_close(used);
}
END_TEST

START_TEST(state_is_four_bytes_an_element_and_eight_with_momentum)
{
    gsq_context *ctx = job_open(FLAT, "topk; dgc: dgc; int8: int8");
    static const char *const names[] = {"int8", "topk", "dgc"};
    for (size_t arrays = 0; arrays < GSQ_COUNT_OF(names); arrays++) {
        free(result_of(ctx, names[arrays], 0, N));
        ck_assert_uint_eq(job_tensor_stats(ctx, names[arrays]).state_bytes,
                          arrays * sizeof(float) * N);
    }
    job_close(ctx);
}
END_TEST

START_TEST(small_tensors_and_warm_up_steps_are_exact)
{
    gsq_context *ctx = job_open(FLAT, "onebit, warmup=2");
    for (int step = 0; step < 3; step++) {
        float *large = result_of(ctx, "large", step, 4096),
              *small = result_of(ctx, "small", step, 4095);
        ck_assert((job_error(large, step, 0, 4096, 1) < 1e-6) == (step < 2));
        ck_assert(job_error(small, step, 0, 4095, 1) < 1e-6);
        free(large);
        free(small);
    }
    gsq_tensor_stats stats = job_tensor_stats(ctx, "large");
    ck_assert_uint_eq(stats.calls, 3);
    ck_assert_uint_eq(stats.input_bytes, sizeof(float) * 3 * 4096);
    ck_assert_double_gt(stats.residual_norm, 1);
    job_close(ctx);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("state");
    TCase *state = tcase_create("state");
    tcase_add_loop_test(state, feedback_loses_nothing, 0, LAYOUTS * GSQ_COUNT_OF(with_feedback));
    tcase_add_loop_test(state, the_residual_survives_changes_of_codec_and_loss_scale, 0, LAYOUTS);
    tcase_add_loop_test(state, momentum_matches_its_definition, 0, 4);
    tcase_add_loop_test(state, clipping_limits_each_ranks_whole_input, 0, 5);
    tcase_add_loop_test(state, other_calls_do_not_matter, GRID, PAIRS);
    tcase_add_test(state, a_new_shape_or_forgetting_starts_afresh);
    tcase_add_test(state, state_is_four_bytes_an_element_and_eight_with_momentum);
    tcase_add_test(state, small_tensors_and_warm_up_steps_are_exact);
    suite_add_tcase(suite, state);
    return suite;
}
