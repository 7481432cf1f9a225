/* The grammar, and options files. */
#include "base/rules.h"
#include "base/names.h"
#include "base/rules_file.h"
#include "support/random.h"
#include "support/suite.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* "<glob>{key|value}{word};" for each rule. */
static void assert_parses(const char *text, const char *expected)
{
    gsq_rules rules;
    assert_ok(gsq_rules_parse(text, "test", &rules));
    char seen[512] = "";
    char *out = seen;
    for (size_t i = 0; i < rules.count; i++) {
        const gsq_rule *rule = &rules.items[i];
        if (rule->glob)
            out += sprintf(out, "<%s>", rule->glob);
        for (const gsq_pair *pair = rule->pairs; pair < rule->pairs + rule->count; pair++)
            out += sprintf(out, "{%s%s%s}", pair->key ? pair->key : "", pair->key ? "|" : "",
                           pair->value);
        out += sprintf(out, ";");
    }
    ck_assert_str_eq(seen, expected);
    gsq_rules_free(&rules);
}

static const char *const valid[][2] = {
    {NULL, ""},
    {" ;;, \n# only a comment", ""},
    {"codec=topk, ratio=1%; embed.*: codec=powersgd, rank=8; *.bias: none",
     "{codec|topk}{ratio|1%};<embed.*>{codec|powersgd}{rank|8};<*.bias>{none};"},
    {"\xEF\xBB\xBF a = 1 ,\r\n\tb=2\rc\xC2\xA0;", "{a|1};{b|2};{c};"},
    {"dense/kernel:0: int4", "<dense/kernel:0>{int4};"},
    {"a:b:topk, k=v:w", "<a:b>{topk}{k|v:w};"},
    {"trace=/a:b", "{trace|/a:b};"},
    {"l[[:digit:]]: x", "<l[[:digit:]]>{x};"},
    {"a=1 # b=2; c: d \\\ne", "{a|1};{e};"},
    {"a\\*\\;\\=b\\ : k=x\\,y\\#\\ ", "<a\\*\\;\\=b\\ >{k|x,y# };"},
    {"k=\"a, b; #c\\\"\" , j=' x '", "{k|a, b; #c\"}{j| x };"},
    {"\"embed.*\": 'topk'", "<embed.*>{topk};"},
    {"it's: k=o'clock", "<it's>{k|o'clock};"},
    {"a=1, \\\r\n  b=2 \\\n, c", "{a|1}{b|2}{c};"},
    {"trace=/my runs/a, k=x=y", "{trace|/my runs/a}{k|x=y};"},
    {"k=v\\", "{k|v\\};"},
};

START_TEST(valid_text_gives_its_rules)
{
    assert_parses(valid[_i][0], valid[_i][1]);
}

static const char *const invalid[][2] = {
    {"a=1\r\n\r\n# c\r\nb=", "test, line 4: 'b=' has no value"},
    {"=3", "test: the key before '=3' is missing"},
    {" : none", "glob before ':' is missing"},
    {"*.bias:\nnone", "line 1: nothing is set after '*.bias:'"},
    {"k=\"a\nb\"", "closing quote"},
    {"k='a' b", "comma is missing"},
    {"codec=topk ratio=1%", "comma is missing in 'topk ratio=1%'"},
};

START_TEST(invalid_text_names_its_fault)
{
    gsq_rules rules;
    assert_fails(gsq_rules_parse(invalid[_i][0], "test", &rules), GSQ_ERR_OPTION, invalid[_i][1]);
}

static void random_text(uint64_t seed, char text[16])
{
    static const char alphabet[] = "ab*?[]!-\\:=,;#\"' \t\r\n\xC2\xA0\xEF\xBB\xBF";
    size_t length = gsq_mix(seed, 99) % 16;
    for (size_t i = 0; i < length; i++)
        text[i] = alphabet[gsq_mix(seed, i) % (sizeof alphabet - 1)];
    text[length] = '\0';
}

START_TEST(an_escaped_name_matches_only_itself)
{
    for (uint64_t seed = 0; seed < 3000; seed++) {
        char name[16];
        char other[16];
        char text[64];
        random_text(seed, name);
        random_text(seed + 1, other);
        char *glob = gsq_glob_escape(name);
        snprintf(text, sizeof text, "x; %s: k=v", glob);
        gsq_rules rules;
        assert_ok(gsq_rules_parse(text, "test", &rules));
        ck_assert_uint_eq(rules.count, 2);
        ck_assert(gsq_glob_matches(rules.items[1].glob, name));
        ck_assert(gsq_glob_matches(rules.items[1].glob, other) == !strcmp(name, other));
        gsq_rules_free(&rules);
        free(glob);
    }
}

START_TEST(any_text_is_parsed_or_refused)
{
    for (uint64_t seed = 0; seed < 20000; seed++) {
        char text[16];
        random_text(seed, text);
        gsq_rules rules;
        gsq_status status = gsq_rules_parse(text, "test", &rules);
        ck_assert(status == GSQ_OK || (status == GSQ_ERR_OPTION && rules.count == 0));
        gsq_rules_free(&rules);
    }
}

static gsq_status read_bytes(const char *bytes, size_t size, char **text)
{
    char path[] = "rules-XXXXXX";
    int file = mkstemp(path);
    ck_assert_int_eq(write(file, bytes, size), (ssize_t)size);
    close(file);
    gsq_status status = gsq_rules_read_file(path, text);
    unlink(path);
    return status;
}

#define BYTES(literal) literal, sizeof(literal) - 1

static const struct {
    const char *bytes;
    size_t size;
} encodings[] = {{BYTES("\xC3\xA9:x")},
                 {BYTES("\xEF\xBB\xBF\xC3\xA9:x")},
                 {BYTES("\xFF\xFE\xE9\0:\0x\0")},
                 {BYTES("\xFE\xFF\0\xE9\0:\0x\0\r\0\n")}};

START_TEST(a_file_may_be_utf8_or_utf16)
{
    char *text;
    assert_ok(read_bytes(encodings[_i].bytes, encodings[_i].size, &text));
    assert_parses(text, "<\xC3\xA9>{x};");
    free(text);
}

START_TEST(a_bad_file_is_named)
{
    char *text;
    assert_fails(gsq_rules_read_file("no/such.conf", &text), GSQ_ERR_IO, "'no/such.conf': No such");
    assert_fails(gsq_rules_read_file(".", &text), GSQ_ERR_IO, "directory");
    assert_fails(read_bytes(BYTES("ab\0c"), &text), GSQ_ERR_OPTION, "zero byte");
    assert_fails(read_bytes(BYTES("x\0y\0"), &text), GSQ_ERR_OPTION, "with a byte-order mark");
    assert_fails(read_bytes(BYTES("\0x\0y"), &text), GSQ_ERR_OPTION, "with a byte-order mark");
    assert_fails(read_bytes(BYTES("\xFF\xFEx\0y"), &text), GSQ_ERR_OPTION, "UTF-16");
}

START_TEST(the_size_is_limited)
{
    char *large = calloc(GSQ_RULES_MAX_BYTES + 2, 1);
    memset(large, '#', GSQ_RULES_MAX_BYTES + 1);
    char *text;
    gsq_rules rules;
    assert_fails(gsq_rules_parse(large, "test", &rules), GSQ_ERR_OPTION, "16 MiB");
    assert_fails(read_bytes(large, GSQ_RULES_MAX_BYTES + 1, &text), GSQ_ERR_OPTION, "16 MiB");
    assert_ok(read_bytes(large, GSQ_RULES_MAX_BYTES, &text));
    ck_assert_uint_eq(strlen(text), GSQ_RULES_MAX_BYTES);
    free(text);
    free(large);
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("rules");
    TCase *tests = tcase_create("rules");
    tcase_set_timeout(tests, 60);
    tcase_add_loop_test(tests, valid_text_gives_its_rules, 0, COUNT(valid));
    tcase_add_loop_test(tests, invalid_text_names_its_fault, 0, COUNT(invalid));
    tcase_add_test(tests, an_escaped_name_matches_only_itself);
    tcase_add_test(tests, any_text_is_parsed_or_refused);
    tcase_add_loop_test(tests, a_file_may_be_utf8_or_utf16, 0, COUNT(encodings));
    tcase_add_test(tests, a_bad_file_is_named);
    tcase_add_test(tests, the_size_is_limited);
    suite_add_tcase(suite, tests);
    return suite;
}
