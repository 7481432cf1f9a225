/* Selection and the encoding of entries, without MPI. */
#include "codecs/registry.h"
#include "codecs/sparse/cutoff.h"
#include "codecs/sparse/selection.h"
#include "codecs/sparse_reference.h"
#include "support/suite.h"
#include "sys/cpu.h"

#include <float.h>

enum { RUN = GSQ_CODEC_MAX_GRANULE, MOST = 3 * RUN + 77 };

static float input[MOST], held[MOST], expected[MOST], got[MOST], scratch[RUN];
static size_t indices[MOST];
static float values[MOST];

static gsq_selection plan(const gsq_codec *codec, size_t n, const double *ratio, uint64_t step,
                          size_t warmup)
{
    gsq_codec_view view = {
        .size = sizeof view, .options = ratio, .count = n, .step = step, .simd = gsq_simd_best()};
    return gsq_selection_plan(codec, &view, warmup, held, NULL);
}

static size_t k_for(size_t n, double ratio, uint64_t step, size_t warmup)
{
    return plan(gsq_codec_find("topk"), n, &ratio, step, warmup).k;
}

/* The input times *source, so that a test can mislead the threshold. */
static const float *peek_scaled(const void *source, size_t offset, size_t n, float *out)
{
    for (size_t i = 0; i < n; i++)
        out[i] = input[offset + i] * *(const float *)source;
    return out;
}

/* Absorbs the runs backwards, as threads might. Leaves what is chosen in `got`. */
static bool choose(gsq_selection selection, float guess)
{
    size_t n = selection.view.count;
    selection.view.work = malloc(gsq_selection_work_size(&selection) + 1);
    memset(held, 0, sizeof held);
    memset(got, 0, sizeof got);
    gsq_selection_preview(&selection, peek_scaled, &guess, scratch);
    bool finite = true;
    for (size_t offset = gsq_round_up(n, RUN); offset > 0;) {
        offset -= RUN;
        finite &= gsq_selection_absorb(&selection, offset, gsq_min(RUN, n - offset), input + offset,
                                       NULL);
    }
    gsq_entries list = {.indices = indices, .values = values};
    if (finite)
        gsq_selection_choose(&selection, &list);
    free(selection.view.work);
    ck_assert_uint_le(list.count, selection.k);
    gsq_selection_release(&selection, &list);
    gsq_entries_scatter(&list, 0, n, got);
    return finite;
}

static size_t first_difference(size_t n)
{
    size_t i = 0;
    while (i < n && got[i] == expected[i] && held[i] == input[i] - expected[i])
        i++;
    return i;
}

START_TEST(chooses_the_largest_whatever_the_guess)
{
    static const size_t sizes[] = {1, 17, 300, 5000, MOST};
    static const double ratios[] = {1e-9, 0.01, 0.3, 1};
    static const float guesses[] = {1, 0, 1e6F, NAN};
    for (size_t s = 0; s < GSQ_COUNT_OF(sizes); s++) {
        size_t n = sizes[s];
        for (size_t i = 0; i < n; i++)
            input[i] = pattern_value(_i, s, i, n);
        for (size_t r = 0; r < GSQ_COUNT_OF(ratios); r++) {
            gsq_selection selection = plan(gsq_codec_find("topk"), n, &ratios[r], 0, 0);
            reference_top(n, input, selection.k, expected);
            for (size_t g = 0; g < GSQ_COUNT_OF(guesses); g++) {
                ck_assert(choose(selection, guesses[g]));
                ck_assert_uint_eq(first_difference(n), n);
            }
        }
    }
}
END_TEST

/* The product of the momentum and the velocity needs more than 24 bits, and the input cancels the
 * first of them. */
START_TEST(the_preview_rounds_momentum_as_the_pass_does)
{
    const double ratio = 1;
    float velocity = 1 + 0x1p-13F;
    gsq_selection selection = plan(gsq_codec_find("dgc"), 1, &ratio, 0, 0);
    selection.view.work = malloc(gsq_selection_work_size(&selection));
    selection.velocity = &velocity;
    selection.momentum = 1 - 0x1p-13F;
    selection.correction = 1;
    input[0] = -1;
    held[0] = 0;
    gsq_selection_preview(&selection, peek_scaled, &(float){1}, scratch);
    free(selection.view.work);
    ck_assert_float_eq(scratch[0], -0x1p-26F);
}
END_TEST

/* Keys one apart under a far outlier, so that the cut lies in a bucket of any chosen size. */
START_TEST(cutoff_is_exact_in_a_crowded_bucket)
{
    static const size_t crowds[] = {2, 1023, 1024, 1025, 5000};
    const uint32_t lowest = gsq_float_bits(1);
    size_t crowd = crowds[_i];
    for (size_t i = 0; i < crowd; i++)
        input[i] = -gsq_bits_float(lowest + (uint32_t)i);
    input[crowd] = FLT_MAX;
    for (size_t k = 2; k <= crowd; k += crowd / 7 + 1) {
        gsq_cutoff cutoff = gsq_cutoff_find(crowd + 1, input, k);
        bool exact = true;
        for (size_t i = 0; i <= crowd; i++)
            exact &= gsq_cutoff_admits(&cutoff, input[i]) == (i + k > crowd);
        ck_assert_msg(exact, "k = %zu", k);
    }
}
END_TEST

START_TEST(finds_inf_and_nan)
{
    const double ratio = 0.01;
    random_fill(input, MOST, 1);
    input[_i % 2 ? 0 : MOST - 1] = _i / 2 ? NAN : -INFINITY;
    ck_assert(!choose(plan(gsq_codec_find("topk"), MOST, &ratio, 0, 0), 0));
    ck_assert(!choose(plan(gsq_codec_find("topk"), MOST, &ratio, 0, 0), NAN));
}
END_TEST

/* Runs of one element stand in for the 16 GiB. */
START_TEST(indices_pass_32_bits)
{
    const size_t last = (size_t)1 << 32;
    const double ratio = 1e-9;
    const float zero = 0;
    gsq_selection selection = plan(gsq_codec_find("topk"), last + 1, &ratio, 0, 0);
    const gsq_codec_view *view = &selection.view;
    selection.view.work = malloc(gsq_selection_work_size(&selection));
    selection.ops->preview(view, selection.k, 1, &zero);
    for (size_t offset = 0; offset <= last; offset += RUN) {
        float value = offset == RUN || offset == last ? 1 : 0;
        selection.ops->absorb(view, offset, 1, &zero, &value);
    }
    size_t count = selection.ops->select(view, NULL, selection.k, indices);
    free(selection.view.work);
    ck_assert(count == 2 && indices[0] == RUN && indices[1] == last);
}
END_TEST

START_TEST(k_is_rounded_up_and_falls_during_warmup)
{
    ck_assert_uint_eq(k_for(100, 0.07, 0, 0), 7);
    ck_assert_uint_eq(k_for(101, 0.07, 0, 0), 8);
    ck_assert_uint_eq(k_for(5, 1e-9, 0, 0), 1);
    ck_assert_uint_eq(k_for((size_t)1 << 40, 0.5, 0, 0), (size_t)1 << 39);
    ck_assert_uint_eq(k_for(1000, 0.5, 0, 200), 500);
    ck_assert_uint_eq(k_for(1000, NAN, 0, 0), 1);
    ck_assert_uint_eq(k_for(1000, 7, 0, 0), 1000);
    for (uint64_t step = 0; step <= 201; step++) {
        double ratio = 0.25 * pow(0.001 / 0.25, fmin((double)step / 200, 1));
        ck_assert_uint_eq(k_for(1234567, 0.001, step, 200), (size_t)ceil(1234567 * ratio));
    }
}
END_TEST

static size_t select_badly(const gsq_codec_view *view, const float *all, size_t k, size_t *out)
{
    const size_t choice[] = {3, 3, 1, view->count, SIZE_MAX, 4, 9};
    ck_assert(all == held && k == GSQ_COUNT_OF(choice));
    memcpy(out, choice, sizeof choice);
    return SIZE_MAX;
}

START_TEST(passes_over_bad_indices)
{
    const double ratio = 0.7;
    const gsq_sparse_ops ops = {
        .size = sizeof ops, .ratio = gsq_codec_find("topk")->sparse->ratio, .select = select_badly};
    for (size_t i = 0; i < 10; i++) {
        input[i] = (float)i - 4;
        expected[i] = i == 3 || i == 9 ? input[i] : 0;
    }
    ck_assert(choose(plan(&(gsq_codec){.sparse = &ops}, 10, &ratio, 0, 0), 1));
    ck_assert_uint_eq(first_difference(10), 10);
}
END_TEST

START_TEST(rounding_stays_finite)
{
    ck_assert(gsq_entry_round(-FLT_MAX) == -0x1.fep127F);
    for (uint64_t i = 0; i < 100000; i++) {
        float x = gsq_bits_float((uint32_t)gsq_mix(0, i) & (i % 2 ? ~0U : 0xffff8000U));
        if (isfinite(x) && gsq_entry_round(x) != reference_round(x))
            ck_abort_msg("%a rounds to %a", x, gsq_entry_round(x));
    }
}
END_TEST

static const uint8_t golden[] = {
    6,                      /* three entries */
    2,    0,    0x80, 0x3f, /* 1 at index 2 */
    0,    0,    0x20, 0xc0, /* -2.5 at 3 */
    0xff, 0xff, 0,    0,    /* pass over 65535 x 65536 */
    1,    0,    0,    0,    /* and 65536 more */
    5,    0,    0,    0x3f, /* 0.5 at 2^32 + 9 */
};
static const size_t golden_range = ((size_t)1 << 32) + 10;

static size_t decode(const void *bytes, size_t size, size_t limit, size_t range)
{
    gsq_entries list = {.indices = indices, .values = values};
    size_t used = gsq_entries_decode(bytes, size, limit, range, &list);
    ck_assert_uint_le(list.count, used ? limit : 0);
    for (size_t i = 0; i < list.count; i++)
        ck_assert(indices[i] < range && (!i || indices[i] > indices[i - 1]) && isfinite(values[i]));
    return used;
}

START_TEST(encoding_is_as_documented)
{
    gsq_entries list = {3, (size_t[]){2, 3, golden_range - 1}, (float[]){1, -2.5F, 0.5F}, false};
    uint8_t bytes[sizeof golden];
    ck_assert_uint_eq(gsq_entries_encode(&list, bytes), sizeof golden);
    ck_assert_mem_eq(bytes, golden, sizeof golden);
    ck_assert_uint_eq(decode(golden, sizeof golden, 3, golden_range), sizeof golden);
    ck_assert_mem_eq(indices, list.indices, 3 * sizeof *indices);
    ck_assert_mem_eq(values, list.values, 3 * sizeof *values);

    list.nonfinite = true;
    ck_assert_uint_eq(gsq_entries_encode(&list, bytes), 1);
    list = (gsq_entries){0};
    ck_assert(bytes[0] == 1 && gsq_entries_decode(bytes, 1, 0, 1, &list) == 1 && list.nonfinite);
}
END_TEST

START_TEST(damaged_lists_are_refused)
{
    for (size_t size = 0; size < sizeof golden; size++)
        ck_assert_uint_eq(decode(golden, size, 3, golden_range), 0);
    ck_assert_uint_eq(decode(golden, sizeof golden, 2, golden_range), 0);
    ck_assert_uint_eq(decode(golden, sizeof golden, 3, golden_range - 1), 0);
    ck_assert_uint_eq(decode((uint8_t[]){2, 0, 0, 0x80, 0x7f}, 5, 1, 9), 0); /* Inf */
    ck_assert_uint_eq(decode((uint8_t[]){3, 0, 0, 0x80, 0x3f}, 5, 1, 9), 0); /* flag and entry */
    for (uint64_t trial = 0; trial < 2000; trial++) {
        uint8_t bytes[sizeof golden];
        memcpy(bytes, golden, sizeof bytes);
        bytes[trial % sizeof bytes] = (uint8_t)gsq_mix(0, trial);
        ck_assert_uint_le(decode(bytes, sizeof bytes, 4, golden_range), sizeof bytes);
    }
}
END_TEST

START_TEST(lists_round_trip_within_their_bound)
{
    enum { COUNT = 200 };
    size_t chosen[COUNT], range = 0;
    float sent[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        chosen[i] = range + gsq_mix(_i, i) % ((size_t)1 << _i);
        range = chosen[i] + 1;
        sent[i] = (float)i + 1;
    }
    size_t bound = gsq_entries_bound(COUNT, range);
    uint8_t *bytes = malloc(bound);
    size_t size = gsq_entries_encode(&(gsq_entries){COUNT, chosen, sent, false}, bytes);
    size_t used = decode(bytes, size, COUNT, range);
    free(bytes);
    ck_assert(size <= bound && used == size);
    ck_assert_mem_eq(indices, chosen, sizeof chosen);
    ck_assert_mem_eq(values, sent, sizeof sent);
}
END_TEST

START_TEST(sorting_is_stable)
{
    enum { COUNT = 3000, SHIFT = 3 };
    const size_t range = ((size_t)5 << _i) + 1;
    gsq_entries list = {.indices = indices, .values = values};
    gsq_entries spare = {.indices = indices + COUNT, .values = values + COUNT};
    for (size_t i = 0; i < COUNT; i++)
        gsq_entries_push(&list, gsq_mix(1, i % 1000) % range, (float)i);
    gsq_entries_sort(&list, &spare, SHIFT, range);
    bool sorted = list.count == COUNT;
    for (size_t i = 1; i < COUNT; i++) {
        size_t before = list.indices[i - 1] >> SHIFT, after = list.indices[i] >> SHIFT;
        sorted &= before < after || (before == after && list.values[i - 1] < list.values[i]);
        sorted &= list.indices[i] == gsq_mix(1, (size_t)list.values[i] % 1000) % range;
    }
    ck_assert(sorted);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tcase = tcase_create("sparse");
    tcase_set_timeout(tcase, 120);
    tcase_add_loop_test(tcase, chooses_the_largest_whatever_the_guess, 0, PATTERNS);
    tcase_add_test(tcase, the_preview_rounds_momentum_as_the_pass_does);
    tcase_add_loop_test(tcase, cutoff_is_exact_in_a_crowded_bucket, 0, 5);
    tcase_add_loop_test(tcase, finds_inf_and_nan, 0, 4);
    tcase_add_test(tcase, indices_pass_32_bits);
    tcase_add_test(tcase, k_is_rounded_up_and_falls_during_warmup);
    tcase_add_test(tcase, passes_over_bad_indices);
    tcase_add_test(tcase, rounding_stays_finite);
    tcase_add_test(tcase, encoding_is_as_documented);
    tcase_add_test(tcase, damaged_lists_are_refused);
    tcase_add_loop_test(tcase, lists_round_trip_within_their_bound, 0, 41);
    tcase_add_loop_test(tcase, sorting_is_stable, 0, 41);
    Suite *suite = suite_create("sparse codecs");
    suite_add_tcase(suite, tcase);
    return suite;
}
