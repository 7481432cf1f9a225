/* What rules mean: precedence, ranges, the canonical text and the environment. */
#include "options/options.h"
#include "codecs/registry.h"
#include "codecs/registry_sample.h"
#include "options/keys.h"
#include "support/random.h"
#include "support/suite.h"
#include "sys/cpu.h"

#include <stdio.h>
#include <stdlib.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

static const gsq_codec_option wide_options[] = {
    {SAMPLE_OPTION("width", INTEGER, 64), .min = 1, .max = 4096},
    {SAMPLE_OPTION("part", REAL, 0.01), .min = 1e-6, .max = 1}};
static const gsq_codec_option narrow_options[] = {
    {SAMPLE_OPTION("part", REAL, 0.001), .min = 1e-6, .max = 1},
    {SAMPLE_OPTION("width", INTEGER, 4), .min = 1, .max = 8},
    {SAMPLE_OPTION("seed", INTEGER, 0), .max = 100}};
static const gsq_codec_option greedy_options[] = {{SAMPLE_OPTION("threads", SWITCH, 0)}};
static const gsq_codec wide = {SAMPLE_CODEC("wide"), SAMPLE_OPTIONS(wide_options)};
static const gsq_codec narrow = {SAMPLE_CODEC("narrow"), SAMPLE_OPTIONS(narrow_options),
                                 .feedback = 1, .implies = "momentum=0.9, warmup=200"};
static const gsq_codec greedy = {SAMPLE_CODEC("greedy"), SAMPLE_OPTIONS(greedy_options)};

static void register_samples(void)
{
    assert_ok(gsq_register_codec(&wide));
    assert_ok(gsq_register_codec(&narrow));
    assert_ok(gsq_register_codec(&greedy));
}

static gsq_options *parse(const char *argument, const char *file, const char *variable)
{
    gsq_options *options;
    assert_ok(gsq_options_parse(&(gsq_option_sources){argument, "f", file, variable}, &options));
    return options;
}

static gsq_tensor_settings tensor(const gsq_options *options, const char *name)
{
    gsq_tensor_settings settings;
    gsq_options_tensor(options, name, &settings);
    return settings;
}

static double value(const gsq_options *options, const char *name, const gsq_codec *codec, int i)
{
    double values[GSQ_CODEC_MAX_OPTIONS];
    gsq_options_codec(options, name, codec, values);
    return values[i];
}

START_TEST(defaults)
{
    gsq_options *options = parse(NULL, NULL, NULL);
    gsq_tensor_settings s = tensor(options, "w");
    ck_assert_str_eq(s.codec->name, "int8");
    ck_assert(s.min_size == 4096 && s.momentum == 0 && s.clip == 0 && s.interval == 8);
    ck_assert(s.feedback == GSQ_FEEDBACK_DEFAULT && s.small == 1e-6 && s.error == 0.05);
    const gsq_context_settings *c = gsq_options_context(options);
    ck_assert(c->simd == gsq_simd_best() && c->threads == 1 && c->fanout == 32 && c->stall == 60);
    ck_assert(c->max_names == 1000000 && c->report == GSQ_REPORT_ON && !c->trace && !c->timeout);
    ck_assert_str_eq(gsq_options_text(options), "codec=int8");
    gsq_options_free(options);
}

START_TEST(words_reach_their_fields)
{
    gsq_options *options =
        parse("adaptive, feedback=no, simd=scalar, topology=flat, report=only, "
              "progress=caller, assume=gradients, max_state=1GiB; a: auto, feedback=on",
              NULL, NULL);
    const gsq_context_settings *c = gsq_options_context(options);
    ck_assert(c->simd == GSQ_SIMD_SCALAR && c->topology == GSQ_TOPOLOGY_FLAT);
    ck_assert(c->report == GSQ_REPORT_ONLY && c->progress == GSQ_PROGRESS_CALLER);
    ck_assert(c->assume_gradients && c->max_state == 1 << 30);
    gsq_tensor_settings a = tensor(options, "a");
    gsq_tensor_settings b = tensor(options, "b");
    ck_assert(a.policy == GSQ_POLICY_AUTO && a.feedback == GSQ_FEEDBACK_ON && !a.codec);
    ck_assert(b.policy == GSQ_POLICY_ADAPTIVE && b.feedback == GSQ_FEEDBACK_OFF && !b.codec);
    gsq_options_free(options);
}

START_TEST(globs_beat_plain_rules_and_later_beats_earlier)
{
    gsq_options *options =
        parse("a*: seed=1; ab: seed=2, clip=2; ac: seed=3; wide, seed=4, warmup=4",
              "*c: seed=5; warmup=5; ab: clip=5", "seed=6");
    ck_assert_uint_eq(tensor(options, "ad").seed, 1);
    ck_assert_uint_eq(tensor(options, "ab").seed, 2);
    ck_assert_uint_eq(tensor(options, "ac").seed, 5);
    ck_assert_uint_eq(tensor(options, "Ab").seed, 6);
    ck_assert_uint_eq(tensor(options, NULL).seed, 6);
    ck_assert(tensor(options, "ab").clip == 5 && tensor(options, "ab").warmup == 5);
    gsq_options_free(options);
}

static const struct {
    const char *argument, *variable;
    double momentum; /* of "x.bias" */
} implied[] = {{"narrow; *.bias: wide", NULL, 0.9},
               {"momentum=0.5, narrow", NULL, 0.5},
               {"wide, momentum=0; *: narrow", NULL, 0},
               {"wide; x.*: narrow; *.bias: wide", NULL, 0.9},
               {"narrow; wide", NULL, 0},
               {"narrow", "wide", 0}};

START_TEST(implied_values_are_defaults)
{
    gsq_options *options = parse(implied[_i].argument, NULL, implied[_i].variable);
    ck_assert_double_eq(tensor(options, "x.bias").momentum, implied[_i].momentum);
    gsq_options_free(options);
}

START_TEST(each_codec_has_its_own_default_and_range)
{
    gsq_options *options =
        parse("wide, width=512; n.*: narrow, width=2, seed=7; w.*: width=1k", NULL, NULL);
    ck_assert(value(options, "x", &wide, 0) == 512 && value(options, "w.1", &wide, 0) == 1024);
    ck_assert(value(options, "x", &wide, 1) == 0.01 && value(options, "x", &narrow, 0) == 0.001);
    ck_assert(value(options, "n.1", &narrow, 1) == 2 && value(options, "x", &narrow, 1) == 4);
    ck_assert(value(options, "n.1", &narrow, 2) == 7 && tensor(options, "n.1").seed == 7);
    gsq_options_free(options);
}

static const char *const refused[][2] = {
    {"min_szie=1", "options: unknown option 'min_szie'; did you mean 'min_size'?"},
    {"wide\nwidht=1", "options, line 2: unknown option 'widht'; did you mean 'width'?"},
    {"*: narow", "unknown codec 'narow'; did you mean 'narrow'?"},
    {"codec=adaptiv", "mean 'adaptive'?"},
    {"nesterov", "write nesterov=VALUE"},
    {"codec=wide, *.bias: narrow", "a new rule starts after ';'"},
    {"momentum=1", "momentum must be a number from 0 to below 1, not '1'"},
    {"width=0, width=1", "for wide, width must be a whole number from 1 to 4096, not '0'"},
    {"narrow, width=0", "for narrow, width must be a whole number from 1 to 8"},
    {"width=9, narrow", "from 1 to 8"},
    {"wide, width=9; a*: narrow", "from 1 to 8"},
    {"wide; a*: narrow; *b: width=9", "from 1 to 8"},
    {"wide; ab: narrow; *b: width=9", "from 1 to 8"},
    {"narrow; a: width=9", "from 1 to 8"},
    {"narrow, seed=101", "from 0 to 100"},
    {"*: threads=2", "threads is context-wide"},
    {"*: plugin=x.so", "plugin is context-wide"},
    {"greedy", "codec 'greedy': its option 'threads' has a reserved name"},
    {"wide, env=maybe", "env must be off or on"},
};

START_TEST(bad_options_name_their_fault)
{
    gsq_options *options = NULL;
    gsq_option_sources sources = {.argument = refused[_i][0]};
    assert_fails(gsq_options_parse(&sources, &options), GSQ_ERR_OPTION, refused[_i][1]);
    ck_assert_ptr_null(options);
}

START_TEST(a_missing_instruction_set_is_refused)
{
    gsq_options *options;
    gsq_option_sources sources = {
        .variable = gsq_simd_available(GSQ_SIMD_NEON) ? "wide, simd=avx2" : "wide, simd=neon"};
    assert_fails(gsq_options_parse(&sources, &options), GSQ_ERR_OPTION, "cannot run here");
}

static const struct {
    const char *first, *second;
    bool same;
} texts[] = {
    {"W-ide; Part = 2%, clip=1e0;", "clip=1, codec=wide, part=.02", true},
    {"wide, part=1%, min_size=4k, feedback=off, fanout=32; *: wide", "narrow; wide", true},
    {"narrow, momentum=0.9, width=4", "narrow, simd=scalar, host=3, threads=2", true},
    {"wide; a\\.b: narrow, part=0.1%", "wide; 'a.b': narrow, part=1e-3, warmup=200", true},
    {"wide, part=1%; a: narrow", "wide; a: narrow", false},
    {"wide, momentum=0; a: narrow", "wide; a: narrow", false},
    {"wide, seed=1; a: seed=0", "wide, seed=1", false},
    {"wide; a\\*: narrow", "wide; a*: narrow", false},
    {"wide, timeout=1", "wide", false},
};

START_TEST(the_text_is_equal_only_for_equal_settings)
{
    gsq_options *first = parse(texts[_i].first, NULL, NULL);
    gsq_options *second = parse(NULL, NULL, texts[_i].second);
    const char *a = gsq_options_text(first);
    const char *b = gsq_options_text(second);
    ck_assert_msg(!strcmp(a, b) == texts[_i].same, "'%s' and '%s'", a, b);
    gsq_options_free(first);
    gsq_options_free(second);
}

static void random_options(uint64_t seed, char *text)
{
    static const char *const globs[] = {"", "", "a*:", "*b:", "ab:", "a\\ b:", "[a\\-c]:", "*:"};
    static const char *const pairs[] = {"wide",         "narrow",      "adaptive",     "part=1%",
                                        "part=.001",    "width=4",     "width=64",     "momentum=0",
                                        "momentum=0.9", "feedback=on", "feedback=off", "seed=0",
                                        "seed=3"};
    text += sprintf(text, "wide, trace='a; b'");
    for (uint64_t i = 0; i < 15; i += 3)
        text += sprintf(text, ";%s%s,%s", globs[gsq_mix(seed, i) % COUNT(globs)],
                        pairs[gsq_mix(seed, i + 1) % COUNT(pairs)],
                        pairs[gsq_mix(seed, i + 2) % COUNT(pairs)]);
}

static bool has_feedback(gsq_tensor_settings s)
{
    return s.feedback == GSQ_FEEDBACK_ON ||
           (s.feedback == GSQ_FEEDBACK_DEFAULT && s.codec && s.codec->feedback);
}

static void assert_alike(const gsq_options *first, const gsq_options *second, const char *name)
{
    gsq_tensor_settings a = tensor(first, name);
    gsq_tensor_settings b = tensor(second, name);
    ck_assert(a.policy == b.policy && a.codec == b.codec && has_feedback(a) == has_feedback(b));
    ck_assert(a.momentum == b.momentum && a.warmup == b.warmup && a.seed == b.seed);
    for (int i = 0; a.codec && i < (int)a.codec->option_count; i++) {
        double x = value(first, name, a.codec, i);
        ck_assert(x == value(second, name, a.codec, i));
        ck_assert(x >= a.codec->options[i].min && x <= a.codec->options[i].max);
    }
}

START_TEST(the_text_parses_back_to_the_same_settings)
{
    static const char *const names[] = {"a", "b", "ab", "a b", "-", "x"};
    int accepted = 0;
    for (uint64_t seed = 0; seed < 1500; seed++) {
        char text[512];
        random_options(seed, text);
        gsq_options *first;
        if (gsq_options_parse(&(gsq_option_sources){.argument = text}, &first) != GSQ_OK)
            continue;
        accepted++;
        gsq_options *second = parse(gsq_options_text(first), NULL, NULL);
        ck_assert_str_eq(gsq_options_text(first), gsq_options_text(second));
        ck_assert_str_eq(gsq_options_context(second)->trace, "a; b");
        for (int i = 0; i < COUNT(names); i++)
            assert_alike(first, second, names[i]);
        gsq_options_free(first);
        gsq_options_free(second);
    }
    ck_assert_int_gt(accepted, 750);
}

START_TEST(each_of_100000_names_may_have_a_rule)
{
    enum { NAMES = 100000 };
    char *text = malloc((size_t)NAMES * 32);
    char *end = stpcpy(text, "wide");
    for (int i = 0; i < NAMES; i++)
        end += sprintf(end, "\nlayer.%d: width=%d", i, i % 4096 + 1);
    gsq_options *options = parse(NULL, text, NULL);
    int right = 0;
    for (int i = 0; i < NAMES; i++) {
        sprintf(text, "layer.%d", i);
        right += value(options, text, &wide, 0) == i % 4096 + 1;
    }
    ck_assert_int_eq(right, NAMES);
    gsq_options_free(options);
    free(text);
}

START_TEST(the_environment_applies_unless_it_is_off)
{
    gsq_options *options;
    setenv("GSQ_CONFIG", "no/such.conf", 1);
    setenv("GSQ_OPTIONS", "seed=2", 1);
    assert_fails(gsq_options_load("wide", &options), GSQ_ERR_IO, "no/such.conf");
    assert_ok(gsq_options_load("wide, seed=1, ENV=no", &options));
    ck_assert_uint_eq(tensor(options, "w").seed, 1);
    gsq_options_free(options);
    setenv("GSQ_CONFIG", "", 1);
    assert_ok(gsq_options_load("wide, seed=1", &options));
    ck_assert_uint_eq(tensor(options, "w").seed, 2);
    gsq_options_free(options);
    setenv("GSQ_OPTIONS", "env=off", 1);
    assert_fails(gsq_options_load("wide", &options), GSQ_ERR_OPTION, "GSQ_OPTIONS: only the");
}

START_TEST(new_options_inherit_the_context)
{
    gsq_options *current = parse("wide, trace=t.json, fanout=4, threads=2", NULL, NULL);
    gsq_options *next = parse("narrow, fanout=4", NULL, NULL);
    gsq_options *clash = parse("narrow, fanout=32", NULL, NULL);
    assert_ok(gsq_options_inherit(next, current));
    assert_fails(gsq_options_inherit(clash, current), GSQ_ERR_OPTION, "from 4 to 32");
    gsq_options_free(current);
    ck_assert_uint_eq(gsq_options_context(next)->threads, 2);
    ck_assert_str_eq(gsq_options_context(next)->trace, "t.json");
    ck_assert_str_eq(gsq_options_text(next),
                     "codec=narrow, fanout=4, trace=t.json # narrow version 1");
    gsq_options_free(next);
    gsq_options_free(clash);
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("options");
    TCase *tests = tcase_create("options");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, register_samples, NULL);
    tcase_add_test(tests, defaults);
    tcase_add_test(tests, words_reach_their_fields);
    tcase_add_test(tests, globs_beat_plain_rules_and_later_beats_earlier);
    tcase_add_loop_test(tests, implied_values_are_defaults, 0, COUNT(implied));
    tcase_add_test(tests, each_codec_has_its_own_default_and_range);
    tcase_add_loop_test(tests, bad_options_name_their_fault, 0, COUNT(refused));
    tcase_add_test(tests, a_missing_instruction_set_is_refused);
    tcase_add_loop_test(tests, the_text_is_equal_only_for_equal_settings, 0, COUNT(texts));
    tcase_add_test(tests, the_text_parses_back_to_the_same_settings);
    tcase_add_test(tests, each_of_100000_names_may_have_a_rule);
    tcase_add_test(tests, the_environment_applies_unless_it_is_off);
    tcase_add_test(tests, new_options_inherit_the_context);
    suite_add_tcase(suite, tests);
    return suite;
}
