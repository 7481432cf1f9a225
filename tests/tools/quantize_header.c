/* The parser on its own, on damaged copies of the golden file. */
#include "support/random.h"
#include "support/suite.h"
#include "tools/quantize/slab.h"

#include <limits.h>
#include <stdlib.h>

static unsigned char golden[4096];
static size_t golden_size, header_end;

static void read_golden(void)
{
    char path[PATH_MAX];
    const char *top = getenv("top_srcdir");
    snprintf(path, sizeof path, "%s/tests/golden/quantize-v1.safetensors", top ? top : ".");
    FILE *file = fopen(path, "rb");
    ck_assert_ptr_nonnull(file);
    golden_size = fread(golden, 1, sizeof golden, file);
    fclose(file);
    assert_ok(header_measure(golden, golden_size, &header_end));
}

static void assert_within(const model_tensor *tensor, uint64_t data_size)
{
    for (slab at = {0}; tensor->quantised && at.done < tensor->plain.count;) {
        assert_ok(slab_next(tensor, &at));
        for (int i = 0; i < PARTS; i++)
            ck_assert_uint_le(at.parts[i].offset + at.parts[i].bytes, data_size);
    }
}

/* From a copy of the exact size, so that a sanitizer sees any read past it. */
static gsq_status parse(const unsigned char *bytes, size_t size)
{
    void *copy = memcpy(malloc(gsq_max(size, 1)), bytes, size);
    file_header header;
    gsq_status status = header_parse(copy, size, &header);
    free(copy);
    GSQ_TRY(status);
    model found;
    status = model_read(&header, &found);
    for (size_t i = 0; status == GSQ_OK && i < found.count; i++)
        assert_within(&found.tensors[i], size - header.data_start);
    model_free(&found);
    header_free(&header);
    return status;
}

START_TEST(every_cut_is_refused)
{
    assert_ok(parse(golden, golden_size));
    for (size_t size = 1; size < golden_size; size++)
        assert_fails(parse(golden, size), GSQ_ERR_FORMAT, "cut off");
}
END_TEST

START_TEST(what_is_accepted_lies_within_the_file)
{
    enum { TRIALS = 4000 };
    static const char likely[] = "0123456789-,:\"\\{}[] e\0\xff";
    int accepted = 0;
    for (uint64_t trial = 0; trial < TRIALS; trial++) {
        unsigned char damaged[sizeof golden];
        memcpy(damaged, golden, sizeof golden);
        damaged[gsq_mix(trial, 0) % header_end] = likely[gsq_mix(trial, 1) % sizeof likely];
        accepted += parse(damaged, golden_size) == GSQ_OK;
    }
    ck_assert(accepted > 0 && accepted < TRIALS / 4);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("quantize_header");
    TCase *damage = tcase_create("damage");
    tcase_add_checked_fixture(damage, read_golden, NULL);
    tcase_add_test(damage, every_cut_is_refused);
    tcase_add_test(damage, what_is_accepted_lies_within_the_file);
    suite_add_tcase(suite, damage);
    return suite;
}
