/* The rotated codecs and the tables of rows through their descriptors, against docs/kernels.md. */
#include "base/numbers.h"
#include "base/tensor.h"
#include "codecs/built_in.h"
#include "quant/range.h"
#include "support/random.h"
#include "support/suite.h"

#include <math.h>
#include <string.h>

extern const gsq_codec gsq_codec_int8, gsq_codec_int4;

enum { BLOCK = 256, N = 40 * BLOCK + 77, ROTATED = 4, STEP = 7, SHARED_SEED = 12345 };

/* The rotated codecs take only the first option, and do not look at it here. */
static const struct {
    const gsq_codec *codec;
    double options[5];
    double error; /* of one encoding of normal data, at most */
} variants[] = {
    {&gsq_codec_rot05, {0}, 1.5},
    {&gsq_codec_rot1, {0}, 0.78},
    {&gsq_codec_rot2, {0}, 0.38},
    {&gsq_codec_rot4, {0}, 0.11},
    {&gsq_codec_int8, {BLOCK}, 0.007},
    {&gsq_codec_int4, {100, 1, 1}, 0.14},
    {&gsq_codec_int4, {128, 0, 0, GSQ_RANGE_MSE, 99}, 0.11},
};

static const size_t widths[] = {0, 1, 9, 64, 100, 300};

static float input[N], residual[N], output[N];
static uint8_t bytes[4 * N];

static gsq_codec_view view_of(int variant, size_t width)
{
    return (gsq_codec_view){.size = sizeof(gsq_codec_view),
                            .options = variants[variant].options,
                            .count = N,
                            .step = STEP,
                            .shared_seed = SHARED_SEED,
                            .local_seed = 99,
                            .simd = gsq_simd_best(),
                            .row_width = width};
}

/* Takes input to output; false if the codec reports a value that is not finite. */
static bool round_trip(int variant, const gsq_codec_view *view, float *held)
{
    const gsq_block_ops *ops = variants[variant].codec->block;
    int flagged = ops->encode(view, 0, N, input, held, bytes);
    ops->decode(view, 0, N, bytes, NULL, output);
    return !flagged;
}

/* Rows take turns at being large, small and zero. */
static void fill_rows(size_t width, uint64_t seed)
{
    static const float factors[] = {1, 1e-3F, 0};
    for (size_t i = 0; i < N; i++)
        input[i] = random_normal(seed, i) * factors[width ? i / width % 3 : 0];
}

/* ---- A decoder written from the specification ---- */

static double hadamard(int i, int j)
{
    return __builtin_parity((unsigned)(i & j)) ? -1 : 1;
}

static double sign_of(uint32_t key, int word, int bit)
{
    uint32_t z = key + (uint32_t)word;
    z = (z ^ z >> 16) * 0x85ebca6b;
    z = (z ^ z >> 13) * 0xc2b2ae35;
    return (z ^ z >> 16) >> bit & 1 ? -1 : 1;
}

static double level_at(int variant, const uint8_t *codes, int v, int lane)
{
    static const int magnitudes[][8] = {{1}, {1}, {3, 10}, {1, 3, 5, 7, 9, 12, 16, 20}};
    if (variant == 0)
        return v >= 8 ? 0 : codes[lane] >> v & 1 ? -1 : 1;
    int bits = 1 << (variant - 1), top = 1 << (bits - 1);
    const uint8_t *word = codes + 2 * (ptrdiff_t)(16 * (v * bits / 16) + lane);
    int code = (word[0] | word[1] << 8) >> v * bits % 16 & (2 * top - 1);
    return (code & top ? -1 : 1) * magnitudes[variant][code % top];
}

static void decode_by_the_book(int variant, const uint8_t *block, size_t place, double x[BLOCK])
{
    uint32_t header, scale_bits;
    float scale;
    memcpy(&header, block, sizeof header);
    scale_bits = header & ~1023U;
    memcpy(&scale, &scale_bits, sizeof scale);
    uint32_t key = (uint32_t)gsq_mix(gsq_mix(SHARED_SEED, STEP), 0) + (header & 1023) * 0x9e3779b9 +
                   (uint32_t)place;
    double middle[BLOCK] = {0};
    for (int i = 0; i < BLOCK; i++) {
        for (int j = 0; j < BLOCK; j++)
            middle[i] += hadamard(i, j) * level_at(variant, block + 4, j / 16, j % 16);
        middle[i] *= sign_of(key, i / 16, 16 + i % 16);
    }
    for (int i = 0; i < BLOCK; i++) {
        x[i] = 0;
        for (int j = 0; j < BLOCK; j++)
            x[i] += hadamard(i, j) * middle[j];
        x[i] = (float)(x[i] * sign_of(key, i % 16, i / 16) * scale);
    }
}

START_TEST(bytes_are_as_documented)
{
    enum { WIDTH = 100, SLOTS = 4 };
    gsq_codec_view view = view_of(_i, WIDTH);
    fill_rows(WIDTH, 1);
    ck_assert(round_trip(_i, &view, NULL));
    size_t size = SLOTS / 2 + 4 + ((size_t)16 << _i);
    ck_assert_uint_eq(variants[_i].codec->block->encoded_size(&view, N), (N / BLOCK + 1) * size);
    for (size_t start = 0; start < N; start += 10 * (size_t)BLOCK) {
        const uint8_t *table = bytes + start / BLOCK * size;
        double x[BLOCK];
        decode_by_the_book(_i, table + SLOTS / 2, start, x);
        for (size_t i = start; i < gsq_min(N, start + BLOCK); i++) {
            size_t slot = i / WIDTH - start / WIDTH;
            int code = table[slot / 2] >> slot % 2 * 4 & 15;
            ck_assert_float_eq(output[i], code == 15 ? 0 : ldexp(x[i - start], -2 * code));
        }
    }
}
END_TEST

/* ---- Properties ---- */

/* Over every third row from `first`, or over all elements. */
static double relative_error(size_t width, size_t first)
{
    double wrong = 0, whole = 0;
    for (size_t i = 0; i < N; i++) {
        if (width && i / width % 3 != first)
            continue;
        wrong += pow((double)output[i] - input[i], 2);
        whole += pow(input[i], 2);
    }
    return sqrt(wrong / whole);
}

START_TEST(one_encoding_has_the_stated_error_at_any_scale)
{
    static const float scales[] = {1, 1e-8F, 6e-11F, 1e-21F, 1e-32F, 7e16F, 1e20F, 1e35F};
    gsq_codec_view view = view_of(_i, 0);
    for (size_t s = 0; s < GSQ_COUNT_OF(scales); s++) {
        for (size_t i = 0; i < N; i++)
            input[i] = random_normal(s, i) * scales[s];
        ck_assert(round_trip(_i, &view, NULL));
        ck_assert_double_le(relative_error(0, 0), variants[_i].error);
        ck_assert_double_ge(relative_error(0, 0), 0.9 * variants[_i].error);
    }
}
END_TEST

START_TEST(the_ends_of_the_range_are_as_documented)
{
    gsq_codec_view view = view_of(_i, 0);
    const float ends[] = {0x1.fffffep-111F, 0x1p-110F, 0x1.fffffep119F, 0x1p120F};
    for (size_t e = 0; e < GSQ_COUNT_OF(ends); e++) {
        for (size_t i = 0; i < N; i++)
            input[i] = i / BLOCK % 2 && i % BLOCK ? 0 : -ends[e];
        ck_assert_int_eq(round_trip(_i, &view, NULL), e != 3);
        if (e == 0)
            ck_assert_double_eq(relative_error(0, 0), 1);
        else if (e != 3)
            ck_assert_double_eq_tol(relative_error(0, 0), variants[_i].error,
                                    0.1 * variants[_i].error);
    }
}
END_TEST

/* A raised row has at least a quarter of the largest magnitude. */
START_TEST(small_rows_keep_their_precision_and_zero_rows_stay_zero)
{
    for (const size_t *width = widths + 1; width < widths + GSQ_COUNT_OF(widths); width++) {
        gsq_codec_view view = view_of(_i, *width);
        fill_rows(*width, 2);
        ck_assert(round_trip(_i, &view, NULL));
        ck_assert_double_le(relative_error(*width, 0), 1.5 * variants[_i].error);
        ck_assert_double_le(relative_error(*width, 1), 4 * variants[_i].error);
        size_t disturbed = 0;
        for (size_t i = 0; i < N; i++)
            disturbed += i / *width % 3 == 2 && output[i] != 0;
        ck_assert_uint_eq(disturbed, 0);
    }
}
END_TEST

START_TEST(inf_and_nan_are_reported_in_any_row)
{
    const float bad[] = {INFINITY, -INFINITY, NAN};
    for (uint64_t trial = 0; trial < 72; trial++) {
        size_t width = widths[trial % GSQ_COUNT_OF(widths)], at = gsq_mix(1, trial) % 700;
        gsq_codec_view view = view_of(_i, width);
        view.simd = trial / 6 % 2 ? GSQ_SIMD_SCALAR : view.simd;
        for (size_t i = 0; i < 700; i++)
            input[i] = random_normal(trial, i) * (float)(width ? i / width % 2 : 1);
        memset(residual, 0, sizeof residual);
        size_t way = trial / 12 % 3;
        (way == 2 ? residual : input)[at] = bad[gsq_mix(2, trial) % 3];
        ck_assert(
            variants[_i].codec->block->encode(&view, 0, 700, input, way ? residual : NULL, bytes));
    }
}
END_TEST

START_TEST(a_part_is_encoded_as_it_is_in_the_whole)
{
    const gsq_block_ops *ops = variants[_i].codec->block;
    for (const size_t *width = widths; width < widths + GSQ_COUNT_OF(widths); width++) {
        static float part[N];
        gsq_codec_view view = view_of(_i, *width);
        fill_rows(*width, 3);
        ck_assert(round_trip(_i, &view, NULL));
        size_t offset = 2 * ops->granule(&view), first = 5 * ops->granule(&view);
        view.origin = first - offset;
        ck_assert(!ops->encode(&view, offset, N - first, input + first, NULL, bytes));
        ops->decode(&view, offset, N - first, bytes, NULL, part);
        ck_assert_mem_eq(part, output + first, (N - first) * sizeof *part);
    }
}
END_TEST

START_TEST(the_rotation_changes_with_the_rank_the_step_and_the_stage)
{
    static float first[N];
    fill_rows(0, 4);
    for (int change = 0; change < 4; change++) {
        gsq_codec_view view = view_of(_i, 0);
        view.local_seed += change == 1;
        view.step += change == 2;
        view.stage += change == 3;
        ck_assert(round_trip(_i, &view, NULL));
        if (change == 0)
            memcpy(first, output, sizeof first);
        double product = 0, squares = 0;
        for (size_t i = 0; i < N; i++) {
            product += (output[i] - input[i]) * (first[i] - input[i]);
            squares += pow(first[i] - input[i], 2);
        }
        ck_assert_double_eq_tol(product / squares, change == 0, 0.05);
    }
}
END_TEST

/* Beside a 1, these values are a fifth of the step between the encoder's integers. Those of the
 * second size outlast that rounding, but not the one between the rounds. */
START_TEST(values_below_the_encoders_precision_arrive_on_average)
{
    const float small = _i % 2 ? 1e-3F : 1e-4F;
    const size_t every = _i % 2 ? 64 : 1;
    for (size_t i = 0; i < N; i++)
        input[i] = i % BLOCK == 0 ? 1 : i % every == 1 % every ? small : 0;
    double sum = 0, squares = 0, count = 0;
    gsq_codec_view view = view_of(_i / 2, 0);
    for (; view.step < 2000; view.step++) {
        ck_assert(round_trip(_i / 2, &view, NULL));
        for (size_t i = 0; i < N; i++) {
            double error = input[i] == small ? output[i] - small : 0;
            sum += error;
            squares += error * error;
            count += input[i] == small;
        }
    }
    double standard_error = sqrt(squares) / count;
    ck_assert_double_lt(standard_error, small / 8);
    ck_assert_double_lt(fabs(sum / count), 4 * standard_error);
}
END_TEST

/* rot1 comes closest to diverging, with rows of one element. */
START_TEST(feedback_stays_bounded_where_it_is_allowed)
{
    memset(residual, 0, sizeof residual);
    gsq_codec_view view = view_of(1, widths[_i]);
    for (; view.step < 100; view.step++) {
        fill_rows(0, view.step);
        ck_assert(round_trip(1, &view, residual));
    }
    double squares = 0;
    for (size_t i = 0; i < N; i++)
        squares += residual[i] * residual[i];
    ck_assert_double_eq_tol(sqrt(squares / N), 2, 1);
}
END_TEST

START_TEST(a_row_is_what_follows_the_first_dimension_above_one)
{
    ck_assert_uint_eq(gsq_row_width(24, 3, (size_t[]){2, 3, 4}), 12);
    ck_assert_uint_eq(gsq_row_width(12, 3, (size_t[]){1, 3, 4}), 4);
    ck_assert_uint_eq(gsq_row_width(5, 2, (size_t[]){5, 1}), 1);
    ck_assert_uint_eq(gsq_row_width(4, 3, (size_t[]){1, 1, 4}), 0);
    ck_assert_uint_eq(gsq_row_width(4, 1, (size_t[]){4}), 0);
    ck_assert_uint_eq(gsq_row_width(0, 2, (size_t[]){0, 4}), 0);
}
END_TEST

Suite *test_suite(void)
{
    enum { ALL = GSQ_COUNT_OF(variants) };
    Suite *suite = suite_create("rotated codecs");
    TCase *tcase = tcase_create("rotated");
    tcase_add_loop_test(tcase, bytes_are_as_documented, 0, ROTATED);
    tcase_add_loop_test(tcase, one_encoding_has_the_stated_error_at_any_scale, 0, ROTATED);
    tcase_add_loop_test(tcase, the_ends_of_the_range_are_as_documented, 0, ROTATED);
    tcase_add_loop_test(tcase, small_rows_keep_their_precision_and_zero_rows_stay_zero, 0, ALL);
    tcase_add_loop_test(tcase, inf_and_nan_are_reported_in_any_row, 0, ALL);
    tcase_add_loop_test(tcase, a_part_is_encoded_as_it_is_in_the_whole, 0, ALL);
    tcase_add_loop_test(tcase, the_rotation_changes_with_the_rank_the_step_and_the_stage, 0,
                        ROTATED);
    tcase_add_loop_test(tcase, values_below_the_encoders_precision_arrive_on_average, 2,
                        2 * ROTATED);
    tcase_add_loop_test(tcase, feedback_stays_bounded_where_it_is_allowed, 0, 3);
    tcase_add_test(tcase, a_row_is_what_follows_the_first_dimension_above_one);
    suite_add_tcase(suite, tcase);
    return suite;
}
