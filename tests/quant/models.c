#include "quant/support.h"

enum { ROWS = 50, WIDTH = 64, N = ROWS * WIDTH };
static float x[N], y[N];
static gsq_quantizer *quantizer;

static void start(const char *options)
{
    gsq_quantizer_destroy(&quantizer);
    assert_ok(gsq_quantizer_create(options, &quantizer));
    random_fill(x, N, 1);
}

START_TEST(rules_pick_each_format)
{
    start("fc*: int4, group=32; head.*: none; fc2: format=UINT3; conv: fp16; codec=int8");
    gsq_tensor model[] = {*MATRIX("embed", x, ROWS, WIDTH),  *MATRIX("fc1", x, ROWS, WIDTH),
                          *MATRIX("fc2", x, ROWS, WIDTH),    *MATRIX("conv", x, ROWS, WIDTH),
                          *MATRIX("head.w", x, ROWS, WIDTH), *VECTOR("fc1.bias", x, ROWS)};
    static const size_t bytes[] = {N + 200, N / 2 + 400, N * 3 / 8 + 400 + 38, 2 * N, 4 * N, 200};
    gsq_qtensor *quantized[6];
    gsq_size_report report = {.size = sizeof report};
    size_t total = 0;
    assert_ok(gsq_quantizer_model(quantizer, model, NULL, 6, quantized));
    for (size_t i = 0; i < 6; total += bytes[i++]) {
        assert_ok(gsq_quantizer_size(quantizer, model[i].name, &report));
        ck_assert_uint_eq(report.bytes, bytes[i]);
        ck_assert((quantized[i] != NULL) == (i < 4));
        gsq_qtensor_destroy(&quantized[i]);
    }
    assert_ok(gsq_quantizer_size(quantizer, NULL, &report));
    ck_assert(report.tensors == 6 && report.quantized == 4 && report.bytes == total);
    ck_assert_double_eq(report.ratio, (20.0 * N + 200) / total);

    char text[1024] = "";
    FILE *out = fmemopen(text, sizeof text, "w");
    assert_ok(gsq_quantizer_print(quantizer, out));
    fclose(out);
    ck_assert_ptr_nonnull(strstr(text, "int4            12800           2000    6.40  fc1\n"));
}
END_TEST

START_TEST(mistakes_are_named)
{
    gsq_quantizer *none = NULL;
    assert_fails(gsq_quantizer_create("x: sparsty=1", &none), GSQ_ERR_OPTION, "'sparsity'");
    assert_fails(gsq_quantizer_create("int17", &none), GSQ_ERR_OPTION, "uint16, not 'int17'");
    start(NULL);
    gsq_tensor model[] = {*MATRIX("good", x, 2, 2), *MATRIX("bad", &(float){NAN}, 1, 1)};
    gsq_qtensor *quantized[2] = {0};
    gsq_size_report report = {.size = sizeof report};
    assert_fails(gsq_quantizer_model(quantizer, model, NULL, 2, quantized), GSQ_ERR_ARGUMENT,
                 "'bad' holds NaN");
    assert_ok(gsq_quantizer_size(quantizer, NULL, &report));
    ck_assert(!quantized[0] && !report.tensors);
}
END_TEST

START_TEST(inputs_select_reconstruction)
{
    start("int2, iterations=20, block=16, cache=off");
    gsq_tensor *weights = MATRIX("w", x, ROWS, WIDTH), *inputs = MATRIX("x", x, 8, WIDTH);
    gsq_scheme scheme = scheme_of(GSQ_QUANT_INT, 2, 1);
    scheme.per = GSQ_PER_CHANNEL;
    gsq_reconstruct_settings settings = GSQ_RECONSTRUCT_INIT;
    settings.iterations = 20;
    settings.block = 16;
    gsq_qtensor *by_rules, *direct;
    assert_ok(gsq_quantizer_weights(quantizer, weights, inputs, &by_rules));
    assert_ok(gsq_reconstruct(weights, inputs, &scheme, &settings, &direct));
    restore(by_rules, x);
    restore(direct, y);
    ck_assert_mem_eq(x, y, sizeof x);
    assert_fails(gsq_quantizer_params(quantizer, GSQ_WEIGHT, "w", NULL, &(size_t){0}),
                 GSQ_ERR_ARGUMENT, "no parameters are cached");
}
END_TEST

/* What becomes of 1.25 in a batch whose largest value is `top`. */
static float forward(gsq_role role, float top)
{
    float batch[] = {1.25F, top}, out[2];
    assert_ok(gsq_quantizer_forward(quantizer, role, MATRIX("a", batch, 1, 2), out, NULL));
    return out[0];
}

static void observe(float top)
{
    assert_ok(gsq_calibrator_observe(gsq_quantizer_calibrator(quantizer), VECTOR("a", &top, 1),
                                     GSQ_NO_AXIS));
}

START_TEST(modes_choose_the_range_of_activations)
{
    start(NULL);
    ck_assert_float_eq(forward(GSQ_ACTIVATION, 255), 1.25F);
    start("mode=dynamic");
    ck_assert(forward(GSQ_ACTIVATION, 255) == 1 && forward(GSQ_ACTIVATION, 510) == 2);
    start("mode=static");
    assert_fails(gsq_quantizer_forward(quantizer, GSQ_ACTIVATION, VECTOR("a", x, 2), y, NULL),
                 GSQ_ERR_ARGUMENT, "has not observed tensor 'a'");
    observe(255);
    ck_assert(forward(GSQ_ACTIVATION, 2) == 1 && forward(GSQ_ACTIVATION, 510) == 1);
    observe(510);
    ck_assert_float_eq(forward(GSQ_ACTIVATION, 2), 2);
}
END_TEST

START_TEST(training_can_be_switched_and_frozen)
{
    start("mode=qat");
    ck_assert(forward(GSQ_ACTIVATION, 255) == 1 && forward(GSQ_WEIGHT, 127) == 1);
    gsq_quantizer_freeze(quantizer, 1);
    ck_assert(forward(GSQ_ACTIVATION, 1e6F) == 1 && forward(GSQ_WEIGHT, 254) == 1);
    gsq_quantizer_enable(quantizer, 0);
    ck_assert(forward(GSQ_ACTIVATION, 255) == 1.25F && forward(GSQ_WEIGHT, 127) == 1.25F);
    gsq_quantizer_enable(quantizer, 1);
    gsq_quantizer_freeze(quantizer, 0);
    ck_assert(forward(GSQ_ACTIVATION, 255 * 101) == 2 && forward(GSQ_WEIGHT, 254) == 2);
    gsq_qparam param;
    assert_ok(gsq_quantizer_params(quantizer, GSQ_ACTIVATION, "a", &param, &(size_t){1}));
    ck_assert(param.scale == 2 && param.zero_point == 0);
}
END_TEST

START_TEST(freezing_holds_ranges_that_were_only_observed)
{
    for (int cache = 0; cache <= 1; cache++) {
        start(cache ? "mode=qat" : "mode=qat, cache=off");
        gsq_quantizer_enable(quantizer, 0);
        forward(GSQ_ACTIVATION, 255);
        gsq_quantizer_freeze(quantizer, 1);
        forward(GSQ_ACTIVATION, 1e6F);
        gsq_quantizer_enable(quantizer, 1);
        ck_assert_float_eq(forward(GSQ_ACTIVATION, 1e6F), 1);
        ck_assert_uint_eq(observed(gsq_quantizer_calibrator(quantizer), "a").batches, 1);
    }
}
END_TEST

START_TEST(empty_batches_leave_no_parameters_to_freeze)
{
    for (int qat = 0; qat <= 1; qat++) {
        start(qat ? "mode=qat" : "mode=dynamic");
        for (int frozen = 1; frozen >= 0; frozen--) {
            gsq_quantizer_freeze(quantizer, frozen);
            assert_ok(gsq_quantizer_forward(quantizer, GSQ_ACTIVATION, VECTOR("a", x, 0), y, NULL));
            gsq_quantizer_freeze(quantizer, 1);
            ck_assert_float_eq(forward(GSQ_ACTIVATION, 510), 2);
        }
    }
}
END_TEST

static gsq_sparsity prune(void)
{
    gsq_sparsity sparsity = {.size = sizeof sparsity};
    assert_ok(gsq_quantizer_prune(quantizer, MATRIX("w", x, ROWS, WIDTH), &sparsity));
    return sparsity;
}

START_TEST(pruning_takes_exactly_the_smallest)
{
    for (int tied = 0; tied <= 1; tied++) {
        start("sparsity=80%");
        for (size_t i = 0; i < N; i++)
            y[i] = x[i] = tied ? rintf(x[i]) : x[i];
        gsq_sparsity sparsity = prune();
        float gone = 0, kept = INFINITY;
        size_t zeros = 0;
        for (size_t i = 0; i < N; i++) {
            zeros += x[i] == 0;
            gone = fmaxf(gone, fabsf(y[i] - x[i]));
            kept = x[i] != 0 ? fminf(kept, fabsf(x[i])) : kept;
        }
        ck_assert(zeros == N * 4 / 5 && sparsity.zeros == zeros && sparsity.sparsity == 0.8);
        ck_assert_float_le(gone, kept);
    }
}
END_TEST

START_TEST(pruned_weights_stay_zero)
{
    start("sparsity=0.5, prune_steps=4");
    static const size_t pruned[] = {925, 1400, 1575, 1600, 1600};
    for (size_t step = 0; step < 5; step++) {
        memcpy(y, x, sizeof x);
        random_fill(x, N, step);
        ck_assert_uint_eq(prune().pruned, pruned[step]);
        size_t revived = 0;
        for (size_t i = 0; i < N; i++)
            revived += y[i] == 0 && x[i] != 0;
        ck_assert_uint_eq(revived, 0);
    }
    assert_fails(gsq_quantizer_prune(quantizer, MATRIX("w", x, 2, 2), NULL), GSQ_ERR_ARGUMENT,
                 "now has 4");
}
END_TEST

SUITE("models", rules_pick_each_format, mistakes_are_named, inputs_select_reconstruction,
      modes_choose_the_range_of_activations, training_can_be_switched_and_frozen,
      freezing_holds_ranges_that_were_only_observed, empty_batches_leave_no_parameters_to_freeze,
      pruning_takes_exactly_the_smallest, pruned_weights_stay_zero)
