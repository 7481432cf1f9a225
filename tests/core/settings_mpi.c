/* A setting takes effect or brings a warning, and users' text stays text. */
#include "codecs/registry_sample.h"
#include "support/job.h"

#include <fenv.h>

const char test_rank_counts[] = "2";

enum { N = 8192 };

static size_t matches;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
int __real_fnmatch(const char *glob, const char *name, int flags);
int __wrap_fnmatch(const char *glob, const char *name, int flags);

int __wrap_fnmatch(const char *glob, const char *name, int flags)
{
    matches++;
    return __real_fnmatch(glob, name, flags);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static const char *reduce(gsq_context *ctx, const char *name)
{
    float *values = job_inputs(0, N);
    job_sum(ctx, name, values, N);
    free(values);
    return job_tensor_stats(ctx, name).codec;
}

/* Since job_capture_stderr, rank 0 has printed one line with these words, or for NULL nothing. */
static void assert_said(const char *words)
{
    char *said = job_captured_stderr();
    if (world_rank == 0 && words)
        ck_assert_msg(strstr(said, words) && strchr(said, '\n') == strrchr(said, '\n'), "%s", said);
    else
        ck_assert_str_eq(said, "");
    free(said);
}

static char *choices_of(gsq_context *ctx)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    assert_ok(gsq_print_choices(ctx, out));
    fclose(out);
    return text;
}

START_TEST(globs_that_never_matched_bring_one_warning)
{
    job_capture_stderr();
    gsq_context *ctx = job_open(FLAT, "emebd.*: none; *.bias: none; haed: int4; gone: int4");
    reduce(ctx, "fc.bias");
    reduce(ctx, "gone");
    assert_ok(gsq_forget(ctx, "gone"));
    assert_ok(
        gsq_set_options(ctx, "emebd.*: none; haed: int4; gone: int4; late*: int4; fc*: int4"));
    reduce(ctx, "later");
    job_close(ctx);
    assert_said("the globs 'emebd.*', 'haed', so");

    job_capture_stderr();
    job_close(job_open(FLAT, "nothing was reduced: none"));
    assert_said(NULL);
}
END_TEST

START_TEST(the_warning_comes_early_for_a_glob_that_is_dropped_or_checked)
{
    gsq_context *ctx = job_open(FLAT, "typo: none; w: none; v: none");
    reduce(ctx, "w");
    job_capture_stderr();
    if (_i)
        assert_ok(gsq_check_globs(ctx, (const char *[]){"u", "v"}, 2));
    else
        assert_ok(gsq_set_options(ctx, "v: none"));
    assert_said("the glob 'typo', so");
    job_capture_stderr();
    job_close(ctx);
    assert_said(NULL);
}
END_TEST

START_TEST(a_rule_reaches_a_tensor_through_its_aliases)
{
    job_capture_stderr();
    gsq_context *ctx = job_open(FLAT, "onebit; head: none; out.*: momentum=0.5; embed: seed=1");
    ck_assert_str_eq(reduce(ctx, "embed"), "onebit");
    assert_ok(gsq_add_alias(ctx, "embed", "head"));
    assert_ok(gsq_add_alias(ctx, "other", "x"));
    assert_ok(gsq_add_alias(ctx, "embed", "out.weight"));
    assert_fails(gsq_add_alias(ctx, "other", world_rank ? "head" : "y"), GSQ_ERR_MISMATCH, "head");
    assert_fails(gsq_add_alias(ctx, "other", world_rank ? "head" : NULL), GSQ_ERR_ARGUMENT, "NULL");
    ck_assert_str_eq(reduce(ctx, "embed"), "none");
    ck_assert_str_eq(reduce(ctx, "other"), "onebit");
    double momentum;
    assert_ok(gsq_get_momentum(ctx, "embed", &momentum));
    ck_assert_double_eq(momentum, 0.5);
    assert_ok(gsq_forget(ctx, NULL));
    assert_ok(gsq_set_options(ctx, "embed: none; h*: int4"));
    ck_assert_str_eq(reduce(ctx, "embed"), "int4");
    job_close(ctx);
    assert_said(NULL);
}
END_TEST

START_TEST(keys_that_nothing_reads_bring_one_warning)
{
    static const char *const cases[][2] = {
        {"onebit, ratio=1%, block=64", "the option 'ratio';"},
        {"nesterov=on, error=0.1, small=0.1", "the options 'nesterov', 'error', 'small';"},
        {"period=3, assume=gradients", "the options 'assume', 'period';"},
        {"dgc, nesterov=on, ratio=1%, rank=2; w: powersgd", NULL},
        {"auto, error=0.1, ratio=1%, small=0.1, bias_correction=off; w: adaptive", NULL},
    };
    for (size_t i = 0; i < GSQ_COUNT_OF(cases); i++) {
        job_capture_stderr();
        gsq_context *ctx = job_open(FLAT, "%s", cases[i][0]);
        reduce(ctx, "w");
        assert_ok(gsq_set_options(ctx, cases[i][0]));
        reduce(ctx, "w");
        job_close(ctx);
        assert_said(cases[i][1]);
    }
}
END_TEST

START_TEST(report_only_changes_no_result)
{
    job_capture_stderr();
    gsq_context *ctx = job_open(FLAT, "dgc, clip=1, report=only");
    for (int step = 0; step < 2; step++) {
        float *values = job_inputs(step, N);
        job_sum(ctx, "w", values, N);
        for (size_t i = 0; i < N; i++)
            ck_assert(values[i] == (float)job_exact_sum(step, i));
        free(values);
    }
    gsq_tensor_stats stats = job_tensor_stats(ctx, "w");
    ck_assert(stats.count == N && stats.state_bytes == 0 && !strcmp(stats.codec, "none"));
    assert_said("no momentum is applied");
    job_capture_stderr();
    job_close(ctx);
    assert_said("2 exact calls took");
}
END_TEST

START_TEST(printed_choices_hold_with_a_plugin_and_any_name)
{
    static const gsq_codec mine = {SAMPLE_CODEC("mine")};
    static const char name[] = "a #\033[31m\n\xc2\x9b";
    assert_ok(gsq_register_codec(&mine));
    gsq_context *ctx = job_open(FLAT, "adaptive; h\\ \\#: mine"), *again;
    ck_assert_str_eq(reduce(ctx, name), "fp16");
    ck_assert_str_eq(reduce(ctx, "h #"), "mine");
    char *text = choices_of(ctx);
    ck_assert_msg(!strcmp(strpbrk(text, "\033\n\x9b"), "\n"), "%s", text);
    assert_ok(gsq_create(MPI_COMM_WORLD, text, &again));
    static float zeros[N];
    job_sum(again, name, zeros, N); /* for which adaptive takes topk */
    ck_assert_str_eq(job_tensor_stats(again, name).codec, "fp16");
    ck_assert_str_eq(reduce(again, "h #"), "mine");
    free(text);
    job_close(ctx);
    job_close(again);
}
END_TEST

START_TEST(errors_and_warnings_escape_control_characters)
{
    static const char name[] = "\xc3\xa9\033[2J\n\x7f\xc2\x9b";
    static const char shown[] = "'\xc3\xa9\\u001b[2J\\u000a\\u007f\\u009b'";
    gsq_context *ctx = job_open(FLAT, "a\033b: none");
    float values[2] = {0};
    assert_fails(
        gsq_allreduce(ctx, name, MPI_IN_PLACE, values, (size_t)world_rank + 1, GSQ_F32, GSQ_SUM),
        GSQ_ERR_MISMATCH, shown);
    char many[2000] = "";
    memset(many, '\a', sizeof many - 1);
    assert_fails(gsq_refuse(ctx, many, NULL), GSQ_ERR_ARGUMENT, "\\u0007\\u0007");
    ck_assert(!strchr(gsq_last_error(), '\a'));
    reduce(ctx, name);
    job_capture_stderr();
    job_close(ctx);
    assert_said("'a\\u001bb'");
}
END_TEST

/* Rank 0 keeps the default, and the ranks compare their options and the scale as text. */
START_TEST(the_callers_rounding_mode_is_neither_refused_nor_changed)
{
    static const int modes[] = {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
    static const gsq_codec_option part = {SAMPLE_OPTION("part", REAL, 0.1), .max = 1};
    static const gsq_codec codec = {SAMPLE_CODEC("tenth"), .options = &part, .option_count = 1};
    int mode = world_rank ? modes[_i] : FE_TONEAREST;
    static float values[N];
    fesetround(mode);
    assert_ok(gsq_register_codec(&codec));
    gsq_context *ctx = job_open(FLAT, "topk, ratio=0.1, momentum=0.7, stall=50.1; w: ratio=1e-9");
    assert_ok(gsq_set_loss_scale(ctx, 0.3));
    job_sum(ctx, "w", values, N);
    char *text = choices_of(ctx);
    job_close(ctx);
    ck_assert_int_eq(fegetround(), mode);
    fesetround(FE_TONEAREST);
    ck_assert_msg(strstr(text, "momentum=0.7, ratio=0.1,"), "%s", text);
    free(text);
}
END_TEST

/* Under powersgd a vector falls back to an exact sum in every step. */
START_TEST(globs_are_matched_in_the_first_step_only)
{
    gsq_context *ctx = job_open(FLAT, "powersgd; *v: rank=2; r*: rot2, feedback=on");
    float *values = job_inputs(0, 2 * N);
    gsq_tensor tensors[] = {job_tensor("v", values, N), job_tensor("r", values + N, N)};
    for (int step = 0; step < 3; step++) {
        matches = 0;
        assert_ok(gsq_allreduce_many(ctx, tensors, 2, GSQ_MEAN));
        ck_assert((matches > 0) == (step == 0));
    }
    free(values);
    job_close(ctx);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("settings");
    TCase *cases = tcase_create("settings");
    tcase_add_test(cases, globs_that_never_matched_bring_one_warning);
    tcase_add_loop_test(cases, the_warning_comes_early_for_a_glob_that_is_dropped_or_checked, 0, 2);
    tcase_add_test(cases, a_rule_reaches_a_tensor_through_its_aliases);
    tcase_add_test(cases, keys_that_nothing_reads_bring_one_warning);
    tcase_add_test(cases, report_only_changes_no_result);
    tcase_add_test(cases, printed_choices_hold_with_a_plugin_and_any_name);
    tcase_add_test(cases, errors_and_warnings_escape_control_characters);
    tcase_add_loop_test(cases, the_callers_rounding_mode_is_neither_refused_nor_changed, 0, 3);
    tcase_add_test(cases, globs_are_matched_in_the_first_step_only);
    suite_add_tcase(suite, cases);
    return suite;
}
