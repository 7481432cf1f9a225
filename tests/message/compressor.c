/* The stand-alone compressor. This program never starts MPI. */
#include "kernels/array.h"
#include "message/support.h"

#include <math.h>
#include <stdio.h>

enum { ROWS = 201, COLUMNS = 173, COUNT = ROWS * COLUMNS };

static float input[COUNT], output[COUNT];
static const gsq_tensor matrix = {.name = "w", .data = input, .ndim = 2, .shape = {ROWS, COLUMNS}};

static const struct {
    const char *name;
    double bits; /* an element, at most */
} codecs[] = {{"none", 32.1},    {"fp16", 16.2},  {"bf16", 16.1}, {"int8", 8.25},
              {"int4", 4.35},    {"onebit", 1.2}, {"topk", 0.35}, {"dgc", 0.06},
              {"powersgd", 1.5}, {"rot1", 1.25},  {"rot2", 2.25}, {"rot4", 4.25}};

static gsq_compressor *compressor_of(int codec, const char *more)
{
    char options[100];
    snprintf(options, sizeof options, "%s, momentum=0, warmup=0, %s", codecs[codec].name, more);
    return compressor_with(options);
}

static void fill(float value)
{
    for (size_t i = 0; i < COUNT; i++)
        input[i] = value;
}

static double relative_error(void)
{
    double error = 0, exact = 0;
    for (size_t i = 0; i < COUNT; i++) {
        error += pow(output[i] - input[i], 2);
        exact += pow(input[i], 2);
    }
    return sqrt(error / exact);
}

/* The last step is exact and drains the residual, after the loss scale has doubled it. */
START_TEST(nothing_is_lost_with_feedback)
{
    static double owed[COUNT];
    memset(owed, 0, sizeof owed);
    gsq_compressor *c = compressor_of(_i, "feedback=on");
    for (uint64_t step = 0; step < 4; step++) {
        random_fill(input, COUNT, step);
        size_t size = round_trip(c, &matrix, codecs[_i].name, output);
        ck_assert_double_le(8.0 * (double)size / COUNT, codecs[_i].bits);
        for (size_t i = 0; i < COUNT; i++)
            owed[i] += (double)input[i] - output[i];
    }
    assert_ok(gsq_compressor_set_loss_scale(c, 2));
    assert_ok(gsq_compressor_set_options(c, "none"));
    fill(0);
    round_trip(c, &matrix, "none", output);
    for (size_t i = 0; i < COUNT; i++)
        if (!(fabs(output[i] / 2 - owed[i]) < 1e-5))
            ck_abort_msg("element %zu is %g, not twice %g", i, output[i], owed[i]);
    assert_ok(gsq_compressor_destroy(&c));
    ck_assert_ptr_null(c);
}
END_TEST

/* On values that every type holds, the type changes only the rounding of the output. */
START_TEST(all_types_give_the_same_values)
{
    static double typed[COUNT], wanted[COUNT];
    const gsq_array_kernels *kernels = gsq_array_kernels_for(GSQ_SIMD_SCALAR);
    for (size_t i = 0; i < COUNT; i++)
        input[i] = roundf(random_normal(1, i) * 32) / 64 + 0.0F;
    gsq_compressor *c = compressor_of(_i, "");
    round_trip(c, &matrix, NULL, output);
    for (gsq_dtype dtype = GSQ_F32; dtype <= GSQ_BF16; dtype++) {
        gsq_tensor tensor = matrix;
        tensor.data = typed;
        tensor.dtype = dtype;
        memset(typed, 0, sizeof typed);
        memset(wanted, 0, sizeof wanted);
        kernels->narrow(COUNT, input, 1, dtype, typed);
        kernels->narrow(COUNT, output, 1, dtype, wanted);
        assert_ok(gsq_compressor_forget(c, "w"));
        packet p = packet_of(c, &tensor);
        ck_assert(p.info.dtype == dtype && p.info.step == 0 && p.info.shape[1] == COLUMNS);
        assert_ok(gsq_decompress(p.bytes, p.size, typed, COUNT, dtype));
        ck_assert_mem_eq(typed, wanted, sizeof typed);
        packet_free(&p);
    }
    gsq_compressor_destroy(&c);
}
END_TEST

static void compress_with_inf(gsq_compressor *c, const gsq_tensor *tensor)
{
    input[COUNT / 2] = INFINITY;
    round_trip(c, tensor, NULL, output);
    ck_assert(isnan(output[0]) && isnan(output[COUNT - 1]));
}

/* An exact message of zeros hands over all that is held. */
static void assert_same_state(gsq_compressor *c, gsq_compressor *twin)
{
    static float wanted[COUNT];
    fill(0);
    assert_ok(gsq_compressor_set_options(c, "none, momentum=0.5"));
    assert_ok(gsq_compressor_set_options(twin, "none, momentum=0.5"));
    round_trip(c, &matrix, "none", output);
    round_trip(twin, &matrix, "none", wanted);
    ck_assert(wanted[0] != 0 && memcmp((char *)output, (char *)wanted, sizeof wanted) == 0);
    gsq_compressor_destroy(&c);
    gsq_compressor_destroy(&twin);
}

START_TEST(inf_shows_and_leaves_the_state)
{
    gsq_compressor *c = compressor_of(_i, "feedback=on, momentum=0.5");
    gsq_compressor *twin = compressor_of(_i, "feedback=on, momentum=0.5");
    random_fill(input, COUNT, 1);
    round_trip(c, &matrix, NULL, output);
    round_trip(twin, &matrix, NULL, output);
    compress_with_inf(c, &matrix);
    assert_same_state(c, twin);
}
END_TEST

START_TEST(with_a_loss_scale_a_skipped_step_is_undone_but_counted)
{
    gsq_compressor *c = compressor_with("dgc"), *twin = compressor_with("dgc");
    gsq_tensor other = matrix;
    other.name = "other";
    assert_ok(gsq_compressor_set_loss_scale(c, 1));
    random_fill(input, COUNT, 1);
    round_trip(c, &matrix, NULL, output);
    round_trip(twin, &matrix, NULL, output);
    round_trip(c, &matrix, NULL, output);
    assert_ok(gsq_compressor_end_step(c, 1));
    packet p = packet_of(c, &matrix);
    ck_assert_uint_eq(p.info.step, 2);
    packet_free(&p);
    compress_with_inf(c, &other);
    assert_same_state(c, twin);
}
END_TEST

START_TEST(any_size_works_and_is_never_larger_than_exact)
{
    static const size_t counts[] = {0, 1, 2, 63, 16384, 16385};
    gsq_compressor *c = compressor_of(_i, "min_size=0"), *exact = compressor_with("none");
    random_fill(input, COUNT, 2);
    for (size_t i = 0; i < GSQ_COUNT_OF(counts); i++) {
        gsq_tensor tensor = {.name = "v", .data = input, .ndim = 1, .shape = {counts[i]}};
        size_t most = round_trip(exact, &tensor, NULL, output);
        output[counts[i]] = 99;
        ck_assert_uint_le(round_trip(c, &tensor, NULL, output), most);
        ck_assert(output[counts[i]] == 99);
    }
    gsq_compressor_destroy(&c);
    gsq_compressor_destroy(&exact);
}
END_TEST

START_TEST(unnamed_doubles_are_copied_exactly)
{
    double value = 1 + 0x1p-50, copy = 0;
    gsq_compressor *c = compressor_with("dgc, min_size=0");
    packet p = packet_of(c, &(gsq_tensor){.data = &value, .dtype = GSQ_F64});
    assert_ok(gsq_decompress(p.bytes, p.size, &copy, 1, GSQ_F64));
    ck_assert(copy == value && !p.info.name);
    assert_ok(gsq_decompress(p.bytes, p.size, output, 1, GSQ_F32));
    ck_assert(output[0] == 1);
    packet_free(&p);
    gsq_compressor_destroy(&c);
}
END_TEST

START_TEST(an_unnamed_tensor_keeps_its_other_values_beside_inf)
{
    float metrics[] = {0.25F, INFINITY, -3, NAN};
    gsq_compressor *c = compressor_with(NULL);
    round_trip(c, &(gsq_tensor){.data = metrics, .dtype = GSQ_F32, .ndim = 1, .shape = {4}}, "none",
               output);
    ck_assert_mem_eq(output, metrics, sizeof metrics);
    gsq_compressor_destroy(&c);
}
END_TEST

START_TEST(clip_momentum_and_warm_up_apply)
{
    gsq_compressor *c = compressor_with("int8, warmup=2, momentum=0.5, clip=1");
    fill(3);
    static const double velocity[] = {1, 1.5, 1.75};
    for (int step = 0; step < 3; step++) {
        round_trip(c, &matrix, step < 2 ? "none" : "int8", output);
        ck_assert_double_eq_tol(output[COUNT - 1] * sqrt(COUNT), velocity[step], 1e-4);
    }
    assert_ok(gsq_compressor_set_options(c, "dgc, warmup=3"));
    assert_ok(gsq_compressor_forget(c, NULL));
    random_fill(input, COUNT, 3);
    size_t first = round_trip(c, &matrix, "dgc", output);
    ck_assert(first > COUNT && round_trip(c, &matrix, "dgc", output) < first / 4);
    gsq_compressor_destroy(&c);
}
END_TEST

START_TEST(adaptive_follows_its_own_statistics)
{
    static const char *const choices[] = {"fp16", "int8", "onebit", "topk"};
    static const float scales[] = {1, 0.05F, 1e-3F, 1e-8F};
    gsq_compressor *c = compressor_with("adaptive, interval=1");
    for (size_t step = 0; step < GSQ_COUNT_OF(scales); step++) {
        for (size_t i = 0; i < COUNT; i++)
            input[i] = random_normal(step, i) * scales[step];
        round_trip(c, &matrix, choices[step], output);
    }
    gsq_compressor_destroy(&c);
}
END_TEST

START_TEST(auto_compresses_as_far_as_its_budget_allows)
{
    static const double budgets[] = {1e-6, 2e-3, 0.02, 0.2, 0.5, 0.8, 1.6};
    size_t last = SIZE_MAX;
    random_fill(input, COUNT, 4);
    for (size_t i = 0; i < GSQ_COUNT_OF(budgets); i++) {
        char options[64];
        snprintf(options, sizeof options, "auto, optimizer=adam, error=%g", budgets[i]);
        gsq_compressor *c = compressor_with(options);
        size_t size = round_trip(c, &matrix, NULL, output);
        ck_assert_double_le(relative_error(), budgets[i]);
        ck_assert_uint_lt(size, last);
        last = size;
        gsq_compressor_destroy(&c);
    }
}
END_TEST

START_TEST(a_refused_call_changes_nothing)
{
    gsq_compressor *c = compressor_with("dgc, max_names=2, max_state=300k");
    gsq_compressor *twin = compressor_with("dgc");
    gsq_tensor other = matrix;
    other.name = "other";
    random_fill(input, COUNT, 5);
    round_trip(twin, &matrix, NULL, output);
    packet p = packet_of(c, &matrix);
    size_t size;
    assert_fails(gsq_compress(c, &matrix, p.bytes, 100, &size), GSQ_ERR_ARGUMENT, "capacity of");
    assert_fails(gsq_compress(c, &matrix, input, sizeof input, &size), GSQ_ERR_ARGUMENT, "overlap");
    assert_fails(gsq_compress(c, NULL, p.bytes, p.bound, &size), GSQ_ERR_ARGUMENT, "'tensor'");
    assert_fails(gsq_compress(c, &other, p.bytes, p.bound + 9, &size), GSQ_ERR_MEMORY, "max_state");
    assert_fails(gsq_compressor_set_options(c, "topq"), GSQ_ERR_OPTION, "topk");
    assert_fails(gsq_compressor_set_loss_scale(c, 0), GSQ_ERR_ARGUMENT, "loss scale");
    assert_fails(gsq_decompress(p.bytes, p.size, output, 5, GSQ_F32), GSQ_ERR_ARGUMENT, "has 5");

    packet mine = packet_of(c, &matrix), theirs = packet_of(twin, &matrix);
    ck_assert(mine.size == theirs.size && mine.info.step == 1);
    ck_assert_mem_eq(mine.bytes, theirs.bytes, mine.size);
    packet_free(&p);
    packet_free(&mine);
    packet_free(&theirs);
    gsq_compressor_destroy(&c);
    gsq_compressor_destroy(&twin);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("message");
    TCase *all = tcase_create("all");
    tcase_add_loop_test(all, nothing_is_lost_with_feedback, 0, GSQ_COUNT_OF(codecs));
    tcase_add_loop_test(all, all_types_give_the_same_values, 0, GSQ_COUNT_OF(codecs));
    tcase_add_loop_test(all, inf_shows_and_leaves_the_state, 0, GSQ_COUNT_OF(codecs));
    tcase_add_loop_test(all, any_size_works_and_is_never_larger_than_exact, 0,
                        GSQ_COUNT_OF(codecs));
    tcase_add_test(all, unnamed_doubles_are_copied_exactly);
    tcase_add_test(all, an_unnamed_tensor_keeps_its_other_values_beside_inf);
    tcase_add_test(all, clip_momentum_and_warm_up_apply);
    tcase_add_test(all, adaptive_follows_its_own_statistics);
    tcase_add_test(all, auto_compresses_as_far_as_its_budget_allows);
    tcase_add_test(all, a_refused_call_changes_nothing);
    tcase_add_test(all, with_a_loss_scale_a_skipped_step_is_undone_but_counted);
    suite_add_tcase(suite, all);
    return suite;
}
