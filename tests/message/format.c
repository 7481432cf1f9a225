/* The stored form of messages: golden files, damage, and bytes that only look right. */
#include "base/hash.h"
#include "golden/golden.h"
#include "message/support.h"

#include <math.h>

enum { ROWS = 16, COLUMNS = 24, COUNT = ROWS * COLUMNS };

/* Each file is the first message of "w", below, under "CODEC, min_size=0, warmup=0". */
static const struct {
    const char *file;
    const char *codec; /* NULL if an earlier encoder wrote the file */
    double error;      /* relative */
} valid[] = {
    {"none", "none", 0},
    {"fp16", "fp16", 1e-3},
    {"bf16", "bf16", 1e-2},
    {"int8", NULL, 0.02},
    {"int8-v2", "int8", 0.02},
    {"int4", NULL, 0.2},
    {"int4-v2", "int4", 0.2},
    {"onebit", "onebit", 0.8},
    {"rot05", NULL, 1.7},
    {"rot1", NULL, 0.9},
    {"rot2", NULL, 0.45},
    {"rot4", NULL, 0.13},
    {"rot05-0.3.1", "rot05", 1.7},
    {"rot1-0.3.1", "rot1", 0.9},
    {"rot2-0.3.1", "rot2", 0.45},
    {"rot4-0.3.1", "rot4", 0.13},
    {"topk", "topk", 0.96},
    {"dgc", "dgc", 0.99},
    {"powersgd", "powersgd", 1e-6},
};

static float element(size_t i)
{
    return (float)(((int)(i / COLUMNS) - 6) * ((int)(i % COLUMNS) - 10)) / 8;
}

START_TEST(golden_messages_are_read_and_written_again)
{
    float input[COUNT], output[COUNT];
    golden g = golden_read(valid[_i].file, "gsqm");
    assert_ok(gsq_decompress(g.bytes, g.size, output, COUNT, GSQ_F32));
    double error = 0, exact = 0;
    for (size_t i = 0; i < COUNT; i++) {
        input[i] = element(i);
        error += pow(output[i] - input[i], 2);
        exact += pow(input[i], 2);
    }
    ck_assert_double_le(sqrt(error / exact), valid[_i].error);
    if (!valid[_i].codec)
        return;

    char options[60];
    snprintf(options, sizeof options, "%s, min_size=0, warmup=0", valid[_i].codec);
    gsq_compressor *c = compressor_with(options);
    packet p = packet_of(
        c, &(gsq_tensor){.name = "w", .data = input, .ndim = 2, .shape = {ROWS, COLUMNS}});
    ck_assert_str_eq(p.info.codec, valid[_i].codec);
    ck_assert_uint_eq(p.size, g.size);
    ck_assert_mem_eq(p.bytes, g.bytes, g.size);
    packet_free(&p);
    gsq_compressor_destroy(&c);
}
END_TEST

/* From a copy of exactly that size, so that a sanitizer sees any overrun. */
static gsq_status receive(const unsigned char *bytes, size_t size)
{
    static const float zeros[COUNT];
    float output[COUNT] = {0};
    unsigned char *copy = malloc(size + 1);
    if (!copy)
        return GSQ_ERR_MEMORY;
    gsq_status status = gsq_decompress(memcpy(copy + 1, bytes, size), size, output, COUNT, GSQ_F32);
    free(copy);
    if (status != GSQ_OK && memcmp((void *)output, (const void *)zeros, sizeof zeros) != 0)
        ck_abort_msg("output was written before: %s", gsq_last_error());
    return status;
}

static const char *const broken[][2] = {
    {"cut-off", "cut off"},
    {"altered", "checksum is wrong"},
    {"later-version", "version 2, from a later release"},
    {"reserved-flag", "header is not valid"},
    {"unknown-codec", "needs the codec 'int9'"},
    {"later-codec", "version 99 of the codec 'int8'"},
    {"zero-block", "block=0"},
    {"index-too-large", "not 384 elements encoded by 'topk'"},
};

START_TEST(broken_messages_are_refused_with_the_cause)
{
    golden g = golden_read(broken[_i][0], "gsqm");
    assert_fails(receive(g.bytes, g.size), GSQ_ERR_FORMAT, broken[_i][1]);
}
END_TEST

START_TEST(every_cut_and_every_flipped_bit_is_refused)
{
    golden g = golden_read(valid[_i].file, "gsqm");
    size_t accepted = receive(g.bytes, g.size + 1) != GSQ_ERR_FORMAT;
    for (size_t at = 0; at < g.size; at++) {
        accepted += receive(g.bytes, at) != GSQ_ERR_FORMAT;
        g.bytes[at] ^= (unsigned char)(1 << at % 8);
        accepted += receive(g.bytes, g.size) != GSQ_ERR_FORMAT;
        g.bytes[at] ^= (unsigned char)(1 << at % 8);
    }
    ck_assert_uint_eq(accepted, 0);
}
END_TEST

START_TEST(random_fields_under_a_right_checksum_are_safe)
{
    const golden original = golden_read(valid[_i].file, "gsqm");
    size_t refused = 0, trials = 2000;
    for (uint64_t trial = 0; trial < trials; trial++) {
        golden g = original;
        for (uint64_t change = 0; change <= trial % 3; change++) {
            uint64_t bits = gsq_mix(trial, change);
            g.bytes[bits % gsq_min(g.size, 130)] = (unsigned char)(bits >> 32);
        }
        uint64_t checksum = gsq_hash(g.bytes, g.size - 8, 0);
        memcpy(g.bytes + g.size - 8, &checksum, 8);
        refused += receive(g.bytes, g.size) != GSQ_OK;
    }
    ck_assert(refused > 0 && refused < trials);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("message format");
    TCase *all = tcase_create("all");
    tcase_add_loop_test(all, golden_messages_are_read_and_written_again, 0, GSQ_COUNT_OF(valid));
    tcase_add_loop_test(all, broken_messages_are_refused_with_the_cause, 0, GSQ_COUNT_OF(broken));
    tcase_add_loop_test(all, every_cut_and_every_flipped_bit_is_refused, 0, GSQ_COUNT_OF(valid));
    tcase_add_loop_test(all, random_fields_under_a_right_checksum_are_safe, 0, GSQ_COUNT_OF(valid));
    suite_add_tcase(suite, all);
    return suite;
}
