#include "../../examples/mnist/dataset.h"

#include "base/numbers.h"
#include "support/suite.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

enum { COUNT = 3, IMAGES_HEADER = 16, IMAGES_BYTES = IMAGES_HEADER + COUNT * PIXELS };
#define IMAGES "train-images-idx3-ubyte"
#define LABELS "train-labels-idx1-ubyte"

static char folder[32];
static uint8_t images[IMAGES_BYTES + 1];
static uint8_t labels[8 + COUNT];
static const char *written[2];

static void set_up(void)
{
    static const uint8_t header[] = {0, 0, 8, 3, 0, 0, 0, COUNT, 0, 0, 0, 28, 0, 0, 0, 28};
    static const uint8_t good_labels[] = {0, 0, 8, 1, 0, 0, 0, COUNT, 9, 0, 4};
    memcpy(images, header, sizeof header);
    memcpy(labels, good_labels, sizeof labels);
    for (size_t i = IMAGES_HEADER; i < sizeof images; i++)
        images[i] = (uint8_t)gsq_mix(1, i);
    snprintf(folder, sizeof folder, "/tmp/gsq-idx-XXXXXX");
    ck_assert(mkdtemp(folder) && chdir(folder) == 0);
}

static void tear_down(void)
{
    for (size_t i = 0; i < GSQ_COUNT_OF(written); i++)
        if (written[i])
            remove(written[i]);
    ck_assert(chdir("/") == 0 && rmdir(folder) == 0);
}

static void write_set(const char *images_name, size_t images_bytes, const char *labels_name,
                      bool gzipped)
{
    const uint8_t *contents[] = {images, labels};
    const size_t sizes[] = {images_bytes, sizeof labels};
    written[0] = images_name;
    written[1] = labels_name;
    for (int i = 0; i < 2; i++) {
        gzFile file = gzopen(written[i], gzipped ? "wb" : "wbT");
        ck_assert_int_eq(gzwrite(file, contents[i], sizes[i]), sizes[i]);
        ck_assert_int_eq(gzclose(file), Z_OK);
    }
}

static void assert_refused(const char *where, const char *name, const char *reason)
{
    dataset set;
    problem p = {0};
    ck_assert(!dataset_load(&set, where, PART_TRAIN, &p));
    ck_assert_msg(strstr(p.text, name) && strstr(p.text, reason), "got '%s'", p.text);
}

static const struct {
    const char *images, *labels;
    bool gzipped;
    dataset_part part;
} spellings[] = {
    {IMAGES, LABELS, false, PART_TRAIN},
    {IMAGES, LABELS, true, PART_TRAIN},
    {IMAGES ".gz", LABELS ".gz", true, PART_TRAIN},
    {IMAGES ".gz", LABELS ".gz", false, PART_TRAIN},
    {"t10k-images.idx3-ubyte", "t10k-labels.idx1-ubyte", false, PART_TEST},
    {"emnist-test-images-idx3-ubyte.gz", "emnist-test-labels-idx1-ubyte.gz", true, PART_TEST},
    {"TRAIN_IMAGES_IDX3_UBYTE", "TRAIN_LABELS_IDX1_UBYTE", false, PART_TRAIN},
};

START_TEST(usual_spellings_load)
{
    dataset set;
    problem p = {0};
    write_set(spellings[_i].images, IMAGES_BYTES, spellings[_i].labels, spellings[_i].gzipped);
    ck_assert_msg(dataset_load(&set, folder, spellings[_i].part, &p), "%s", p.text);
    ck_assert_uint_eq(set.count, COUNT);
    ck_assert_mem_eq(set.pixels, images + IMAGES_HEADER, (size_t)COUNT * PIXELS);
    ck_assert_mem_eq(set.labels, labels + 8, COUNT);
    dataset_free(&set);
}
END_TEST

static const struct {
    uint8_t *place, value;
    size_t bytes;
    const char *name, *reason;
} faults[] = {
    {images, 0, 0, IMAGES, "cut off"},
    {images, 0, 10, IMAGES, "cut off"},
    {images, 0, IMAGES_BYTES - 1, IMAGES, "2351 of the 2352 bytes"},
    {images, 0, IMAGES_BYTES + 1, IMAGES, "longer than its header"},
    {images, '<', IMAGES_BYTES, IMAGES, "not an IDX file"},
    {images + 2, 13, IMAGES_BYTES, IMAGES, "type 0x0d"},
    {images + 3, 1, IMAGES_BYTES, IMAGES, "1-dimensional"},
    {images + 4, 255, IMAGES_BYTES, IMAGES, "the limit is 2 GiB"},
    {images + 7, 0, IMAGES_HEADER, IMAGES, "no values"},
    {images + 7, 2, IMAGES_BYTES - PIXELS, IMAGES, "has 3 labels"},
    {images + 11, 14, IMAGES_HEADER + COUNT *PIXELS / 2, IMAGES, "14 x 28"},
    {labels + 9, 10, IMAGES_BYTES, LABELS, "image 1 the label 10"},
};

START_TEST(a_wrong_file_is_named_with_its_fault)
{
    *faults[_i / 2].place = faults[_i / 2].value;
    write_set(IMAGES, faults[_i / 2].bytes, LABELS, _i % 2);
    assert_refused(folder, faults[_i / 2].name, faults[_i / 2].reason);
}
END_TEST

START_TEST(a_cut_gzip_stream_is_refused)
{
    struct stat status;
    write_set(IMAGES, IMAGES_BYTES, LABELS, true);
    ck_assert_int_eq(stat(IMAGES, &status), 0);
    ck_assert_int_eq(truncate(IMAGES, status.st_size - (_i ? 1000 : 2)), 0);
    assert_refused(folder, IMAGES, "cut off");
}
END_TEST

START_TEST(what_is_missing_is_named)
{
    write_set(IMAGES, IMAGES_BYTES, LABELS ".gz.part", false);
    assert_refused(folder, LABELS, "has no file");
    assert_refused("nowhere", "nowhere", "cannot open the data folder");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("dataset");
    TCase *files = tcase_create("files");
    tcase_add_checked_fixture(files, set_up, tear_down);
    tcase_add_loop_test(files, usual_spellings_load, 0, GSQ_COUNT_OF(spellings));
    tcase_add_loop_test(files, a_wrong_file_is_named_with_its_fault, 0, 2 * GSQ_COUNT_OF(faults));
    tcase_add_loop_test(files, a_cut_gzip_stream_is_refused, 0, 2);
    tcase_add_test(files, what_is_missing_is_named);
    suite_add_tcase(suite, files);
    return suite;
}
