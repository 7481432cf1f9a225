#include "kernels/lane.h"
#include "quant/support.h"

#include <float.h>

enum { A = 5, B = 19, C = 47, N = A * B * C };
static float x[N], y[N], z[N];
static gsq_qparam params[N];

static gsq_qtensor_parts parts_of(const gsq_qtensor *quantized)
{
    gsq_qtensor_parts parts = {.size = sizeof parts};
    assert_ok(gsq_qtensor_get_parts(quantized, &parts));
    return parts;
}

/* A decoder written from the documentation, bit by bit. */
static int read_code(const gsq_scheme *scheme, const uint8_t *packed, size_t index)
{
    int code = 0;
    for (int bit = 0; bit < scheme->bits; bit++) {
        size_t at = index * scheme->bits + bit;
        int weight = scheme->type == GSQ_QUANT_INT && bit == scheme->bits - 1 ? -1 : 1;
        code += weight * ((packed[at / 8] >> at % 8 & 1) << bit);
    }
    return code;
}

static size_t param_index(const gsq_scheme *scheme, size_t i)
{
    size_t coordinate[] = {i / C / B, i / C % B, i % C};
    if (scheme->per == GSQ_PER_GROUP)
        return coordinate[0] * gsq_div_up(N / A, scheme->group) + i % (N / A) / scheme->group;
    return scheme->per == GSQ_PER_CHANNEL ? coordinate[(scheme->axis + 3) % 3] : 0;
}

static void check_scheme(const gsq_scheme *scheme)
{
    gsq_tensor tensor = {.name = "w", .data = x, .ndim = 3, .shape = {A, B, C}};
    gsq_qtensor *quantized, *rebuilt;
    size_t count = N, wrong = 0;
    assert_ok(gsq_choose_params(&tensor, scheme, params, &count));
    assert_ok(gsq_quantize(&tensor, scheme, NULL, 0, &quantized));
    assert_ok(gsq_fake_quantize(&tensor, scheme, params, count, z, NULL));
    gsq_qtensor_parts parts = parts_of(quantized);
    size_t zero_bytes = scheme->symmetric ? 0 : (count * scheme->bits + 7) / 8;
    ck_assert_uint_eq(parts.bytes, (N * scheme->bits + 7) / 8 + 4 * count + zero_bytes);
    ck_assert_double_eq(parts.ratio, 4.0 * N / parts.bytes);
    assert_ok(gsq_qtensor_from_parts(&parts, &rebuilt));
    restore(rebuilt, y);
    for (size_t i = 0; i < N; i++) {
        size_t p = param_index(scheme, i);
        int steps = read_code(scheme, parts.codes, i) - params[p].zero_point;
        wrong += zero_bytes && read_code(scheme, parts.zero_points, p) != params[p].zero_point;
        wrong += y[i] != (float)steps * parts.scales[p] || y[i] != z[i];
        wrong += !(fabsf(y[i] - x[i]) <= 0.51F * params[p].scale) || (x[i] == 0 && y[i] != 0);
    }
    ck_assert_msg(!wrong, "%zu wrong at %d bits, per %d", wrong, scheme->bits, scheme->per);
    gsq_qtensor_destroy(&quantized);
}

START_TEST(every_scheme_round_trips)
{
    static const size_t groups[] = {1, 7, 64, 5000};
    for (size_t i = 0; i < N; i++)
        x[i] = i % 11 ? (random_normal(1, i) + 0.5F) * (float)(1 + i % B) : 0;
    for (int bits = 1; bits <= 16; bits++) {
        for (int kind = 0; kind < (bits > 1 ? 12 : 6); kind++) {
            gsq_scheme scheme = scheme_of(kind % 2, bits, kind / 6);
            scheme.per = kind % 3;
            scheme.axis = (bits + kind) % 6 - 3;
            scheme.group = groups[(bits + kind) % 4];
            check_scheme(&scheme);
        }
    }
}
END_TEST

START_TEST(packed_bytes_are_fixed)
{
    float values[] = {0.5F, 1.5F, -1, 100, -100};
    gsq_scheme scheme = scheme_of(GSQ_QUANT_INT, 4, 1);
    gsq_qtensor *quantized;
    assert_ok(gsq_quantize(VECTOR("w", values, 5), &scheme, &(gsq_qparam){1, 0}, 1, &quantized));
    ck_assert_mem_eq(parts_of(quantized).codes, "\x20\x7f\x08", 3);
    gsq_qtensor_destroy(&quantized);
}
END_TEST

START_TEST(awkward_tensors_get_valid_parameters)
{
    static const float pairs[][2] = {{0, 0},   {3, 3},        {-3, -3},
                                     {5, 6},   {1e-44F, 0},   {-FLT_MAX, FLT_MAX},
                                     {-6, -5}, {1e30F, 1e30F}};
    for (size_t i = 0; i < GSQ_COUNT_OF(pairs) * 12; i++) {
        const float *pair = pairs[i / 12];
        gsq_scheme scheme = scheme_of(GSQ_QUANT_INT, 8, i % 2);
        scheme.method = i % 12 / 2;
        for (size_t j = 0; j < N; j++)
            x[j] = pair[j % 2];
        for (size_t n = 0; n <= N; n = n ? n * (N / 5) : 5) {
            size_t count = 1;
            assert_ok(gsq_choose_params(VECTOR("w", x, n), &scheme, params, &count));
            assert_ok(gsq_fake_quantize(VECTOR("w", x, n), &scheme, params, 1, y, NULL));
            for (size_t j = 0; n && j < 2; j++)
                ck_assert_msg(fabs((double)y[j] - x[j]) <= 0.01 * fabsf(x[j]) + FLT_MIN,
                              "%g became %g by method %d", x[j], y[j], scheme.method);
        }
    }
}
END_TEST

START_TEST(other_types_match_floats)
{
    static uint16_t halves[N];
    static double doubles[N];
    for (gsq_dtype dtype = GSQ_F64; dtype <= GSQ_BF16; dtype++) {
        for (size_t i = 0; i < N; i++) {
            doubles[i] = x[i] = rintf(random_normal(2, i) * 32) / 16;
            halves[i] = dtype == GSQ_F16 ? gsq_to_f16(x[i]) : gsq_to_bf16(x[i]);
        }
        gsq_tensor tensor = *MATRIX("w", dtype == GSQ_F64 ? (void *)doubles : halves, A, N / A);
        tensor.dtype = dtype;
        gsq_scheme scheme = scheme_of(GSQ_QUANT_UINT, 3, 0);
        scheme.per = GSQ_PER_CHANNEL;
        scheme.method = GSQ_RANGE_MSE;
        gsq_qtensor *quantized;
        assert_ok(gsq_quantize(&tensor, &scheme, NULL, 0, &quantized));
        restore(quantized, y);
        assert_ok(gsq_fake_quantize(MATRIX("w", x, A, N / A), &scheme, NULL, 0, z, NULL));
        ck_assert_mem_eq(y, z, sizeof y);
    }
}
END_TEST

START_TEST(halves_do_not_overflow)
{
    uint16_t halves[] = {gsq_to_f16(65504), gsq_to_f16(-30000)};
    gsq_tensor tensor = {.name = "w", .data = halves, .dtype = GSQ_F16, .ndim = 1, .shape = {2}};
    gsq_qtensor *quantized;
    assert_ok(gsq_quantize(&tensor, NULL, &(gsq_qparam){40000, 0}, 1, &quantized));
    assert_ok(gsq_dequantize(quantized, &tensor));
    ck_assert(gsq_from_f16(halves[0]) == 65504 && gsq_from_f16(halves[1]) == -40000);
    gsq_qtensor_destroy(&quantized);

    float values[] = {1 + 0x1p-11F, 65519, 65520};
    gsq_scheme fp16 = scheme_of(GSQ_QUANT_FP16, 0, 0);
    assert_fails(gsq_quantize(VECTOR("big", values, 3), &fp16, NULL, 0, &quantized),
                 GSQ_ERR_ARGUMENT, "'big' reaches 65520");
    assert_ok(gsq_quantize(VECTOR("w", values, 2), &fp16, NULL, 0, &quantized));
    ck_assert_uint_eq(parts_of(quantized).bytes, 4);
    restore(quantized, y);
    ck_assert(y[0] == 1 && y[1] == 65504);
}
END_TEST

START_TEST(bad_input_is_refused)
{
    gsq_qtensor *quantized = NULL;
    gsq_scheme scheme = GSQ_SCHEME_INIT;
    gsq_tensor *tensor = VECTOR("fc", x, N);
    random_fill(x, N, 3);
    x[N - 1] = NAN;
    y[0] = 7;
#define REFUSED(scheme, params, count, words)                                                      \
    assert_fails(gsq_quantize(tensor, scheme, params, count, &quantized), GSQ_ERR_ARGUMENT, words)
    REFUSED(NULL, NULL, 0, "'fc' holds NaN");
    REFUSED(NULL, (&(gsq_qparam){1, 0}), 1, "'fc' holds NaN");
    REFUSED(NULL, (&(gsq_qparam){0, 0}), 1, "scale 0");
    REFUSED(NULL, (&(gsq_qparam){1, 1}), 1, "zero point 0");
    REFUSED(NULL, params, 2, "takes 1 parameters");
    REFUSED(&(gsq_scheme){0}, NULL, 0, "GSQ_SCHEME_INIT");
    scheme.per = GSQ_PER_CHANNEL;
    scheme.axis = 1;
    REFUSED(&scheme, NULL, 0, "no axis 1");
    scheme.bits = 17;
    REFUSED(&scheme, NULL, 0, "from 1 to 16");
    assert_fails(gsq_fake_quantize(tensor, NULL, &(gsq_qparam){1, 0}, 1, y, NULL), GSQ_ERR_ARGUMENT,
                 "'fc' holds NaN");
    ck_assert(!quantized && y[0] == 7);
}
END_TEST

START_TEST(broken_parts_are_refused)
{
    gsq_qtensor *quantized, *rebuilt = NULL;
    gsq_scheme scheme = scheme_of(GSQ_QUANT_UINT, 4, 0), fp16 = scheme_of(GSQ_QUANT_FP16, 0, 0);
    assert_ok(gsq_quantize(VECTOR("fc", y, 9), &scheme, NULL, 0, &quantized));
    assert_fails(gsq_dequantize(quantized, VECTOR("out", y, 8)), GSQ_ERR_ARGUMENT, "differ");
#define BROKEN(change, words)                                                                      \
    do {                                                                                           \
        gsq_qtensor_parts parts = parts_of(quantized);                                             \
        change;                                                                                    \
        assert_fails(gsq_qtensor_from_parts(&parts, &rebuilt), GSQ_ERR_FORMAT, words);             \
    } while (0)
    BROKEN(parts.code_bytes--, "'fc' has 4 bytes of codes");
    BROKEN(parts.original.shape[0] = (size_t)1 << 47, "bytes of codes");
    BROKEN(parts.original.ndim = 9, "ndim");
    BROKEN(parts.scale_count++, "2 scales");
    BROKEN(parts.scales = &(float){NAN}, "scale 0");
    BROKEN(parts.zero_points = NULL, "are NULL");
    BROKEN(parts.scheme = &fp16; parts.original.shape[0] = 1; parts.codes = "\x00\x7c";
           parts.code_bytes = 2; parts.scale_count = parts.zero_point_bytes = 0, "NaN or Inf");
    ck_assert_ptr_null(rebuilt);
    gsq_qtensor_destroy(&quantized);
}
END_TEST

START_TEST(metrics_match_their_definitions)
{
    float a[] = {3, 4, 0, 0}, b[] = {3, 0, 0, 0};
    gsq_metrics metrics = {.size = sizeof metrics};
    assert_ok(gsq_compare(VECTOR("a", a, 4), VECTOR("b", b, 4), &metrics));
    ck_assert(metrics.mse == 4 && metrics.max_error == 4 && metrics.sparsity == 0.75);
    ck_assert_double_eq_tol(metrics.cosine, 0.6, 1e-12);
    ck_assert_double_eq_tol(metrics.snr, 10 * log10(25.0 / 16), 1e-12);
    ck_assert_double_eq_tol(metrics.kl, (2.5 * log(2.5 / 3.5) + 1.5 * log(3)) / 36, 1e-12);

    gsq_qtensor *quantized;
    assert_ok(gsq_quantize(VECTOR("a", a, 4), NULL, &(gsq_qparam){3, 0}, 1, &quantized));
    assert_ok(gsq_qtensor_compare(VECTOR("a", a, 4), quantized, &metrics));
    ck_assert(metrics.mse == 0.25);
    gsq_qtensor_destroy(&quantized);
    assert_ok(gsq_compare(VECTOR("a", a, 0), VECTOR("b", b, 0), &metrics));
    ck_assert(metrics.mse == 0 && metrics.cosine == 1 && metrics.kl == 0 && isinf(metrics.snr));
}
END_TEST

START_TEST(metrics_are_those_of_the_restored_tensor)
{
    static uint16_t before[N], after[N];
    for (gsq_dtype dtype = GSQ_F16; dtype <= GSQ_BF16; dtype++) {
        random_fill(x, N, 4);
        for (size_t i = 0; i < N; i++)
            before[i] = dtype == GSQ_F16 ? gsq_to_f16(x[i]) : gsq_to_bf16(x[i]);
        gsq_tensor original = *VECTOR("w", before, N), restored = *VECTOR("w", after, N);
        original.dtype = restored.dtype = dtype;
        gsq_qtensor *quantized;
        gsq_metrics told = {.size = sizeof told}, real = told;
        assert_ok(gsq_quantize(&original, NULL, NULL, 0, &quantized));
        assert_ok(gsq_qtensor_compare(&original, quantized, &told));
        assert_ok(gsq_dequantize(quantized, &restored));
        assert_ok(gsq_compare(&original, &restored, &real));
        ck_assert(told.max_error == real.max_error && told.mse == real.mse);
        gsq_qtensor_destroy(&quantized);
    }
}
END_TEST

SUITE("tensors", every_scheme_round_trips, packed_bytes_are_fixed,
      awkward_tensors_get_valid_parameters, other_types_match_floats, halves_do_not_overflow,
      bad_input_is_refused, broken_parts_are_refused, metrics_match_their_definitions,
      metrics_are_those_of_the_restored_tensor)
