/* More than 2^31 elements, and 100,000 names. */
#include "core/job.h"

#include <sys/mman.h>
#include <unistd.h>

const char test_rank_counts[] = "2";

enum { WINDOW = 8 << 20 };

/* Zeroed address space of any size in little memory: all but its last two windows show the same
 * pages. Only the last two are checked, and they lie past 2^31 elements. */
static uint16_t *map_mostly_aliased(size_t windows)
{
    int fd = memfd_create("window", 0);
    char *base = mmap(NULL, windows * WINDOW, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ck_assert(fd >= 0 && ftruncate(fd, WINDOW) == 0 && base != MAP_FAILED);
    for (size_t w = 0; w + 2 < windows; w++)
        ck_assert(mmap(base + w * WINDOW, WINDOW, PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0) != MAP_FAILED);
    close(fd);
    return (void *)base;
}

START_TEST(a_count_beyond_31_bits_reaches_its_last_element)
{
    enum { ONE = 0x3f80, TWO = 0x4000 }; /* in bf16 */
    size_t windows = ((size_t)1 << 32) / WINDOW + 2, count = windows * WINDOW / 2 - 3;
    uint16_t *values = map_mostly_aliased(windows);
    values[(size_t)1 << 31] = values[count - 1] = values[count] = ONE;
    gsq_context *ctx = job_open(ONE_HOST, "segment=auto, %s", _i ? "none" : "int8");
    assert_ok(gsq_allreduce(ctx, "huge", MPI_IN_PLACE, values, count, GSQ_BF16, GSQ_SUM));
    ck_assert(values[(size_t)1 << 31] == TWO && values[count - 1] == TWO);
    ck_assert(values[0] == 0 && values[count - 2] == 0 && values[count] == ONE);
    munmap(values, windows * WINDOW);
    job_close(ctx);
}
END_TEST

START_TEST(a_hundred_thousand_names_fit_in_one_call)
{
    enum { TENSORS = 100000, EACH = 3, NAME = 16 };
    float *values = job_inputs(0, TENSORS * EACH);
    char *names = job_alloc(TENSORS, NAME);
    gsq_tensor *tensors = job_alloc(TENSORS, sizeof *tensors);
    for (size_t t = 0; t < TENSORS; t++) {
        snprintf(names + t * NAME, NAME, "\xe5\xb1\xa4.%zu", t);
        tensors[t] = job_tensor(names + t * NAME, values + t * EACH, EACH);
    }
    gsq_context *ctx = job_open(FLAT, "min_size=0; *1: topk, ratio=1; *2: none");
    assert_ok(gsq_allreduce_many(ctx, tensors, TENSORS, GSQ_SUM));
    ck_assert_double_lt(job_error(values, 0, 0, TENSORS * EACH, 1), 0.01);
    size_t in_order = 0;
    for (const char *name;
         (name = gsq_tensor_name(ctx, in_order)) && !strcmp(name, tensors[in_order].name);)
        in_order++;
    ck_assert_uint_eq(in_order, TENSORS);
    free(values);
    free(names);
    free(tensors);
    job_close(ctx);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("huge");
    TCase *cases = tcase_create("huge");
    tcase_add_loop_test(cases, a_count_beyond_31_bits_reaches_its_last_element, 0, 2);
    tcase_add_test(cases, a_hundred_thousand_names_fit_in_one_call);
    suite_add_tcase(suite, cases);
    return suite;
}
