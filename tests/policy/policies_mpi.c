/* codec=adaptive and codec=auto on real ranks. The tuner's search has its own test, on a model. */
#include "support/job.h"

#include <unistd.h>

const char test_rank_counts[] = "2 3 6";

enum { N = 40000 };

/* Normal values of this variance, of which one in `sparsity` is kept. */
static float value_of(int rank, int step, size_t i, double variance, size_t sparsity)
{
    return i % sparsity ? 0 : job_input(rank, step, i) * (float)sqrt(variance);
}

static const char *reduce(gsq_context *ctx, const char *name, int step, double variance,
                          size_t sparsity)
{
    float *values = job_alloc(N, sizeof *values);
    for (size_t i = 0; i < N; i++)
        values[i] = value_of(world_rank, step, i, variance, sparsity);
    job_sum(ctx, name, values, N);
    assert_same_on_all_ranks(values, N * sizeof *values);
    free(values);
    return job_tensor_stats(ctx, name).codec;
}

START_TEST(adaptive_follows_its_thresholds_in_unscaled_units)
{
    gsq_context *ctx = job_open(_i, "adaptive; strict: int8_variance=1e-3");
    for (int scaled = 0; scaled < 2; scaled++) {
        double scale = scaled ? 1024 : 1;
        assert_ok(gsq_forget(ctx, NULL));
        assert_ok(gsq_set_loss_scale(ctx, scale));
        ck_assert_str_eq(reduce(ctx, "sparse", 0, scale * scale, 10), "topk");
        ck_assert_str_eq(reduce(ctx, "faint", 0, 5e-5 * scale * scale, 1), "onebit");
        ck_assert_str_eq(reduce(ctx, "middling", 0, 5e-3 * scale * scale, 1), "int8");
        ck_assert_str_eq(reduce(ctx, "strict", 0, 5e-3 * scale * scale, 1), "fp16");
        ck_assert_str_eq(reduce(ctx, "strong", 0, 0.02 * scale * scale, 1), "fp16");
    }
    job_close(ctx);
}
END_TEST

START_TEST(adaptive_statistics_pool_all_ranks)
{
    gsq_context *ctx = job_open(FLAT, "adaptive");
    /* Alone, rank 0 would choose onebit. */
    ck_assert_str_eq(reduce(ctx, "w", 0, world_rank ? 1 : 1e-6, 2), "fp16");
    double sum = 0, squares = 0, small = 0, largest = 0, n = (double)N * world_size;
    for (int rank = 0; rank < world_size; rank++) {
        for (size_t i = 0; i < N; i++) {
            double x = value_of(rank, 0, i, rank ? 1 : 1e-6, 2);
            sum += x;
            squares += x * x;
            small += fabs(x) < 1e-6;
            largest = fmax(largest, fabs(x));
        }
    }
    gsq_tensor_stats stats = job_tensor_stats(ctx, "w");
    ck_assert_double_eq_tol(stats.variance, squares / n - sum * sum / n / n, 1e-9);
    ck_assert_double_eq_tol(stats.small_share, small / n, 1e-9);
    ck_assert_double_eq_tol(stats.norm, sqrt(squares / world_size), 1e-7);
    ck_assert_double_eq(stats.largest, largest);
    job_close(ctx);
}
END_TEST

START_TEST(adaptive_does_not_flap_on_a_boundary)
{
    gsq_context *ctx = job_open(FLAT, "adaptive, interval=1");
    for (int step = 0; step < 6; step++)
        ck_assert_str_eq(reduce(ctx, "w", step, step % 2 ? 0.011 : 0.009, 1), "int8");
    ck_assert_str_eq(reduce(ctx, "w", 6, 0.015, 1), "fp16");
    ck_assert_str_eq(reduce(ctx, "w", 7, 0.009, 1), "fp16");
    ck_assert_str_eq(reduce(ctx, "w", 8, INFINITY, 1), "fp16");
    ck_assert_str_eq(reduce(ctx, "w", 9, 0.005, 1), "int8");
    job_close(ctx);
}
END_TEST

START_TEST(adaptive_keeps_the_residual_across_switches)
{
    static const struct {
        double variance;
        size_t sparsity;
        const char *codec;
    } steps[] = {{5e-5, 1, "onebit"}, {1e-2, 10, "topk"}, {5e-5, 1, "onebit"}, {0.02, 1, "fp16"}};
    gsq_context *ctx = job_open(_i, "adaptive, interval=1");
    double *balance = job_alloc(N, sizeof *balance), worst = 0;
    float *values = job_alloc(N, sizeof *values);
    for (int s = 0; s < (int)GSQ_COUNT_OF(steps); s++) {
        for (size_t i = 0; i < N; i++)
            values[i] = value_of(world_rank, s, i, steps[s].variance, steps[s].sparsity);
        job_sum(ctx, "w", values, N);
        ck_assert_str_eq(job_tensor_stats(ctx, "w").codec, steps[s].codec);
        for (size_t i = 0; i < N; i++) {
            balance[i] += values[i];
            for (int rank = 0; rank < world_size; rank++)
                balance[i] -= value_of(rank, s, i, steps[s].variance, steps[s].sparsity);
        }
    }
    for (size_t i = 0; i < N; i++)
        worst = fmax(worst, fabs(balance[i]));
    ck_assert_double_lt(worst, 1.5e-3); /* the last step's fp16 rounding */
    free(balance);
    free(values);
    job_close(ctx);
}
END_TEST

START_TEST(a_local_look_after_a_load_leaves_the_ranks_in_step)
{
    char path[] = "/tmp/gsq-policies-XXXXXX";
    FILE *file = fdopen(mkstemp(path), "w");
    gsq_context *ctx = job_open(FLAT, "adaptive");
    reduce(ctx, "w", 0, 1, 1);
    assert_ok(gsq_save(ctx, path));
    assert_ok(gsq_load(ctx, path));
    if (world_rank == 0)
        assert_ok(gsq_print_choices(ctx, file));
    assert_ok(gsq_set_options(ctx, "adaptive, int8_variance=2"));
    ck_assert_str_eq(reduce(ctx, "w", 1, 1, 1), "int8");
    fclose(file);
    remove(path);
    job_close(ctx);
}
END_TEST

START_TEST(auto_starts_with_the_most_that_the_budget_allows)
{
    gsq_context *ctx = job_open(FLAT, "auto; tight: error=1e-3; zero: error=0; loose: error=0.3");
    ck_assert_str_eq(reduce(ctx, "default", 0, 1, 1), "int8");
    ck_assert_str_eq(reduce(ctx, "tight", 0, 1, 1), "fp16");
    ck_assert_str_eq(reduce(ctx, "zero", 0, 1, 1), "none");
    ck_assert_str_eq(reduce(ctx, "loose", 0, 1, 1), "rot4");
    ck_assert_str_eq(reduce(ctx, "sparse", 0, 1, 1009), "topk");
    job_close(ctx);
}
END_TEST

START_TEST(auto_gives_an_adaptive_optimizer_only_unbiased_codecs)
{
    gsq_context *ctx = job_open(FLAT, "auto, error=10, optimizer=adamw; sgd: optimizer=sgd; "
                                      "sparse: error=0.05; fed*: feedback=on");
    ck_assert_str_eq(reduce(ctx, "sgd", 0, 1, 1), "topk");
    ck_assert_str_eq(reduce(ctx, "adam", 0, 1, 1), "rot05");
    ck_assert_str_eq(reduce(ctx, "sparse", 0, 1, 1009), "int4");
    ck_assert_str_eq(reduce(ctx, "fed", 0, 1, 1), "rot4");
    job_close(ctx);
}
END_TEST

/* A first step takes the most that the budget allows, whatever the clock says. */
START_TEST(auto_keeps_a_budget_that_admits_rotated_codecs)
{
    static const char *const return_bits[] = {"auto", "4", "1"};
    int rotated = 0;
    for (int i = 0; i < 20; i++) {
        char options[80];
        double budget = 0.1 * pow(1.2, i);
        snprintf(options, sizeof options, "auto, optimizer=adam, error=%g, return_bits=%s", budget,
                 return_bits[i % 3]);
        gsq_context *ctx = job_open(_i, "%s", options);
        float *values = job_inputs(i, N);
        job_sum(ctx, "w", values, N);
        ck_assert_double_lt(job_error(values, i, 0, N, 1), 1.02 * budget); /* from a sample */
        rotated += strncmp(job_tensor_stats(ctx, "w").codec, "rot", 3) == 0;
        free(values);
        job_close(ctx);
    }
    ck_assert_int_gt(rotated, 8);
}
END_TEST

START_TEST(adaptive_gives_an_adaptive_optimizer_rotated_codecs_even_after_a_load)
{
    char path[] = "/tmp/gsq-policies-XXXXXX";
    close(mkstemp(path));
    gsq_context *ctx = job_open(FLAT, "adaptive");
    ck_assert_str_eq(reduce(ctx, "faint", 0, 5e-5, 1), "onebit");
    assert_ok(gsq_save(ctx, path));
    assert_ok(gsq_set_options(ctx, "adaptive, optimizer=adam; fed: feedback=on"));
    assert_ok(gsq_load(ctx, path));
    ck_assert_str_eq(reduce(ctx, "faint", 1, 5e-5, 1), "rot1");
    ck_assert_str_eq(reduce(ctx, "sparse", 0, 1, 10), "rot05");
    ck_assert_str_eq(reduce(ctx, "fed", 0, 1, 10), "int4");
    ck_assert_str_eq(reduce(ctx, "middling", 0, 5e-3, 1), "int8");
    remove(path);
    job_close(ctx);
}
END_TEST

/* A process warns only once, so each launch tries another setting. */
START_TEST(a_setting_that_spoils_adam_is_obeyed_with_one_warning)
{
    static const struct {
        const char *rule, *codec, *advice;
    } cases[] = {{"onebit", "onebit", "use rot1 instead"},
                 {"momentum=0.9", "int8", "set momentum=0"},
                 {"rot2, feedback=on", "rot2", "leave feedback off"}};
    size_t which = (size_t)world_size / 3 % GSQ_COUNT_OF(cases);
    char options[200];
    snprintf(options, sizeof options,
             "optimizer=adam; sgd: topk, optimizer=sgd; small: topk, min_size=1M; r: rot1; w*: %s",
             cases[which].rule);
    gsq_context *ctx = job_open(FLAT, "%s", options);
    const char *const names[] = {"sgd", "small", "r", "other", "w1", "w2", "w1"}, *codec = NULL;
    job_capture_stderr();
    for (size_t i = 0; i < GSQ_COUNT_OF(names); i++)
        codec = reduce(ctx, names[i], 0, 1, 1);
    char *said = job_captured_stderr();
    ck_assert_str_eq(codec, cases[which].codec);
    if (world_rank == 0)
        ck_assert_msg(strstr(said, "'w1'") && strstr(said, cases[which].advice) &&
                          strchr(said, '\n') == strrchr(said, '\n'),
                      "%s", said);
    else
        ck_assert_str_eq(said, "");
    free(said);
    job_close(ctx);
}
END_TEST

/* Each rank's entries would fit in topk's 1%, but their sum's do not. */
START_TEST(auto_keeps_its_budget_where_topk_selects_from_a_sum)
{
    enum { SPACING = 131 };
    gsq_context *ctx = job_open(_i, "auto");
    float *values = job_alloc(N, sizeof *values);
    for (size_t i = (size_t)world_rank; i < N; i += SPACING)
        values[i] = 1;
    job_sum(ctx, "w", values, N);
    size_t wrong = 0;
    for (size_t i = 0; i < N; i++)
        wrong += fabsf(values[i] - (float)(i % SPACING < (size_t)world_size)) > 0.01F;
    ck_assert_uint_eq(wrong, 0);
    free(values);
    job_close(ctx);
}
END_TEST

/* Which codecs it tries depends on the clock; these properties must not. */
START_TEST(auto_agrees_and_keeps_its_budget_while_it_searches)
{
    gsq_context *ctx = job_open(_i, "auto");
    int tried_fp16 = 0;
    for (int step = 0; step < 30; step++) {
        float *values = job_inputs(step, N);
        job_sum(ctx, "w", values, N);
        ck_assert_double_lt(job_error(values, step, 0, N, 1), _i == ONE_HOST ? 1e-6 : 0.05);
        assert_same_on_all_ranks(values, N * sizeof *values);
        tried_fp16 |= strcmp(job_tensor_stats(ctx, "w").codec, "fp16") == 0;
        free(values);
    }
    ck_assert_int_eq(tried_fp16, _i != ONE_HOST);
    job_close(ctx);
}
END_TEST

/* Some rows are constant, which any codec carries exactly; the others are noise. */
START_TEST(auto_is_not_misled_by_a_pattern_of_rows)
{
    enum { ROWS = 256, COLUMNS = 1024, COUNT = ROWS * COLUMNS };
    static const struct {
        size_t period;
        bool first_is_noise;
    } patterns[] = {{4, false}, {16, false}, {ROWS / 2, true}};
    gsq_context *ctx = job_open(FLAT, "auto");
    float *values = job_alloc(COUNT, sizeof *values), *exact = job_alloc(COUNT, sizeof *exact);
    for (size_t i = 0; i < COUNT; i++) {
        bool first = (i / COLUMNS + 5 * patterns[_i].first_is_noise) % patterns[_i].period == 0;
        values[i] = first == patterns[_i].first_is_noise ? job_input(world_rank, 0, i) : 0.01F;
    }
    MPI_Allreduce(values, exact, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    job_sum(ctx, "w", values, COUNT);
    double wrong = 0, whole = 0;
    for (size_t i = 0; i < COUNT; i++) {
        wrong += pow(values[i] - exact[i], 2);
        whole += pow(exact[i], 2);
    }
    ck_assert_double_lt(sqrt(wrong / whole), 0.05);
    ck_assert_str_ne(job_tensor_stats(ctx, "w").codec, "none");
    free(values);
    free(exact);
    job_close(ctx);
}
END_TEST

/* Every other input is zero, which has no error. */
START_TEST(the_summarys_error_sees_all_phases_of_a_period)
{
    gsq_context *ctx = job_open(FLAT, "rot1, summary=on, interval=2");
    for (int step = 0; step < 12; step++)
        reduce(ctx, "w", step, step % 2, 1);
    ck_assert_double_gt(job_tensor_stats(ctx, "w").error, 0.3);
    job_capture_stderr();
    job_close(ctx);
    free(job_captured_stderr());
}
END_TEST

START_TEST(printed_choices_reproduce_the_results)
{
    static const char *const names[] = {"a: b;*#", "sparse", "fixed"};
    gsq_context *ctx = job_open(FLAT, "auto, block=64; sparse: adaptive; fixed: int4"), *replay;
    float *first[3];
    for (int t = 0; t < 3; t++) {
        first[t] = job_inputs(t, N);
        job_sum(ctx, names[t], first[t], N);
    }
    char *options = NULL;
    size_t size;
    FILE *out = open_memstream(&options, &size);
    assert_ok(gsq_print_choices(ctx, out));
    fclose(out);
    ck_assert_msg(strstr(options, "; sparse: codec=fp16\n"), "%s", options);
    assert_ok(gsq_create(MPI_COMM_WORLD, options, &replay));
    for (int t = 0; t < 3; t++) {
        float *again = job_inputs(t, N);
        job_sum(replay, names[t], again, N);
        ck_assert_mem_eq(again, first[t], N * sizeof(float));
        free(again);
        free(first[t]);
    }
    /* Left to auto, this input would get topk. */
    assert_ok(gsq_forget(replay, names[0]));
    ck_assert_str_eq(reduce(replay, names[0], 1, 1, 1009), "int8");
    ck_assert(isnan(job_tensor_stats(replay, "sparse").variance));
    free(options);
    job_close(ctx);
    job_close(replay);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("policies");
    TCase *cases = tcase_create("policies");
    tcase_add_loop_test(cases, adaptive_follows_its_thresholds_in_unscaled_units, GRID, PAIRS);
    tcase_add_test(cases, adaptive_statistics_pool_all_ranks);
    tcase_add_test(cases, adaptive_does_not_flap_on_a_boundary);
    tcase_add_loop_test(cases, adaptive_keeps_the_residual_across_switches, GRID, PAIRS);
    tcase_add_test(cases, a_local_look_after_a_load_leaves_the_ranks_in_step);
    tcase_add_test(cases, auto_starts_with_the_most_that_the_budget_allows);
    tcase_add_loop_test(cases, auto_agrees_and_keeps_its_budget_while_it_searches, 0, PAIRS);
    tcase_add_loop_test(cases, auto_keeps_its_budget_where_topk_selects_from_a_sum, FLAT, LAYOUTS);
    tcase_add_test(cases, auto_gives_an_adaptive_optimizer_only_unbiased_codecs);
    tcase_add_loop_test(cases, auto_keeps_a_budget_that_admits_rotated_codecs, GRID, PAIRS);
    tcase_add_test(cases, adaptive_gives_an_adaptive_optimizer_rotated_codecs_even_after_a_load);
    tcase_add_test(cases, a_setting_that_spoils_adam_is_obeyed_with_one_warning);
    tcase_add_test(cases, printed_choices_reproduce_the_results);
    tcase_add_loop_test(cases, auto_is_not_misled_by_a_pattern_of_rows, 0, 3);
    tcase_add_test(cases, the_summarys_error_sees_all_phases_of_a_period);
    suite_add_tcase(suite, cases);
    return suite;
}
