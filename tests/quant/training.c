#include "quant/support.h"

START_TEST(gradient_passes_where_nothing_was_clipped)
{
    float x[] = {-2.6F, -2.4F, 0.2F, 1.4F, 1.6F}, gradient[] = {1, 2, NAN, 4, 5};
    gsq_scheme scheme = scheme_of(GSQ_QUANT_INT, 2, 1);
    uint8_t mask[5];
    assert_ok(gsq_fake_quantize(VECTOR("x", x, 5), &scheme, &(gsq_qparam){1, 0}, 1, x, mask));
    ck_assert(x[0] == -2 && x[1] == -2 && x[2] == 0 && x[3] == 1 && x[4] == 1);
    assert_ok(gsq_fake_quantize_backward(VECTOR("x", gradient, 5), mask));
    ck_assert(gradient[0] == 0 && gradient[4] == 0);
    ck_assert(gradient[1] == 2 && isnan(gradient[2]) && gradient[3] == 4);
}
END_TEST

START_TEST(distillation_matches_its_definition)
{
    float teacher[] = {0, 2, 1e6F, 1e6F + 2, 3e38F, -3e38F}, student[] = {1, 1, -1e6F, -1e6F, 5, 5};
    double losses[3], p = 1 / (1 + exp(1));
    assert_ok(gsq_distill_loss(MATRIX("t", teacher, 3, 2), MATRIX("s", student, 3, 2), 2, 3, losses,
                               NULL));
    ck_assert_double_eq_tol(losses[0], 3 * (p * log(2 * p) + (1 - p) * log(2 - 2 * p)), 1e-12);
    ck_assert_double_eq_tol(losses[1], losses[0], 1e-12);
    ck_assert_double_eq_tol(losses[2], 3 * log(2), 1e-12);
    assert_fails(
        gsq_distill_loss(VECTOR("t", teacher, 2), VECTOR("s", student, 2), 0, 1, losses, NULL),
        GSQ_ERR_ARGUMENT, "temperature");
}
END_TEST

START_TEST(distillation_gradient_matches_differences)
{
    float teacher[7], student[7], gradient[7];
    random_fill(teacher, 7, 1);
    random_fill(student, 7, 2);
    gsq_tensor *t = VECTOR("t", teacher, 7), *s = VECTOR("s", student, 7);
    double before, after;
    for (size_t i = 0; i < 7; i++) {
        assert_ok(gsq_distill_loss(t, s, 4, 16, &before, gradient));
        student[i] += 0x1p-10F;
        assert_ok(gsq_distill_loss(t, s, 4, 16, &after, NULL));
        ck_assert_double_eq_tol((after - before) * 0x1p10, gradient[i], 5e-4);
    }
}
END_TEST

enum { ROWS = 19, WIDTH = 75, SAMPLES = 200 };
static float weights[ROWS][WIDTH], inputs[SAMPLES][WIDTH], rounded[ROWS][WIDTH];

/* Neighbouring inputs are alike, as in a picture, and one is dead. */
static void make_layer(uint64_t seed, float likeness)
{
    for (size_t i = 0; i < (size_t)ROWS * WIDTH; i++)
        weights[i / WIDTH][i % WIDTH] = i % 9 && i >= WIDTH ? random_normal(seed, i) : 0;
    for (size_t s = 0; s < SAMPLES; s++)
        for (size_t j = 1; j < WIDTH; j++)
            inputs[s][j] = likeness * inputs[s][j - 1] + random_normal(~seed, s * WIDTH + j);
}

static double output_error(gsq_qtensor *quantized, size_t samples)
{
    restore(quantized, (float *)rounded);
    double sum = 0;
    size_t revived = 0;
    for (size_t i = 0; i < ROWS * samples; i++) {
        double error = 0;
        for (size_t j = 0, row = i % ROWS; j < WIDTH; j++) {
            error += ((double)rounded[row][j] - weights[row][j]) * inputs[i / ROWS][j];
            revived += weights[row][j] == 0 && rounded[row][j] != 0;
        }
        sum += error * error;
    }
    ck_assert_uint_eq(revived, 0);
    return sum;
}

/* The output error, as a share of that of nearest rounding. */
static double error_left(const gsq_scheme *scheme, const gsq_reconstruct_settings *settings,
                         size_t samples)
{
    gsq_qtensor *nearest, *learnt;
    gsq_tensor *layer = MATRIX("w", weights, ROWS, WIDTH);
    assert_ok(gsq_quantize(layer, scheme, NULL, 0, &nearest));
    assert_ok(
        gsq_reconstruct(layer, MATRIX("x", inputs, samples, WIDTH), scheme, settings, &learnt));
    return output_error(learnt, samples) / output_error(nearest, samples);
}

START_TEST(learning_beats_nearest_and_greedy_rounding)
{
    make_layer(1, 0.95F);
    gsq_scheme scheme = scheme_of(GSQ_QUANT_INT, 4, 1);
    gsq_reconstruct_settings greedy = GSQ_RECONSTRUCT_INIT;
    greedy.iterations = 0;
    double left = error_left(&scheme, NULL, SAMPLES);
    ck_assert_double_lt(left, 0.25);
    ck_assert_double_lt(left, 0.7 * error_left(&scheme, &greedy, SAMPLES));
}
END_TEST

START_TEST(reconstruction_is_never_worse)
{
    for (uint64_t seed = 0; seed < 48; seed++) {
        make_layer(seed, seed % 4 ? 0 : 0.9F);
        gsq_scheme scheme = scheme_of(seed % 2, 1 + seed % 16, seed % 16 && seed % 5 < 2);
        scheme.per = seed % 3;
        scheme.method = seed % 5;
        scheme.group = 16;
        gsq_reconstruct_settings settings = {sizeof settings, seed % 7, 1, 1 + seed * 3};
        ck_assert_double_le(error_left(&scheme, &settings, seed % 2 ? SAMPLES : 1 + seed), 1);
    }
}
END_TEST

START_TEST(reconstruction_checks_its_samples)
{
    gsq_qtensor *quantized;
    gsq_tensor *layer = MATRIX("w", weights, ROWS, WIDTH);
    float samples[WIDTH] = {[3] = NAN};
    assert_fails(gsq_reconstruct(layer, MATRIX("x", inputs, WIDTH, 2), NULL, NULL, &quantized),
                 GSQ_ERR_ARGUMENT, "'w' takes 75 inputs");
    assert_fails(gsq_reconstruct(layer, VECTOR("x", samples, WIDTH), NULL, NULL, &quantized),
                 GSQ_ERR_ARGUMENT, "'x' holds NaN");
}
END_TEST

SUITE("training", gradient_passes_where_nothing_was_clipped, distillation_matches_its_definition,
      distillation_gradient_matches_differences, learning_beats_nearest_and_greedy_rounding,
      reconstruction_is_never_worse, reconstruction_checks_its_samples)
