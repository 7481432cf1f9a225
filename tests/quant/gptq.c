#include "kernels/lane.h"
#include "quant/lapack.h"
#include "quant/support.h"

/* More than one strip of rows and one tile of inputs, and a multiple of neither. */
enum { ROWS = 70, WIDTH = 150, SAMPLES = 400, COUNT = ROWS * WIDTH };

static float weights[ROWS][WIDTH], hessian[WIDTH][WIDTH], result[ROWS][WIDTH];
#define WEIGHTS MATRIX("w", weights, ROWS, WIDTH)
#define HESSIAN MATRIX("h", hessian, WIDTH, WIDTH)

/* The inputs share eight sources. Their strength falls with their index, so GPTQ keeps their order.
 */
static void make_layer(size_t samples)
{
    random_fill(*weights, COUNT, 1);
    memset(hessian, 0, sizeof hessian);
    for (size_t s = 0; s < samples; s++) {
        float x[WIDTH];
        for (size_t j = 0; j < WIDTH; j++)
            x[j] = random_normal(2, s * 8 + j % 8) + 0.4F * random_normal(3, s * WIDTH + j);
        for (size_t i = 0; i < WIDTH; i++)
            for (size_t j = 0; j < WIDTH; j++)
                hessian[i][j] += x[i] * x[j];
    }
    float factor[WIDTH];
    for (size_t j = 0; j < WIDTH; j++)
        factor[j] = samples ? (2 - (float)j / WIDTH) / sqrtf(hessian[j][j]) : 0;
    for (size_t i = 0; i < WIDTH; i++)
        for (size_t j = 0; j < WIDTH; j++)
            hessian[i][j] *= factor[i] * factor[j];
}

static gsq_scheme grouped(int bits, int symmetric, size_t group, gsq_range_method method)
{
    gsq_scheme scheme = scheme_of(GSQ_QUANT_INT, bits, symmetric);
    scheme.per = group ? GSQ_PER_GROUP : GSQ_PER_CHANNEL;
    scheme.group = group;
    scheme.method = method;
    return scheme;
}

static double damped(size_t i, size_t j)
{
    return hessian[i][j] + (i == j) * (0.01 * hessian[i][i] + 0.1 * hessian[WIDTH / 2][WIDTH / 2]);
}

/* Of the result's outputs from those of `wanted`, as a share of their norm. */
static double output_error(float (*wanted)[WIDTH])
{
    double error = 0, size = 0;
    for (size_t r = 0; r < ROWS; r++) {
        for (size_t i = 0; i < WIDTH; i++) {
            for (size_t j = 0; j < WIDTH; j++) {
                error +=
                    damped(i, j) * (result[r][i] - wanted[r][i]) * (result[r][j] - wanted[r][j]);
                size += damped(i, j) * wanted[r][i] * wanted[r][j];
            }
        }
    }
    return sqrt(error / size);
}

static double solve(gsq_scheme scheme, const gsq_gptq_settings *settings)
{
    gsq_qtensor *quantized;
    double error;
    assert_ok(gsq_gptq(WEIGHTS, HESSIAN, NULL, &scheme, settings, &quantized, &error));
    restore(quantized, *result);
    return error;
}

static void round_to_nearest(gsq_scheme scheme)
{
    gsq_qtensor *quantized;
    assert_ok(gsq_quantize(WEIGHTS, &scheme, NULL, 0, &quantized));
    restore(quantized, *result);
}

static double inverse[WIDTH][WIDTH];

/* By Gauss and Jordan, in place. */
static void invert_hessian(void)
{
    for (size_t i = 0; i < WIDTH; i++)
        for (size_t j = 0; j < WIDTH; j++)
            inverse[i][j] = damped(i, j);
    for (size_t k = 0; k < WIDTH; k++) {
        double pivot = inverse[k][k];
        inverse[k][k] = 1;
        for (size_t j = 0; j < WIDTH; j++)
            inverse[k][j] /= pivot;
        for (size_t i = 0; i < WIDTH; i++) {
            double factor = inverse[i][k];
            for (size_t j = 0; i != k && j < WIDTH; j++)
                inverse[i][j] = (j == k ? 0 : inverse[i][j]) - factor * inverse[k][j];
        }
    }
}

/* The paper's equations 2 and 3 at 4 bits, with no Cholesky factor and no tiles. */
static void textbook(size_t group, double (*w)[WIDTH])
{
    double scale[ROWS] = {0};
    invert_hessian();
    for (size_t k = 0; k < WIDTH; k++) {
        for (size_t r = 0; r < ROWS; r++) {
            if (k % group == 0) {
                scale[r] = 0;
                for (size_t j = k; j < gsq_min(k + group, WIDTH); j++)
                    scale[r] = fmax(scale[r], fabs(w[r][j]) / 7);
            }
            double error = w[r][k] - scale[r] * fmin(fmax(rint(w[r][k] / scale[r]), -8), 7);
            for (size_t j = k; j < WIDTH; j++)
                w[r][j] -= error * inverse[k][j] / inverse[k][k];
        }
        for (size_t i = k + 1; i < WIDTH; i++)
            for (size_t j = k + 1; j < WIDTH; j++)
                inverse[i][j] -= inverse[i][k] * inverse[k][j] / inverse[k][k];
    }
}

static void assert_textbook(size_t group)
{
    static double expected[ROWS][WIDTH];
    for (size_t r = 0; r < ROWS; r++)
        for (size_t j = 0; j < WIDTH; j++)
            expected[r][j] = weights[r][j];
    textbook(group ? group : WIDTH, expected);
    solve(grouped(4, 1, group, GSQ_RANGE_MINMAX), NULL);
    size_t same_rows = 0;
    for (size_t r = 0; r < ROWS; r++) {
        size_t j = 0;
        while (j < WIDTH && fabs(result[r][j] - expected[r][j]) < 1e-3)
            j++;
        same_rows += j == WIDTH;
    }
    ck_assert_uint_ge(same_rows, ROWS - 3); /* a tie that falls the other way changes its row */
}

START_TEST(follows_the_textbook)
{
    make_layer(SAMPLES);
    assert_textbook(64);
    assert_textbook(0);
}
END_TEST

START_TEST(the_order_of_the_inputs_does_not_matter)
{
    static float before[ROWS][WIDTH], old_hessian[WIDTH][WIDTH];
    make_layer(SAMPLES);
    gsq_scheme scheme = grouped(4, 0, 50, GSQ_RANGE_MSE);
    solve(scheme, NULL);
    memcpy(before, result, sizeof before);
    memcpy(old_hessian, hessian, sizeof hessian);
    for (size_t j = 0; j < WIDTH; j++) {
        for (size_t r = 0; r < ROWS; r++)
            weights[r][WIDTH - 1 - j] = random_normal(1, r * WIDTH + j);
        for (size_t i = 0; i < WIDTH; i++)
            hessian[WIDTH - 1 - i][WIDTH - 1 - j] = old_hessian[i][j];
    }
    solve(scheme, NULL);
    for (size_t r = 0; r < ROWS; r++)
        for (size_t j = 0; j < WIDTH; j++)
            ck_assert(result[r][WIDTH - 1 - j] == before[r][j]);
}
END_TEST

START_TEST(each_refinement_lowers_the_error_that_it_reports)
{
    make_layer(SAMPLES);
    const gsq_scheme schemes[] = {grouped(4, 1, 32, 0), grouped(2, 0, 64, 0), grouped(3, 1, 0, 0),
                                  grouped(12, 0, 32, 0)};
    for (size_t i = 0; i < GSQ_COUNT_OF(schemes); i++) {
        gsq_scheme scheme = schemes[i];
        round_to_nearest(scheme);
        double nearest = output_error(weights), plain = solve(scheme, NULL);
        ck_assert_double_eq_tol(plain / output_error(weights), 1, 1e-3);
        scheme.method = GSQ_RANGE_MSE;
        double searched = solve(scheme, NULL);
        ck_assert_double_eq_tol(searched / output_error(weights), 1, 1e-3);
        ck_assert_double_lt(plain, 0.75 * nearest);
        ck_assert_double_lt(searched, 0.97 * plain);
    }
}
END_TEST

START_TEST(a_drift_leads_to_other_outputs)
{
    static float other[ROWS][WIDTH], drift[ROWS][WIDTH];
    make_layer(SAMPLES);
    random_fill(*other, COUNT, 4);
    for (size_t r = 0; r < ROWS; r++)
        for (size_t j = 0; j < WIDTH; j++)
            for (size_t k = 0; k < WIDTH; k++)
                drift[r][j] += (float)((other[r][k] - weights[r][k]) * damped(k, j));
    gsq_scheme scheme = grouped(12, 1, 64, GSQ_RANGE_MINMAX);
    gsq_qtensor *quantized;
    assert_ok(gsq_gptq(WEIGHTS, HESSIAN, MATRIX("g", drift, ROWS, WIDTH), &scheme, NULL, &quantized,
                       NULL));
    restore(quantized, *result);
    ck_assert_double_lt(output_error(other), 1e-3);
}
END_TEST

START_TEST(mirrored_ranges_beat_symmetric_ones_and_scales_fit_their_type)
{
    make_layer(SAMPLES);
    double symmetric = solve(grouped(4, 1, 32, GSQ_RANGE_MSE), NULL), error;
    gsq_scheme scheme = grouped(4, 0, 32, GSQ_RANGE_MSE);
    for (gsq_dtype dtype = GSQ_F16; dtype <= GSQ_BF16; dtype++) {
        gsq_gptq_settings settings = GSQ_GPTQ_INIT;
        settings.mirror = 1;
        settings.scale_dtype = dtype;
        gsq_qtensor *quantized;
        assert_ok(gsq_gptq(WEIGHTS, HESSIAN, NULL, &scheme, &settings, &quantized, &error));
        ck_assert_double_lt(error, 0.98 * symmetric);
        gsq_qtensor_parts parts = {.size = sizeof parts};
        assert_ok(gsq_qtensor_get_parts(quantized, &parts));
        for (size_t i = 0; i < parts.scale_count; i++) {
            int zero = ((const uint8_t *)parts.zero_points)[i / 2] >> i % 2 * 4 & 15;
            float scale = parts.scales[i];
            ck_assert(zero == 0 || zero == 15);
            ck_assert(scale == (dtype == GSQ_F16 ? gsq_from_f16(gsq_to_f16(scale))
                                                 : gsq_from_bf16(gsq_to_bf16(scale))));
        }
        gsq_qtensor_destroy(&quantized);
    }
}
END_TEST

START_TEST(degenerate_layers)
{
    static float nearest[ROWS][WIDTH];
    gsq_scheme scheme = grouped(4, 1, 64, GSQ_RANGE_MINMAX);
    make_layer(0);
    round_to_nearest(scheme);
    memcpy(nearest, result, sizeof nearest);
    solve(scheme, NULL);
    for (size_t r = 0; r < ROWS; r++)
        for (size_t j = 0; j < WIDTH; j++)
            ck_assert(result[r][j] == nearest[r][j]);

    make_layer(3);
    round_to_nearest(scheme);
    double of_nearest = output_error(weights);
    ck_assert_double_lt(solve(scheme, NULL), 0.75 * of_nearest);

    memset(weights, 0, sizeof weights);
    scheme.method = GSQ_RANGE_MSE;
    ck_assert(solve(scheme, NULL) == 0 && result[ROWS - 1][WIDTH - 1] == 0);
}
END_TEST

static void assert_refused(const gsq_tensor *matrix, gsq_scheme scheme,
                           const gsq_gptq_settings *settings, gsq_status status, const char *words)
{
    gsq_qtensor *quantized = NULL;
    assert_fails(gsq_gptq(WEIGHTS, matrix, NULL, &scheme, settings, &quantized, NULL), status,
                 words);
    ck_assert_ptr_null(quantized);
}

START_TEST(bad_arguments)
{
    const gsq_status bad = GSQ_ERR_ARGUMENT;
    gsq_scheme scheme = grouped(4, 1, 64, GSQ_RANGE_MSE);
    make_layer(SAMPLES);
    assert_refused(NULL, scheme, NULL, bad, "hessian is NULL");
    assert_refused(WEIGHTS, scheme, NULL, bad, "150 x 150");
    assert_refused(HESSIAN, scheme_of(GSQ_QUANT_INT, 4, 1), NULL, bad, "for each group");
    assert_refused(HESSIAN, scheme_of(GSQ_QUANT_FP16, 16, 1), NULL, bad, "integer");
    assert_refused(HESSIAN, grouped(4, 1, 64, GSQ_RANGE_COSINE), NULL, bad, "minmax or mse");
    gsq_gptq_settings settings = GSQ_GPTQ_INIT;
    settings.mirror = 1;
    assert_refused(HESSIAN, scheme, &settings, bad, "mirror");
    settings.damping = 0;
    assert_refused(HESSIAN, scheme, &settings, bad, "damping");
    weights[1][2] = 1e30F;
    assert_refused(HESSIAN, scheme, NULL, bad, "too large");
    hessian[0][1] = hessian[1][0] = 100;
    assert_refused(HESSIAN, scheme, NULL, bad, "semi-definite");
    hessian[5][5] = -1;
    assert_refused(HESSIAN, scheme, NULL, bad, "element 5");
    hessian[5][6] = NAN;
    assert_refused(HESSIAN, scheme, NULL, bad, "'h' holds NaN");
}
END_TEST

START_TEST(a_missing_lapack_is_named)
{
    gsq_scheme scheme = grouped(4, 1, 64, GSQ_RANGE_MSE);
    make_layer(SAMPLES);
    setenv("GSQ_LAPACK", "/nowhere/liblapack.so", 1);
    assert_refused(HESSIAN, scheme, NULL, GSQ_ERR_IO, "/nowhere/liblapack.so");
    setenv("GSQ_LAPACK", "libm.so.6", 1);
    assert_refused(HESSIAN, scheme, NULL, GSQ_ERR_IO, "libm.so.6 has no routine sgemm");
    unsetenv("GSQ_LAPACK");
}
END_TEST

Suite *test_suite(void)
{
    enum { SKIPPED = 77 };
    if (gsq_lapack_open(&(gsq_lapack){0}) != GSQ_OK) {
        printf("skipped: %s\n", gsq_last_error());
        exit(SKIPPED);
    }
    return suite_of("gptq", (const TTest *[]){
                                follows_the_textbook, the_order_of_the_inputs_does_not_matter,
                                each_refinement_lowers_the_error_that_it_reports,
                                a_drift_leads_to_other_outputs,
                                mirrored_ranges_beat_symmetric_ones_and_scales_fit_their_type,
                                degenerate_layers, bad_arguments, a_missing_lapack_is_named, NULL});
}
