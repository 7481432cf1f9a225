/* What gradsqueeze/codec.h asks of any codec. Each in the table of built-in codecs is held to it,
 * with its default options. */
#include "base/numbers.h"
#include "codecs/built_in.h"
#include "codecs/descriptor.h"
#include "message/support.h"

#include <math.h>
#include <stdio.h>

/* More than two of the largest granule, and a short one at the end. */
enum { ROWS = 331, WIDTH = 101, N = ROWS * WIDTH, ROOM = 8 * N, FILLER = 0xa5 };

static float input[N], residual[N], output[N], other[N];
static unsigned char bytes[ROOM], other_bytes[ROOM];

static const gsq_codec *codec;
static const gsq_block_ops *ops;
static gsq_codec_view view;

/* NULL past the last. */
static const gsq_codec *block_codec_at(int index)
{
    for (size_t i = 0; i < gsq_built_in_count(); i++)
        if (gsq_built_in_at(i)->block && index-- == 0)
            return gsq_built_in_at(i);
    return NULL;
}

static void start(int index)
{
    static const size_t shape[] = {ROWS, WIDTH};
    static double options[GSQ_CODEC_MAX_OPTIONS], state[N];
    codec = block_codec_at(index);
    ops = codec->block;
    gsq_codec_defaults(codec, options);
    view = (gsq_codec_view){.size = sizeof view,
                            .options = options,
                            .count = N,
                            .ndim = 2,
                            .shape = shape,
                            .shared_seed = 1,
                            .local_seed = 2,
                            .simd = gsq_simd_best(),
                            .state = state,
                            .row_width = WIDTH};
    ck_assert(ops->granule(&view) >= 1 && ops->granule(&view) <= GSQ_CODEC_MAX_GRANULE);
    ck_assert(ops->encoded_size(&view, N) < ROOM);
    ck_assert(!codec->state_size || codec->state_size(&view) <= sizeof state);
    random_fill(input, N, 1);
    random_fill(residual, N, 2);
}

#define holds(condition) ck_assert_msg(condition, "%s: %s", codec->name, #condition)

/* Without a call into Check for each element, which would be slow. */
#define holds_for_each(i, condition)                                                               \
    for (size_t i = 0; i < N; i++)                                                                 \
        if (!(condition))                                                                          \
    ck_abort_msg("%s, element %zu: %s", codec->name, i, #condition)

START_TEST(the_residual_is_what_was_not_sent)
{
    start(_i);
    memcpy(other, residual, sizeof other);
    holds(!ops->encode(&view, 0, N, input, residual, bytes));
    ops->decode(&view, 0, N, bytes, NULL, output);
    holds_for_each(i, fabs((double)output[i] + residual[i] - input[i] - other[i]) < 1e-5);
}

START_TEST(inf_and_nan_are_reported)
{
    const float bad[] = {INFINITY, -INFINITY, NAN};
    const size_t places[] = {0, N / 2, N - 1};
    for (size_t c = 0; c < 6; c++) {
        start(_i);
        (c % 2 ? input : residual)[places[c / 2]] = bad[c % 3];
        holds(ops->encode(&view, 0, N, input, residual, bytes));
    }
}

/* The two buffers start with different contents, and so show a byte that is left unwritten. */
START_TEST(ranges_are_encoded_on_their_own_and_within_their_size)
{
    start(_i);
    size_t cut = gsq_round_up(N / 3, ops->granule(&view));
    size_t at = ops->encoded_size(&view, cut), size = ops->encoded_size(&view, N);
    holds(at + ops->encoded_size(&view, N - cut) == size);
    memset(bytes, 0, sizeof bytes);
    memset(other_bytes, FILLER, sizeof other_bytes);
    ops->encode(&view, 0, N, input, NULL, bytes);
    ops->encode(&view, cut, N - cut, input + cut, NULL, other_bytes + at);
    ops->encode(&view, 0, cut, input, NULL, other_bytes);
    holds(!memcmp(bytes, other_bytes, size) && other_bytes[size] == FILLER);

    ops->decode(&view, 0, N, bytes, NULL, output);
    ops->decode(&view, cut, N - cut, bytes + at, NULL, other + cut);
    ops->decode(&view, 0, cut, bytes, NULL, other);
    holds_for_each(i, other[i] == output[i]);
}

START_TEST(decoding_adds_in_place)
{
    start(_i);
    ops->encode(&view, 0, N, input, NULL, bytes);
    ops->decode(&view, 0, N, bytes, NULL, output);
    memcpy(other, input, sizeof other);
    ops->decode(&view, 0, N, bytes, other, other);
    holds_for_each(i, other[i] == input[i] + output[i]);
    gsq_block_decode_sum(codec, &view, 0, N, bytes, bytes, other);
    holds_for_each(i, other[i] == 2 * output[i]);
}

START_TEST(every_rank_decodes_the_same_values)
{
    start(_i);
    ops->encode(&view, 0, N, input, NULL, bytes);
    ops->decode(&view, 0, N, bytes, NULL, output);
    view.simd = GSQ_SIMD_SCALAR;
    view.local_seed++;
    view.state = NULL;
    ops->decode(&view, 0, N, bytes, NULL, other);
    holds_for_each(i, other[i] == output[i]);
}

/* From a buffer of exactly their size, at an odd address, so that a sanitizer sees any fault. */
START_TEST(any_bytes_decode_to_the_same_values_each_time)
{
    start(_i);
    size_t size = ops->encoded_size(&view, N);
    unsigned char *noise = malloc(size + 1);
    ck_assert(noise);
    for (size_t i = 0; i <= size; i++)
        noise[i] = (unsigned char)gsq_mix(3, i);
    random_fill(other, N, 4);
    ops->decode(&view, 0, N, noise + 1, NULL, output);
    ops->decode(&view, 0, N, noise + 1, NULL, other);
    free(noise);
    holds_for_each(i, other[i] == output[i] || (isnan(other[i]) && isnan(output[i])));
}

/* For a codec of any kind. An exact message after it hands over the residual. */
START_TEST(messages_lose_nothing_with_feedback)
{
    static const gsq_tensor tensor = {
        .name = "w", .data = input, .ndim = 2, .shape = {ROWS, WIDTH}};
    double defaults[GSQ_CODEC_MAX_OPTIONS];
    char options[100];
    codec = gsq_built_in_at(_i);
    gsq_codec_defaults(codec, defaults);
    bool feedback = gsq_codec_bears_feedback(codec, defaults);
    snprintf(options, sizeof options, "%s, momentum=0, warmup=0, feedback=%d", codec->name,
             feedback);
    gsq_compressor *compressor = compressor_with(options);
    random_fill(input, N, 1);
    round_trip(compressor, &tensor, codec->name, output);
    assert_ok(gsq_compressor_set_options(compressor, "none"));
    round_trip(compressor, &tensor, "none", other);
    holds_for_each(i, fabsf(other[i] - (feedback ? 2 * input[i] - output[i] : input[i])) < 1e-5F);
    assert_ok(gsq_compressor_destroy(&compressor));
}

Suite *test_suite(void)
{
    int blocks = 0;
    while (block_codec_at(blocks))
        blocks++;
    Suite *suite = suite_create("contract");
    TCase *tests = tcase_create("contract");
    tcase_set_timeout(tests, 60);
    tcase_add_loop_test(tests, the_residual_is_what_was_not_sent, 0, blocks);
    tcase_add_loop_test(tests, inf_and_nan_are_reported, 0, blocks);
    tcase_add_loop_test(tests, ranges_are_encoded_on_their_own_and_within_their_size, 0, blocks);
    tcase_add_loop_test(tests, decoding_adds_in_place, 0, blocks);
    tcase_add_loop_test(tests, every_rank_decodes_the_same_values, 0, blocks);
    tcase_add_loop_test(tests, any_bytes_decode_to_the_same_values_each_time, 0, blocks);
    tcase_add_loop_test(tests, messages_lose_nothing_with_feedback, 0, (int)gsq_built_in_count());
    suite_add_tcase(suite, tests);
    return suite;
}
