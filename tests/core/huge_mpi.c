/* More than 2^31 elements, 100,000 names, and names of any length and script. */
#include "base/clock.h"
#include "kernels/lane.h"
#include "support/job.h"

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

static void sum_beyond_31_bits(MPI_Comm comm, int ranks, const char *options)
{
    const size_t windows = ((size_t)1 << 32) / WINDOW + 2, count = windows * WINDOW / 2 - 3;
    const size_t first = (size_t)1 << 31;
    uint16_t *values = map_mostly_aliased(windows);
    values[first] = values[count - 1] = values[count] = gsq_to_bf16(1);
    gsq_context *ctx = NULL;
    assert_ok(gsq_create(comm, options, &ctx));
    assert_ok(gsq_allreduce(ctx, "huge", MPI_IN_PLACE, values, count, GSQ_BF16, GSQ_SUM));
    ck_assert_ptr_nonnull(strstr(options, job_tensor_stats(ctx, "huge").codec));
    for (size_t i = first - WINDOW / 2; i < count; i++) {
        double expected = i == first || i == count - 1 ? ranks : 0;
        ck_assert_msg(fabs(gsq_from_bf16(values[i]) - expected) < 1e-4, "element %zu", i);
    }
    ck_assert(values[count] == gsq_to_bf16(1));
    munmap(values, windows * WINDOW);
    job_close(ctx);
}

START_TEST(a_count_beyond_31_bits_reaches_its_last_element)
{
    static const char *const options[] = {"int8", "none", "none, topology=flat"};
    sum_beyond_31_bits(MPI_COMM_WORLD, world_size, options[_i]);
}
END_TEST

static const char *const with_state[] = {"onebit", "topk", "powersgd"};

/* A residual of this size takes 8 GiB, so one rank runs alone. */
START_TEST(so_does_one_with_state)
{
    char options[40];
    snprintf(options, sizeof options, "%s, max_state=9GiB", with_state[_i]);
    if (world_rank == 0)
        sum_beyond_31_bits(MPI_COMM_SELF, 1, options);
}
END_TEST

/* The full form prints what each use costs for a name. */
static void note_time(const char *use, size_t names, double *since)
{
    double now = gsq_now();
    if (job_is_full() && world_rank == 0)
        printf("# %zu names, %s: %.2f us each\n", names, use, 1e6 * (now - *since) / (double)names);
    *since = gsq_now();
}

static void save_and_load(gsq_context *ctx)
{
    char path[] = "/tmp/gsq-names-XXXXXX";
    ck_assert(world_rank != 0 || close(mkstemp(path)) == 0);
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, MPI_COMM_WORLD);
    assert_ok(gsq_save(ctx, path));
    assert_ok(gsq_forget(ctx, NULL));
    assert_ok(gsq_load(ctx, path));
    ck_assert(world_rank != 0 || remove(path) == 0);
}

static void use_names_one_by_one(gsq_context *ctx, const gsq_tensor *tensors, size_t n)
{
    double since = gsq_now();
    gsq_request **requests = job_alloc(n, sizeof(gsq_request *));
    for (size_t t = 0; t < n; t++)
        assert_ok(gsq_iallreduce_many(ctx, tensors + t, 1, GSQ_SUM, &requests[t]));
    for (size_t t = n; t-- > 0;)
        assert_ok(gsq_wait(&requests[t]));
    note_time("a request each", n, &since);
    for (size_t t = 0; t < n; t++)
        assert_ok(gsq_forget(ctx, tensors[t].name));
    note_time("forgetting each", n, &since);
    ck_assert_uint_eq(job_stats(ctx).tensors, 0);
    free((void *)requests);
}

START_TEST(a_hundred_thousand_names_fit_in_one_call)
{
    enum { EACH = 3, NAME = 16 };
    const size_t n = (size_t)100000 >> 2 * _i;
    float *values = job_inputs(0, n * EACH);
    char *names = job_alloc(n, NAME);
    gsq_tensor *tensors = job_alloc(n, sizeof *tensors);
    for (size_t t = 0; t < n; t++) {
        snprintf(names + t * NAME, NAME, "\xe5\xb1\xa4.%u", (unsigned)t);
        tensors[t] = job_tensor(names + t * NAME, values + t * EACH, EACH);
    }
    gsq_context *ctx =
        job_open(FLAT, "min_size=0, progress=caller; *1: topk, ratio=1; *2: none; *3: adaptive");
    double since = gsq_now();
    assert_ok(gsq_allreduce_many(ctx, tensors, n, GSQ_SUM));
    note_time("first call", n, &since);
    ck_assert_double_lt(job_error(values, 0, 0, n * EACH, 1), 0.01);
    since = gsq_now();
    assert_ok(gsq_allreduce_many(ctx, tensors, n, GSQ_SUM));
    note_time("second call", n, &since);
    save_and_load(ctx);
    note_time("saving and loading", n, &since);
    size_t in_order = 0;
    for (const char *name;
         (name = gsq_tensor_name(ctx, in_order)) && !strcmp(name, tensors[in_order].name);)
        in_order++;
    note_time("listing", n, &since);
    ck_assert_uint_eq(in_order, n);
    if (job_is_full())
        use_names_one_by_one(ctx, tensors, n);
    free(values);
    free(names);
    free(tensors);
    job_close(ctx);
}
END_TEST

START_TEST(names_are_any_bytes_up_to_the_limit)
{
    enum { LIMIT = 4096, N = 5000, NAMES = 5 };
    static char one[LIMIT + 2], other[LIMIT + 1];
    for (size_t i = 0; i < LIMIT - 1; i++)
        one[i] = other[i] = "\xe5\xb1\xa4"[i % 3];
    one[LIMIT - 1] = '1';
    other[LIMIT - 1] = '2';
    const char *names[NAMES] = {one, other, "", "\xff\n\"%s\\", "\xf0\x9f\x94\xa5:0"};
    const char *codecs[NAMES] = {"topk", "int4", "int4", "int4", "onebit"};
    float *values = job_inputs(0, N);
    gsq_context *ctx = job_open(FLAT, "int4; \xe5\xb1\xa4*1: topk; \xf0\x9f\x94\xa5*: onebit");
    for (size_t t = 0; t < NAMES; t++)
        job_sum(ctx, names[t], values, N - t);
    save_and_load(ctx);
    for (size_t t = 0; t < NAMES; t++) {
        ck_assert_str_eq(gsq_tensor_name(ctx, t), names[t]);
        job_sum(ctx, names[t], values, N - t);
        ck_assert_str_eq(job_tensor_stats(ctx, names[t]).codec, codecs[t]);
    }
    ck_assert_uint_eq(job_stats(ctx).shape_changes, 0);

    /* A message cuts the name inside a character, and stays UTF-8. */
    assert_fails(gsq_allreduce(ctx, one, MPI_IN_PLACE, NULL, N, GSQ_F32, GSQ_SUM), GSQ_ERR_ARGUMENT,
                 "\xe5\xb1\xa4?\?' has a NULL buffer");
    assert_fails(
        gsq_allreduce(ctx, world_rank ? one : "w", MPI_IN_PLACE, values, N, GSQ_F32, GSQ_SUM),
        GSQ_ERR_MISMATCH, "\xe5\xb1\xa4?\?' f32");
    one[LIMIT] = '!';
    assert_fails(gsq_allreduce(ctx, one, MPI_IN_PLACE, values, N, GSQ_F32, GSQ_SUM),
                 GSQ_ERR_ARGUMENT, "longer than 4096 bytes");
    free(values);
    job_close(ctx);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("huge");
    TCase *names = tcase_create("names"), *counts = tcase_create("counts");
    bool full = job_is_full();
    tcase_add_loop_test(names, a_hundred_thousand_names_fit_in_one_call, 0, full ? 2 : 1);
    tcase_add_test(names, names_are_any_bytes_up_to_the_limit);
    int layouts = full ? 3 : 2;
#ifdef GSQ_VEC_QUICK_BUILD /* its slow kernels would take minutes */
    layouts = full ? layouts : 0;
#endif
    tcase_add_loop_test(counts, a_count_beyond_31_bits_reaches_its_last_element, 0, layouts);
    suite_add_tcase(suite, names);
    suite_add_tcase(suite, counts);
    for (int i = 0; full && i < (int)GSQ_COUNT_OF(with_state); i++) {
        TCase *alone = tcase_create(with_state[i]);
        tcase_add_loop_test(alone, so_does_one_with_state, i, i + 1);
        suite_add_tcase(suite, alone);
    }
    return suite;
}
