/* Registering codecs, and loading plug-ins. */
#include "codecs/registry.h"
#include "codecs/descriptor.h"
#include "codecs/registry_sample.h"
#include "options/options.h"
#include "support/suite.h"

#include <gradsqueeze/message.h>

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* From the top of the build tree, where tests run. */
#define PLUGIN_DIRECTORY "tests/codecs/.libs"
#define PLUGIN PLUGIN_DIRECTORY "/registry_plugin.so"

START_TEST(built_in_codecs_are_valid)
{
    const gsq_codec *codec;
    for (size_t i = 0; (codec = gsq_codec_at(i)) && gsq_codec_is_built_in(codec); i++) {
        assert_ok(gsq_codec_check(codec));
        ck_assert_ptr_eq(gsq_codec_find(codec->name), codec);
    }
    ck_assert_ptr_eq(gsq_codec_find("1-Bit"), gsq_codec_find("onebit"));
}

START_TEST(a_name_is_given_once)
{
    static const gsq_codec mine = {SAMPLE_CODEC("my_codec")};
    static const gsq_codec rival = {SAMPLE_CODEC("My-Codec")};
    ck_assert_ptr_null(gsq_codec_find("mycodec"));
    assert_ok(gsq_register_codec(&mine));
    assert_ok(gsq_register_codec(&mine));
    assert_fails(gsq_register_codec(&rival), GSQ_ERR_ARGUMENT,
                 "'My-Codec' is refused: the name is taken");
    ck_assert_ptr_eq(gsq_codec_find("MYCODEC"), &mine);
    ck_assert(!gsq_codec_is_built_in(&mine));
}

#define assert_refused(change, words)                                                              \
    do {                                                                                           \
        gsq_codec_option options[] = {{SAMPLE_OPTION("a", INTEGER, 1), .max = 4},                  \
                                      {SAMPLE_OPTION("b", CHOICE, 1), .choices = "x|y"}};          \
        gsq_codec codec = {SAMPLE_CODEC("bad"), SAMPLE_OPTIONS(options)};                          \
        assert_ok(gsq_codec_check(&codec));                                                        \
        (change);                                                                                  \
        assert_fails(gsq_register_codec(&codec), GSQ_ERR_ARGUMENT, words);                         \
    } while (0)

START_TEST(a_bad_descriptor_is_refused_by_name)
{
    static const gsq_block_ops block = {.size = sizeof block};
    static const gsq_sparse_ops sparse = {.size = 8};
    static const gsq_linear_ops linear = {.size = sizeof linear};
    assert_fails(gsq_register_codec(NULL), GSQ_ERR_ARGUMENT, "NULL");
    assert_refused(codec.abi = 7, "'bad' has ABI 7");
    assert_refused(codec.name = NULL, "name is missing");
    assert_refused(codec.name = "a;b", "'a;b'");
    assert_refused(codec.name = "Auto", "'Auto' is refused: the name is reserved");
    assert_refused(codec.name = "adaptive", "reserved");
    assert_refused(codec.version = 0, "'bad' is refused: its version");
    assert_refused(codec.sparse = NULL, "exactly one");
    assert_refused(codec.block = &block, "exactly one");
    assert_refused(codec.sparse = &sparse, "sparse->size");
    assert_refused((codec.sparse = NULL, codec.block = &block), "needs granule");
    assert_refused((codec.sparse = NULL, codec.linear = &linear), "needs factors");
    assert_refused(codec.implies = "*: a=1", "without a glob");
    assert_refused(codec.implies = "a=", "no value");
    ck_assert_ptr_null(gsq_codec_find("bad"));
}

START_TEST(a_bad_option_table_is_refused)
{
    assert_refused(codec.options = NULL, "table is NULL");
    assert_refused(codec.option_count = 17, "more than 16");
    assert_refused(options[1].size = 0, "sizeof(gsq_codec_option)");
    assert_refused(options[0].size = 0, "sizeof(gsq_codec_option)");
    assert_refused(options[0].size = options[1].size = 48, "sizeof(gsq_codec_option)");
    assert_refused(options[1].size += 8, "sizeof(gsq_codec_option)");
    assert_refused(options[1].name = "A", "two options");
    assert_refused(options[0].initial = 5, "default of option 'a'");
    assert_refused(options[0].initial = 1.5, "default of option 'a'");
    assert_refused(options[0].initial = NAN, "default of option 'a'");
    assert_refused(options[1].initial = 0.5, "default of option 'b'");
    assert_refused(options[1].initial = 2, "default of option 'b'");
    assert_refused(options[1].choices = "x||y", "needs choices");
}

START_TEST(a_plugin_adds_all_its_codecs_or_none)
{
    static const char *const faults[][2] = {
        {"abi", "'future' has ABI 99"}, {"twin", "'First' is refused"}, {"endless", "NULL"}};
    for (size_t i = 0; i < 3; i++) {
        setenv("GSQ_TEST_PLUGIN_FAULT", faults[i][0], 1);
        assert_fails(gsq_plugin_load(PLUGIN), GSQ_ERR_OPTION, faults[i][1]);
        ck_assert_ptr_null(gsq_codec_find("first"));
    }
    unsetenv("GSQ_TEST_PLUGIN_FAULT");
    assert_fails(gsq_plugin_load("no/such.so"), GSQ_ERR_IO, "'no/such.so'");
    assert_fails(gsq_plugin_load("libm.so.6"), GSQ_ERR_OPTION, "does not export");
    assert_ok(gsq_plugin_load(PLUGIN));
    ck_assert_int_eq(chdir(PLUGIN_DIRECTORY), 0);
    assert_ok(gsq_plugin_load("registry_plugin.so"));
    ck_assert(gsq_codec_find("first") && gsq_codec_find("second"));
}

START_TEST(options_load_plugins_before_other_keys)
{
    gsq_option_sources sources = {"levels=5, first", .variable = "plugin='" PLUGIN "'"};
    gsq_options *options;
    assert_ok(gsq_options_parse(&sources, &options));
    ck_assert_str_eq(gsq_options_text(options), "codec=first, levels=5 # first version 1");
    gsq_options_free(options);
}

enum { THREADS = 4, NAMES = 40 };
static char names[NAMES][8];
static gsq_codec rivals[THREADS][NAMES];

/* Marks each descriptor that won its name and is found by it. */
static void *register_all(void *argument)
{
    gsq_codec *codecs = argument;
    for (int i = 0; i < NAMES; i++)
        codecs[i].feedback =
            gsq_register_codec(&codecs[i]) == GSQ_OK && gsq_codec_find(names[i]) == &codecs[i];
    return NULL;
}

START_TEST(one_thread_wins_each_name)
{
    for (int i = 0; i < NAMES; i++) {
        snprintf(names[i], sizeof names[i], "t%d", i);
        for (int t = 0; t < THREADS; t++)
            rivals[t][i] = (gsq_codec){SAMPLE_CODEC(names[i])};
    }
    pthread_t threads[THREADS];
    for (int t = 0; t < THREADS; t++)
        ck_assert_int_eq(pthread_create(&threads[t], NULL, register_all, rivals[t]), 0);
    for (int t = 0; t < THREADS; t++)
        pthread_join(threads[t], NULL);
    for (int i = 0; i < NAMES; i++) {
        int winners = 0;
        for (int t = 0; t < THREADS; t++)
            winners += rivals[t][i].feedback;
        ck_assert_int_eq(winners, 1);
    }
}

static const char *codec_of_message(const char *options)
{
    enum { COUNT = 8192 };
    static float values[COUNT];
    static char message[2 * sizeof values];
    for (size_t i = 0; i < COUNT; i++)
        values[i] = (float)(i * i % 101) * 1e-4F;
    gsq_tensor tensor = {.name = "w", .data = values, .ndim = 1, .shape = {COUNT}};
    gsq_message_info info = {.size = sizeof info};
    gsq_compressor *compressor;
    size_t size;
    assert_ok(gsq_compressor_create(options, &compressor));
    assert_ok(gsq_compress(compressor, &tensor, message, sizeof message, &size));
    assert_ok(gsq_compressor_destroy(&compressor));
    assert_ok(gsq_decompress(message, size, values, COUNT, GSQ_F32));
    assert_ok(gsq_message_inspect(message, size, &info));
    return info.codec;
}

/* As release 0.2.1 has it. This copy never changes. */
typedef struct {
    size_t size;
    const char *name;
    gsq_option_type type;
    double initial, min, max;
    const char *choices, *help;
} released_option;

typedef struct {
    gsq_codec_option known;
    double unknown[3];
} later_option;

START_TEST(option_tables_of_other_releases_are_read)
{
    static const released_option released[] = {
        {sizeof *released, "levels", GSQ_OPTION_INTEGER, 3, 2, 9, NULL, NULL},
        {sizeof *released, "side", GSQ_OPTION_CHOICE, 1, 0, 0, "left|right", NULL},
        {sizeof *released, "share", GSQ_OPTION_REAL, 0.5, 0, 1, NULL, NULL}};
    static later_option later[3];
    for (size_t i = 0; i < 3; i++) {
        later[i] = (later_option){.unknown = {-1, -1, -1}};
        memcpy(&later[i].known, &released[i], sizeof *released);
        later[i].known.size = sizeof *later;
    }
    static const gsq_codec codecs[] = {
        {SAMPLE_CODEC("released"), .options = (const void *)released, .option_count = 3},
        {SAMPLE_CODEC("later"), .options = &later->known, .option_count = 3}};
    const gsq_codec *codec = &codecs[_i];
    assert_ok(gsq_register_codec(codec));

    char text[80];
    gsq_options *options;
    double values[GSQ_CODEC_MAX_OPTIONS];
    snprintf(text, sizeof text, "%s, share=2", codec->name);
    assert_fails(gsq_options_load(text, &options), GSQ_ERR_OPTION, "a number from 0 to 1");
    snprintf(text, sizeof text, "%s, share=25%%, levels=7", codec->name);
    assert_ok(gsq_options_load(text, &options));
    gsq_options_codec(options, "w", codec, values);
    ck_assert(values[0] == 7 && values[1] == 1 && values[2] == 0.25);
    gsq_options_free(options);
    ck_assert_str_eq(codec_of_message(text), codec->name);
}

START_TEST(only_the_names_of_release_0_2_1_are_reserved)
{
    static gsq_codec rival;
    char word[40];
    rival = (gsq_codec){SAMPLE_CODEC(gsq_built_in_at(_i)->name)};
    snprintf(word, sizeof word, " %s ", rival.name);
    bool reserved = strstr(" none fp16 bf16 int8 int4 onebit topk dgc powersgd ", word);
    ck_assert_int_eq(gsq_register_codec(&rival), reserved ? GSQ_ERR_ARGUMENT : GSQ_OK);
    ck_assert_ptr_eq(gsq_codec_find(rival.name), reserved ? gsq_built_in_at(_i) : &rival);
    ck_assert(gsq_codec_is_hidden(gsq_built_in_at(_i)) == !reserved);
}

START_TEST(a_plugin_keeps_the_names_that_release_0_2_1_left_free)
{
    static const gsq_codec_option keys[] = {
        {SAMPLE_OPTION("optimizer", CHOICE, 0), .choices = "lars|adam"},
        {SAMPLE_OPTION("return_bits", INTEGER, 16), .max = 32},
        {SAMPLE_OPTION("gpu_staging", INTEGER, 0), .max = 9},
        {SAMPLE_OPTION("rollback", REAL, 0), .max = 1}};
    static const gsq_codec plain[] = {{SAMPLE_CODEC("rot05")}, {SAMPLE_CODEC("Rot-1")}};
    static const gsq_codec keyed = {SAMPLE_CODEC("rot2"), SAMPLE_OPTIONS(keys)};
    static const gsq_codec rivals_for[] = {{SAMPLE_CODEC("rot1")}, {SAMPLE_CODEC("int8")}};

    ck_assert_str_eq(codec_of_message("adaptive, optimizer=adam"), "rot1");
    ck_assert_str_eq(codec_of_message("auto, optimizer=adam, error=10"), "rot05");
    for (int i = 0; i < 2; i++)
        assert_ok(gsq_register_codec(&plain[i]));
    for (int i = 0; i < 2; i++)
        assert_fails(gsq_register_codec(&rivals_for[i]), GSQ_ERR_ARGUMENT, "taken");
    ck_assert_str_eq(codec_of_message("rot1"), "Rot-1");
    ck_assert_str_eq(codec_of_message("adaptive, optimizer=adam"), "int4");
    ck_assert_str_eq(codec_of_message("auto, optimizer=adam, error=10"), "rot2");

    assert_ok(gsq_register_codec(&keyed));
    gsq_option_sources sources = {
        .argument = "auto, return_bits=8, rollback=0.5; w: rot2, optimizer=adam, gpu_staging=3"};
    gsq_options *options;
    gsq_tensor_settings settings;
    double values[GSQ_CODEC_MAX_OPTIONS];
    assert_ok(gsq_options_parse(&sources, &options));
    gsq_options_tensor(options, "w", &settings);
    gsq_options_codec(options, "w", &keyed, values);
    ck_assert(settings.codec == &keyed && settings.optimizer == GSQ_OPTIMIZER_SGD);
    ck_assert(values[0] == 1 && values[1] == 8 && values[2] == 3 && values[3] == 0.5);
    gsq_options_free(options);
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("registry");
    TCase *tests = tcase_create("registry");
    tcase_add_test(tests, built_in_codecs_are_valid);
    tcase_add_test(tests, a_name_is_given_once);
    tcase_add_test(tests, a_bad_descriptor_is_refused_by_name);
    tcase_add_test(tests, a_bad_option_table_is_refused);
    tcase_add_test(tests, a_plugin_adds_all_its_codecs_or_none);
    tcase_add_test(tests, options_load_plugins_before_other_keys);
    tcase_add_test(tests, one_thread_wins_each_name);
    tcase_add_loop_test(tests, option_tables_of_other_releases_are_read, 0, 2);
    tcase_add_loop_test(tests, only_the_names_of_release_0_2_1_are_reserved, 0,
                        (int)gsq_built_in_count());
    tcase_add_test(tests, a_plugin_keeps_the_names_that_release_0_2_1_left_free);
    suite_add_tcase(suite, tests);
    return suite;
}
