#include "quant/range.h"
#include "quant/support.h"

enum { N = 80000 };
static float x[N], y[N];

static void fill_laplace(uint64_t seed)
{
    for (size_t i = 0; i < N; i++)
        x[i] = (float)(log(1 - random_uniform(seed, i)) * (i % 2 ? 1 : -0.5));
}

static gsq_calibrator *new_calibrator(void)
{
    gsq_calibrator *calibrator;
    assert_ok(gsq_calibrator_create(GSQ_AVERAGE_RATE, &calibrator));
    return calibrator;
}

static gsq_metrics measure(size_t n, const gsq_scheme *scheme, const gsq_qparam *param)
{
    gsq_metrics metrics = {.size = sizeof metrics};
    assert_ok(gsq_fake_quantize(VECTOR("x", x, n), scheme, param, 1, y, NULL));
    assert_ok(gsq_compare(VECTOR("x", x, n), VECTOR("y", y, n), &metrics));
    return metrics;
}

/* Against trying scales and zero points: on values, and (the larger n) on their histogram. */
START_TEST(searches_come_near_the_optimum)
{
    fill_laplace(1);
    for (int kind = 0; kind < 3; kind++) {
        size_t n = kind == 2 ? N : 2000;
        gsq_scheme scheme = scheme_of(GSQ_QUANT_INT, 3, kind != 1);
        double mse = INFINITY, cosine = 0;
        for (int zero = kind == 1 ? -4 : 0; zero <= (kind == 1 ? 3 : 0); zero++) {
            for (int i = 0; i < 40; i++) {
                gsq_metrics tried = measure(n, &scheme, &(gsq_qparam){0.3F * powf(1.05F, i), zero});
                mse = fmin(mse, tried.mse);
                cosine = fmax(cosine, tried.cosine);
            }
        }
        ck_assert_double_gt(measure(n, &scheme, NULL).mse, 1.3 * mse);
        scheme.method = GSQ_RANGE_MSE;
        ck_assert_double_lt(measure(n, &scheme, NULL).mse, 1.03 * mse);
        scheme.method = GSQ_RANGE_COSINE;
        ck_assert_double_lt(1 - measure(n, &scheme, NULL).cosine, 1.03 * (1 - cosine));
    }
}
END_TEST

START_TEST(percentile_of_a_block_is_exact)
{
    const gsq_quant_kernels *kernels = gsq_quant_kernels_for(gsq_simd_best());
    gsq_scheme scheme = GSQ_SCHEME_INIT;
    gsq_interval range;
    for (int i = 0; i < 1000; i++)
        x[i] = (float)(i * 7 % 1000 - 300);
    scheme.method = GSQ_RANGE_PERCENTILE;
    scheme.percentile = 99;
    ck_assert(gsq_range_of_block(kernels, &scheme, 1000, x, &range));
    ck_assert(range.low == -300 && range.high == 689);
    scheme.symmetric = 0;
    ck_assert(gsq_range_of_block(kernels, &scheme, 1000, x, &range));
    ck_assert(range.low == -295 && range.high == 694);
    x[5] = INFINITY;
    ck_assert(!gsq_range_of_block(kernels, &scheme, 1000, x, &range));
}
END_TEST

START_TEST(robust_methods_ignore_an_outlier)
{
    gsq_calibrator *calibrator = new_calibrator();
    for (size_t i = 0; i < N; i++)
        x[i] = fmaxf(random_normal(2, i), 0);
    x[0] = 100;
    assert_ok(gsq_calibrator_observe(calibrator, VECTOR("relu", x, N), GSQ_NO_AXIS));
    gsq_scheme scheme = scheme_of(GSQ_QUANT_UINT, 6, 0);
    ck_assert_float_eq_tol(calibrated(calibrator, "relu", &scheme).scale * 63, 100, 1e-4);
    for (scheme.method = GSQ_RANGE_PERCENTILE; scheme.method <= GSQ_RANGE_ENTROPY;
         scheme.method++) {
        float top = calibrated(calibrator, "relu", &scheme).scale * 63;
        ck_assert_msg(top > 2.5F && top < 4, "method %d keeps up to %g", scheme.method, top);
    }
    gsq_calibrator_destroy(&calibrator);
}
END_TEST

START_TEST(statistics_match_direct_ones)
{
    gsq_calibrator *calibrator = new_calibrator();
    for (size_t i = 0; i < N; i++)
        x[i] = (float)(100000 + i % 1000);
    assert_ok(gsq_calibrator_observe(calibrator, MATRIX("a", x, 50, 10), -1));
    assert_ok(gsq_calibrator_observe(calibrator, MATRIX("a", x, 0, 10), -1));
    assert_ok(gsq_calibrator_observe(calibrator, MATRIX("a", x + 500, 50, 10), -1));
    gsq_observation seen = observed(calibrator, "a");
    ck_assert(seen.batches == 2 && seen.count == 1000 && seen.min == 1e5 && seen.max == 100999);
    ck_assert_double_eq_tol(seen.average_max, 100499 + 5, 1e-9);
    ck_assert_double_eq_tol(seen.mean, 100499.5, 1e-9);
    ck_assert_double_eq_tol(seen.variance, (1e6 - 1) / 12, 1e-3);
    ck_assert_double_eq_tol(seen.entropy, log2(1000), 1e-9);
    ck_assert(seen.channels == 10 && seen.channel_min[3] == 100003 &&
              seen.channel_max[3] == 100993);
    double value;
    assert_ok(gsq_calibrator_percentile(calibrator, "a", 25, &value));
    ck_assert_double_eq_tol(value, 100249.5, 1);

    gsq_scheme scheme = GSQ_SCHEME_INIT;
    scheme.method = GSQ_RANGE_AVERAGE;
    ck_assert_float_eq(calibrated(calibrator, "a", &scheme).scale, 100504.0F / 127);
    scheme.method = GSQ_RANGE_MINMAX;
    scheme.per = GSQ_PER_CHANNEL;
    scheme.axis = 1;
    gsq_qparam params[10];
    assert_fails(gsq_calibrator_params(calibrator, "a", &scheme, params, &(size_t){9}),
                 GSQ_ERR_ARGUMENT, "room for only 9");
    assert_ok(gsq_calibrator_params(calibrator, "a", &scheme, params, &(size_t){10}));
    ck_assert_float_eq(params[3].scale, 100993.0F / 127);
    gsq_calibrator_destroy(&calibrator);
}
END_TEST

START_TEST(estimated_metrics_match_measured_ones)
{
    gsq_calibrator *calibrator = new_calibrator();
    fill_laplace(3);
    assert_ok(gsq_calibrator_observe(calibrator, VECTOR("x", x, N), GSQ_NO_AXIS));
    for (int bits = 2; bits <= 16; bits *= 2) {
        gsq_scheme scheme = scheme_of(GSQ_QUANT_UINT, bits, 0);
        gsq_metrics estimate = {.size = sizeof estimate}, real = measure(N, &scheme, NULL);
        assert_ok(gsq_calibrator_metrics(calibrator, "x", &scheme, &estimate));
        ck_assert_double_eq_tol(estimate.mse / real.mse, 1, 0.02);
        ck_assert_double_eq_tol((1 - estimate.cosine) / (1 - real.cosine), 1, 0.02);
        ck_assert_double_eq_tol(estimate.kl, real.kl, 0.02 * real.kl + 1e-3);
    }
    gsq_calibrator_destroy(&calibrator);
}
END_TEST

START_TEST(growing_and_merging_lose_nothing)
{
    gsq_calibrator *whole = new_calibrator(), *parts[] = {new_calibrator(), new_calibrator()};
    for (size_t i = 0; i < N; i++)
        x[i] = i % 5 ? random_normal(4, i) * powf(2, (float)i / 4000 - 18) : 0;
    assert_ok(gsq_calibrator_observe(whole, MATRIX("a", x, N / 8, 8), 1));
    for (size_t i = 0; i < 20; i++)
        assert_ok(
            gsq_calibrator_observe(parts[i > 12], MATRIX("a", x + i * N / 20, N / 160, 8), 1));
    assert_ok(gsq_calibrator_observe(parts[1], VECTOR("b", x, 0), GSQ_NO_AXIS));
    assert_ok(gsq_calibrator_merge(parts[0], parts[1]));
    assert_same_counts(observed(parts[0], "a"), observed(whole, "a"));
    ck_assert_uint_eq(observed(whole, "a").zeros, N / 5);
    ck_assert_float_eq(calibrated(parts[0], "b", NULL).scale, 1);
    gsq_calibrator_clear(parts[0], "a");
    ck_assert_str_eq(gsq_calibrator_name(parts[0], 0), "b");
    ck_assert_ptr_null(gsq_calibrator_name(parts[0], 1));
    gsq_calibrator_destroy(&whole);
    gsq_calibrator_destroy(&parts[0]);
    gsq_calibrator_destroy(&parts[1]);
}
END_TEST

START_TEST(bad_batches_change_nothing)
{
    gsq_calibrator *calibrator = new_calibrator(), *twin = new_calibrator();
    random_fill(x, N, 5);
    assert_ok(gsq_calibrator_observe(calibrator, MATRIX("a", x, 4, 8), 1));
    assert_ok(gsq_calibrator_observe(twin, MATRIX("a", x, 4, 8), 1));
    assert_fails(gsq_calibrator_observe(calibrator, MATRIX("a", x, 40, 9), 1), GSQ_ERR_ARGUMENT,
                 "8 channels, and now has 9");
    x[N - 1] = -INFINITY;
    assert_fails(gsq_calibrator_observe(calibrator, MATRIX("a", x, N / 8, 8), 1), GSQ_ERR_ARGUMENT,
                 "'a' holds NaN or Inf");
    assert_fails(gsq_calibrator_observe(calibrator, VECTOR("b", x, N), GSQ_NO_AXIS),
                 GSQ_ERR_ARGUMENT, "'b' holds NaN or Inf");
    assert_same_counts(observed(calibrator, "a"), observed(twin, "a"));
    ck_assert_ptr_null(gsq_calibrator_name(calibrator, 1));
    gsq_calibrator_destroy(&calibrator);
    gsq_calibrator_destroy(&twin);
}
END_TEST

/* In a square matrix, the number of channels does not tell the axes apart. */
START_TEST(channels_keep_their_axis)
{
    gsq_calibrator *calibrator = new_calibrator(), *other = new_calibrator();
    gsq_tensor *square = MATRIX("a", x, 4, 4);
    gsq_tensor cube = {.name = "a", .data = x, .ndim = 3, .shape = {4, 4, 4}};
    assert_ok(gsq_calibrator_observe(calibrator, square, 1));
    assert_ok(gsq_calibrator_observe(calibrator, &cube, -1));
    assert_fails(gsq_calibrator_observe(calibrator, square, 0), GSQ_ERR_ARGUMENT,
                 "along axis 1, not 0");
    assert_ok(gsq_calibrator_observe(other, square, -2));
    assert_fails(gsq_calibrator_merge(calibrator, other), GSQ_ERR_ARGUMENT, "along axis 1, not 0");
    ck_assert_uint_eq(observed(calibrator, "a").batches, 2);

    gsq_scheme scheme = GSQ_SCHEME_INIT;
    scheme.per = GSQ_PER_CHANNEL;
    for (scheme.axis = -2; scheme.axis < 2; scheme.axis++)
        ck_assert_int_eq(gsq_calibrator_params(calibrator, "a", &scheme, NULL, &(size_t){0}),
                         scheme.axis % 2 ? GSQ_OK : GSQ_ERR_ARGUMENT);
    gsq_calibrator_destroy(&calibrator);
    gsq_calibrator_destroy(&other);
}
END_TEST

static gsq_scaler_state step(gsq_scaler *scaler, const char *name, float low, float high)
{
    gsq_scaler_state state = {.size = sizeof state};
    float batch[] = {low, 0, 0, high};
    assert_ok(gsq_scaler_update(scaler, VECTOR(name, batch, 4)));
    assert_ok(gsq_scaler_get(scaler, name, &state));
    return state;
}

START_TEST(scaler_moves_late_and_slowly)
{
    gsq_scaler *scaler;
    assert_ok(gsq_scaler_create(NULL, NULL, &scaler));
    step(scaler, "calm", 0, 0);
    step(scaler, "calm", -127, 127);
    gsq_scaler_state state = step(scaler, "jumps", -127, 127);
    for (int i = 2; i <= 600; i++) {
        float before = state.param.scale;
        state = step(scaler, "jumps", -127, 1270);
        if (i <= 110)
            ck_assert_float_eq_tol(state.param.scale / before, i <= 100 ? 1 : 1.05F, 1e-6);
        ck_assert(i > 100 || state.outliers == 0.25);
        ck_assert_float_eq(step(scaler, "calm", -127, 137).param.scale, 1);
    }
    ck_assert(state.steps == 600 && state.outliers == 0);
    ck_assert(state.param.scale > 9 && state.param.scale <= 10);
    assert_fails(gsq_scaler_update(scaler, VECTOR("calm", &(float){NAN}, 1)), GSQ_ERR_ARGUMENT,
                 "'calm' holds NaN");
    gsq_scaler_destroy(&scaler);
}
END_TEST

START_TEST(scaler_follows_a_shift)
{
    gsq_scaler *scaler;
    gsq_scheme scheme = scheme_of(GSQ_QUANT_UINT, 8, 0);
    gsq_scaler_settings settings = GSQ_SCALER_INIT;
    settings.rate = 1;
    settings.warmup = 0;
    assert_ok(gsq_scaler_create(&scheme, &settings, &scaler));
    step(scaler, "a", 0, 255);
    for (int i = 1; i < 30; i++) {
        gsq_qparam param = step(scaler, "a", -200, 55).param;
        ck_assert(param.scale == 1 && param.zero_point == (i < 15 ? 12 * i : 180));
    }
    gsq_scaler_destroy(&scaler);
}
END_TEST

START_TEST(scaler_waits_while_a_layer_is_silent)
{
    gsq_scaler *scaler;
    gsq_scaler_settings settings = GSQ_SCALER_INIT;
    settings.rate = 1;
    settings.warmup = 0;
    assert_ok(gsq_scaler_create(NULL, &settings, &scaler));
    ck_assert_float_eq(step(scaler, "a", 0, 0).param.scale, 1);
    ck_assert_float_eq(step(scaler, "a", 0, 254).param.scale, 2);
    gsq_scaler_state state = step(scaler, "a", 0, 0);
    ck_assert(state.param.scale == 2 && state.average_max == 254 && state.steps == 3);
    ck_assert_float_eq(step(scaler, "a", 0, 1000).param.scale, 2.1F);
    gsq_scaler_destroy(&scaler);
}
END_TEST

SUITE("calibration", searches_come_near_the_optimum, percentile_of_a_block_is_exact,
      robust_methods_ignore_an_outlier, statistics_match_direct_ones,
      estimated_metrics_match_measured_ones, growing_and_merging_lose_nothing,
      bad_batches_change_nothing, channels_keep_their_axis, scaler_moves_late_and_slowly,
      scaler_follows_a_shift, scaler_waits_while_a_layer_is_silent)
