/* Typed values and tables of keys. */
#include "base/values.h"
#include "support/random.h"
#include "support/suite.h"

#include <locale.h>
#include <math.h>
#include <stdlib.h>

typedef struct {
    bool flag;
    int mode;
    size_t count, bytes;
    double share, wait;
    const char *path;
} settings;

#define KEY(field, kind) .name = #field, GSQ_FIELD(settings, field), .type = GSQ_VALUE_##kind

static const gsq_key keys[] = {
    {KEY(flag, SWITCH), .initial = "on"},
    {KEY(mode, CHOICE), .initial = "round_up", .words = "auto|off|round_up"},
    {KEY(count, INTEGER), .initial = "7", .min = 2, .max = 1 << 20, .words = "auto"},
    {KEY(bytes, BYTES), .max = GSQ_VALUE_MAX_INTEGER},
    {KEY(share, REAL), .initial = "5%", .max = 1, .below_max = true},
    {KEY(wait, SECONDS), .max = 1e9, .words = "off"},
    {KEY(path, TEXT)},
    {0}};

static const struct {
    const char *key, *text;
    double value; /* NaN if it is refused */
} cases[] = {
    {"flag", "Yes", 1},
    {"flag", "TRUE", 1},
    {"flag", "0", 0},
    {"flag", "no", 0},
    {"flag", "2", NAN},
    {"flag", "-1", NAN},
    {"mode", "Round-Up", 2},
    {"mode", "false", 1},
    {"mode", "on", NAN},
    {"count", "64k", 65536},
    {"count", "1e3", 1000},
    {"count", "+010", 10},
    {"count", "auto", 0},
    {"count", "1", NAN},
    {"count", "2.5", NAN},
    {"count", "-4", NAN},
    {"count", "2M", NAN},
    {"count", "4x", NAN},
    {"count", "k", NAN},
    {"bytes", "1MiB", 1048576},
    {"bytes", "1.5 GB", 1.5e9},
    {"bytes", "0.1k", 102},
    {"bytes", "9007199254740993", NAN},
    {"share", "0.7%", 0.007},
    {"share", "1e-1 %", 0.001},
    {"share", ".5", 0.5},
    {"share", "1E-3", 0.001},
    {"share", "100%", NAN},
    {"share", "0,5", NAN},
    {"share", "nan", NAN},
    {"share", "0.1.2", NAN},
    {"share", "%", NAN},
    {"share", "0.1e", NAN},
    {"wait", "1.5min", 90},
    {"wait", "20ms", 0.02},
    {"wait", "off", 0},
    {"wait", "1e999", NAN},
    {"wait", "inf", NAN},
};

START_TEST(values_parse_exactly_or_are_refused)
{
    double value = NAN;
    gsq_status status = gsq_value_parse(gsq_keys_find(keys, cases[_i].key), cases[_i].text, &value);
    ck_assert_int_eq(status, isnan(cases[_i].value) ? GSQ_ERR_OPTION : GSQ_OK);
    ck_assert_mem_eq(&value, &cases[_i].value, sizeof value);
}

START_TEST(a_table_fills_a_struct)
{
    settings s = {0};
    gsq_keys_reset(keys, &s);
    ck_assert(s.flag && s.mode == 2 && s.count == 7 && s.share == 0.05 && !s.path);
    assert_ok(gsq_keys_assign(keys, "PATH", "/a", &s));
    assert_ok(gsq_keys_assign(keys, "flag", "off", &s));
    ck_assert(!s.flag && s.mode == 2 && !strcmp(s.path, "/a"));
    assert_fails(gsq_keys_assign(keys, "conut", "3", &s), GSQ_ERR_OPTION, "mean 'count'?");
    assert_fails(gsq_keys_assign(keys, "share_of_all", "0", &s), GSQ_ERR_OPTION, "mean 'share'?");
    assert_fails(gsq_keys_assign(keys, "count", "1", &s), GSQ_ERR_OPTION,
                 "count must be a whole number from 2 to 1048576, or auto, not '1'");
    assert_fails(gsq_keys_assign(keys, "mode", "x", &s), GSQ_ERR_OPTION, "auto, off or round_up");
    assert_fails(gsq_keys_assign(keys, "share", "1", &s), GSQ_ERR_OPTION, "from 0 to below 1");
    ck_assert_uint_eq(s.count, 7);
}

/* locale.sh runs this with a decimal comma as well. */
START_TEST(numbers_print_and_parse_back_in_any_locale)
{
    setlocale(LC_ALL, "");
    const char *point = getenv("GSQ_TEST_DECIMAL_POINT");
    ck_assert(!point || !strcmp(localeconv()->decimal_point, point));
    const gsq_key *share = gsq_keys_find(keys, "share");
    char text[GSQ_VALUE_TEXT_SIZE];
    ck_assert_str_eq(gsq_value_format(share, 0.1, text), "0.1");
    for (uint64_t i = 0; i < 2000; i++) {
        double value = ldexp(random_uniform(1, i), -(int)(i % 200));
        double parsed;
        assert_ok(gsq_value_parse(share, gsq_value_format(share, value, text), &parsed));
        ck_assert(parsed == value);
    }
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("values");
    TCase *tests = tcase_create("values");
    tcase_add_loop_test(tests, values_parse_exactly_or_are_refused, 0,
                        sizeof cases / sizeof *cases);
    tcase_add_test(tests, a_table_fills_a_struct);
    tcase_add_test(tests, numbers_print_and_parse_back_in_any_locale);
    suite_add_tcase(suite, tests);
    return suite;
}
