/* The block codecs through their descriptors, against their definitions worked out in fp64. */
#include "base/numbers.h"
#include "codecs/built_in.h"
#include "support/random.h"
#include "support/suite.h"

#include <float.h>
#include <math.h>

extern const gsq_codec gsq_codec_fp16, gsq_codec_bf16, gsq_codec_int8, gsq_codec_int4,
    gsq_codec_onebit;

enum { N = 1001, BLOCK = 50 };

typedef struct {
    const gsq_codec *codec;
    double options[5]; /* block, range, rounding, scale, percentile */
    double steps;      /* of an integer grid */
    double precision;  /* of a floating-point type */
} variant;

enum {
    NONE,
    BF16,
    FP16,
    INT8,
    INT4,
    INT8_ASYMMETRIC,
    INT4_ASYMMETRIC,
    INT8_STOCHASTIC,
    INT4_BOTH,
    ONEBIT,
    VARIANTS
};

static const variant variants[VARIANTS] = {
    {&gsq_codec_none, {0}, 0, 0},
    {&gsq_codec_bf16, {0}, 0, 0x1p-8},
    {&gsq_codec_fp16, {BLOCK}, 0, 0x1p-11},
    {&gsq_codec_int8, {BLOCK, 0, 0}, 127, 0},
    {&gsq_codec_int4, {BLOCK, 0, 0}, 7, 0},
    {&gsq_codec_int8, {BLOCK, 1, 0}, 255, 0},
    {&gsq_codec_int4, {BLOCK, 1, 0}, 15, 0},
    {&gsq_codec_int8, {BLOCK, 0, 1}, 127, 0},
    {&gsq_codec_int4, {BLOCK, 1, 1}, 15, 0},
    {&gsq_codec_onebit, {BLOCK}, 0, 0},
};

static float input[N], residual[N], output[N];
static uint8_t bytes[4 * N];

static gsq_codec_view view_of(const variant *v, uint64_t seed)
{
    return (gsq_codec_view){.size = sizeof(gsq_codec_view),
                            .options = v->options,
                            .count = N,
                            .local_seed = seed,
                            .simd = gsq_simd_best()};
}

/* Takes input to output; false if the codec reports a value that is not finite. */
static bool round_trip(const variant *v, float *held, uint64_t seed)
{
    gsq_codec_view view = view_of(v, seed);
    int flagged = v->codec->block->encode(&view, 0, N, input, held, bytes);
    v->codec->block->decode(&view, 0, N, bytes, NULL, output);
    return !flagged;
}

static double mean_of_side(const float *x, size_t n, double threshold, bool above)
{
    double sum = 0, count = 0;
    for (size_t i = 0; i < n; i++) {
        if ((x[i] > threshold) == above) {
            sum += x[i];
            count++;
        }
    }
    return sum / count;
}

static void check_block(const variant *v, const float *x, const float *decoded, size_t n)
{
    double low = x[0], high = x[0], mean = mean_of_side(x, n, INFINITY, false);
    for (size_t i = 0; i < n; i++) {
        low = fmin(low, x[i]);
        high = fmax(high, x[i]);
    }
    double largest = fmax(high, -low), span = v->options[1] ? high - low : largest;
    for (size_t i = 0; i < n; i++) {
        double expected = x[i], allowed = largest * 1e-6;
        if (v == &variants[ONEBIT])
            expected = mean_of_side(x, n, mean, x[i] > mean);
        else if (v->steps)
            allowed += span / v->steps * (v->options[2] ? 1 : 0.5);
        else
            allowed = v->precision * fmax(fabs(expected), largest * 0x1p-28);
        if (v != &variants[NONE])
            allowed += 0x1p-116;
        if (!(fabs(decoded[i] - expected) <= allowed))
            ck_abort_msg("%s: %g became %g, not %g +- %g", v->codec->name, x[i], decoded[i],
                         expected, allowed);
    }
}

static void check_output(const variant *v)
{
    for (size_t start = 0; start < N; start += BLOCK)
        check_block(v, input + start, output + start, gsq_min(BLOCK, N - start));
}

static void fill(uint64_t seed, float spread, float centre)
{
    for (size_t i = 0; i < N; i++)
        input[i] = random_normal(seed, i) * spread + centre;
}

START_TEST(error_is_within_its_bound_at_any_scale)
{
    const float cases[][2] = {{1, 0},     {1e-8F, 0}, {1e-30F, 0}, {1e-41F, 0},
                              {1e30F, 0}, {1, 100},   {0, 120000}, {0, -0.3F}};
    for (size_t c = 0; c < GSQ_COUNT_OF(cases); c++) {
        fill(c, cases[c][0], cases[c][1]);
        ck_assert(round_trip(&variants[_i], NULL, c));
        check_output(&variants[_i]);
        input[77] = 1e33F;
        ck_assert(round_trip(&variants[_i], NULL, c));
        check_output(&variants[_i]);
    }
}
END_TEST

START_TEST(zeros_stay_zeros)
{
    memset(input, 0, sizeof input);
    memset(residual, 0, sizeof residual);
    ck_assert(round_trip(&variants[_i], residual, 1));
    ck_assert_mem_eq(output, input, sizeof input);
    ck_assert_mem_eq(residual, input, sizeof input);
}
END_TEST

START_TEST(huge_values_are_right_or_flagged)
{
    const float huge[] = {FLT_MAX, -FLT_MAX, 3.39e38F, 8e37F, 1e36F};
    for (size_t c = 0; c < 3 * GSQ_COUNT_OF(huge); c++) {
        float x = huge[c / 3], others[] = {x, -x, 1};
        for (size_t i = 0; i < N; i++)
            input[i] = i % BLOCK ? others[c % 3] : x;
        if (round_trip(&variants[_i], NULL, c))
            check_output(&variants[_i]);
        else
            ck_assert(fabsf(x) > 1e36F && _i != NONE && _i != INT8 && _i != INT4);
    }
}
END_TEST

START_TEST(inf_and_nan_are_reported_anywhere)
{
    const float bad[] = {INFINITY, -INFINITY, NAN};
    for (size_t at = 0; at < N; at += 8) {
        fill(at, 1, 0);
        memset(residual, 0, sizeof residual);
        (at % 16 ? input : residual)[at] = bad[at % 3];
        ck_assert(!round_trip(&variants[_i], residual, at));
        if (_i == NONE)
            ck_assert(!isfinite(output[at]) && output[1] == input[1] &&
                      output[N - 2] == input[N - 2]);
    }
}
END_TEST

START_TEST(feedback_loses_nothing_and_stays_bounded)
{
    enum { STEPS = 2000 };
    double owed[N] = {0}, energy[2] = {0};
    memset(residual, 0, sizeof residual);
    for (int step = 0; step < STEPS; step++) {
        for (size_t i = 0; i < N; i++) /* noise, on a bias that differs between elements */
            input[i] = random_normal(step, i) + random_normal(STEPS, i) / 2;
        ck_assert(round_trip(&variants[_i], residual, step));
        for (size_t i = 0; i < N; i++) {
            owed[i] += (double)input[i] - output[i];
            if (step >= STEPS / 2)
                energy[step >= STEPS * 3 / 4] += residual[i] * residual[i];
        }
    }
    for (size_t i = 0; i < N; i++)
        ck_assert_double_eq_tol(owed[i], residual[i], 1e-3);
    /* Linear growth would double the energy from the third quarter to the fourth. */
    ck_assert_double_le(energy[1], 1.2 * energy[0]);
}
END_TEST

START_TEST(residual_drains)
{
    random_fill(residual, N, 3);
    memset(input, 0, sizeof input);
    for (int step = 0; step < 2000; step++)
        ck_assert(round_trip(&variants[_i], residual, step));
    for (size_t i = 0; i < N; i++)
        ck_assert_float_lt(fabsf(residual[i]), 1e-32F);
}
END_TEST

START_TEST(ranges_concatenate_and_decode_adds)
{
    const gsq_block_ops *ops = variants[_i].codec->block;
    gsq_codec_view view = view_of(&variants[_i], 5);
    fill(5, 1, 0);
    ck_assert(round_trip(&variants[_i], NULL, 5));

    uint8_t pieces[sizeof bytes];
    size_t cut = 3 * ops->granule(&view), at = ops->encoded_size(&view, cut);
    ops->encode(&view, cut, N - cut, input + cut, NULL, pieces + at);
    ops->encode(&view, 0, cut, input, NULL, pieces);
    ck_assert_mem_eq(pieces, bytes, ops->encoded_size(&view, N));

    ops->decode(&view, cut, N - cut, pieces + at, input + cut, input + cut);
    for (size_t i = cut; i < N; i++)
        ck_assert_float_eq(input[i], random_normal(5, i) + output[i]);
}
END_TEST

START_TEST(two_encodings_add_in_one_pass)
{
    uint8_t earlier[sizeof bytes];
    float earlier_output[N], sum[N];
    fill(6, 3, 0);
    ck_assert(round_trip(&variants[_i], NULL, 6));
    memcpy(earlier, bytes, sizeof earlier);
    memcpy(earlier_output, output, sizeof earlier_output);
    fill(7, 1, 0);
    ck_assert(round_trip(&variants[_i], NULL, 7));

    gsq_codec_view view = view_of(&variants[_i], 7);
    gsq_block_decode_sum(variants[_i].codec, &view, 0, N, earlier, bytes, sum);
    for (size_t i = 0; i < N; i++)
        ck_assert_float_eq(sum[i], earlier_output[i] + output[i]);
}
END_TEST

START_TEST(stochastic_rounding_is_unbiased)
{
    enum { SEEDS = 2000 };
    double sums[N] = {0};
    fill(9, 1, 0);
    for (int seed = 0; seed < SEEDS; seed++) {
        round_trip(&variants[_i], NULL, seed);
        for (size_t i = 0; i < N; i++)
            sums[i] += output[i];
    }
    /* A block spans less than 7, and one rounding deviates by at most half a step. */
    double deviation = (_i == INT4_BOTH ? 7 : 3.5) / variants[_i].steps / 2 / sqrt(SEEDS);
    for (size_t i = 0; i < N; i++)
        ck_assert_double_eq_tol(sums[i] / SEEDS, input[i], 5 * deviation);
}
END_TEST

/* Worked out from docs/kernels.md. */
static const struct {
    int variant;
    float values[3];
    size_t size;
    const char *bytes;
} golden[] = {
    {NONE, {1, -2, 0.5F}, 12, "\x00\x00\x80\x3f\x00\x00\x00\xc0\x00\x00\x00\x3f"},
    {BF16, {1, -2, 1.01171875F}, 6, "\x80\x3f\x00\xc0\x82\x3f"},
    {FP16, {1, -2, 0.75F}, 7, "\xf3\x00\x70\x00\xf4\x00\x6e"},
    {INT8, {254, -5, 7}, 7, "\x00\x00\x00\x40\x7f\xfe\x04"},
    {INT4, {-14, 5, 7}, 6, "\x00\x00\x00\x40\x29\x04"},
    {INT8_ASYMMETRIC, {-1, 509, 9}, 11, "\x00\x00\x00\x40\x00\x00\x80\xbf\x00\xff\x05"},
    {INT4_ASYMMETRIC, {-1, 29, 9}, 10, "\x00\x00\x00\x40\x00\x00\x80\xbf\xf0\x05"},
    {ONEBIT, {3, -2, 5}, 9, "\x00\x00\x00\xc0\x00\x00\x80\x40\x05"},
};

START_TEST(bytes_are_as_documented)
{
    const variant *v = &variants[golden[_i].variant];
    gsq_codec_view view = view_of(v, 0);
    ck_assert_uint_eq(v->codec->block->encoded_size(&view, 3), golden[_i].size);
    ck_assert_int_eq(v->codec->block->encode(&view, 0, 3, golden[_i].values, NULL, bytes), 0);
    ck_assert_mem_eq(bytes, golden[_i].bytes, golden[_i].size);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("block codecs");
    TCase *tcase = tcase_create("block");
    tcase_set_timeout(tcase, 60);
    tcase_add_loop_test(tcase, error_is_within_its_bound_at_any_scale, 0, VARIANTS);
    tcase_add_loop_test(tcase, zeros_stay_zeros, 0, VARIANTS);
    tcase_add_loop_test(tcase, huge_values_are_right_or_flagged, 0, VARIANTS);
    tcase_add_loop_test(tcase, inf_and_nan_are_reported_anywhere, 0, VARIANTS);
    tcase_add_loop_test(tcase, feedback_loses_nothing_and_stays_bounded, 0, VARIANTS);
    tcase_add_loop_test(tcase, residual_drains, 0, VARIANTS);
    tcase_add_loop_test(tcase, ranges_concatenate_and_decode_adds, 0, VARIANTS);
    tcase_add_loop_test(tcase, two_encodings_add_in_one_pass, 0, VARIANTS);
    tcase_add_loop_test(tcase, stochastic_rounding_is_unbiased, INT8_STOCHASTIC, INT4_BOTH + 1);
    tcase_add_loop_test(tcase, bytes_are_as_documented, 0, GSQ_COUNT_OF(golden));
    suite_add_tcase(suite, tcase);
    return suite;
}
