/* Two levels: what crosses between hosts, and the fall-back without shared memory. */
#include "support/job.h"

#include <sys/statvfs.h>

const char test_rank_counts[] = "8";

enum { SIDE = 600, N = SIDE * SIDE };

/* The linker routes the library's look at /dev/shm here. */
int __real_statvfs(const char *path, struct statvfs *space);
int __wrap_statvfs(const char *path, struct statvfs *space);
static bool shared_memory_is_full;

int __wrap_statvfs(const char *path, struct statvfs *space)
{
    int result = __real_statvfs(path, space);
    if (shared_memory_is_full)
        space->f_bavail = 1;
    return result;
}

static bool windows_are_missing;
static MPI_Aint window_bytes;

INTERPOSED int MPI_Win_allocate_shared(MPI_Aint size, int disp_unit, MPI_Info info, MPI_Comm comm,
                                       void *baseptr, MPI_Win *win)
{
    if (windows_are_missing)
        return MPI_ERR_INTERN;
    window_bytes = size;
    return PMPI_Win_allocate_shared(size, disp_unit, info, comm, baseptr, win);
}

/* What this rank sends for one matrix. */
static double bytes_sent(MPI_Comm comm, const char *codec, int host)
{
    char options[100];
    gsq_context *ctx;
    snprintf(options, sizeof options, "%s, host=%d", codec, host);
    assert_ok(gsq_create(comm, options, &ctx));
    float *values = job_inputs(0, N);
    gsq_tensor tensor = {.name = "w", .data = values, .ndim = 2, .shape = {SIDE, SIDE}};
    assert_ok(gsq_allreduce_many(ctx, &tensor, 1, GSQ_SUM));
    double sent = (double)job_stats(ctx).sent_bytes;
    free(values);
    job_close(ctx);
    return sent;
}

START_TEST(one_copy_crosses_the_network_and_all_local_owners_send_it)
{
    static const char *const codecs[] = {"none", "int8", "onebit", "topk", "powersgd"};
    static const int hosts[] = {1, 0, 0, 1, 1, 0, 1, 0};
    MPI_Comm pair, host;
    MPI_Comm_split(MPI_COMM_WORLD, world_rank / 2, 0, &pair);
    MPI_Comm_split(MPI_COMM_WORLD, hosts[world_rank], 0, &host);
    double alone = bytes_sent(pair, codecs[_i], world_rank);
    double mine = bytes_sent(MPI_COMM_WORLD, codecs[_i], hosts[world_rank]), together;
    MPI_Allreduce(&mine, &together, 1, MPI_DOUBLE, MPI_SUM, host);
    ck_assert_double_le(together, 1.1 * alone);
    ck_assert_double_ge(together, 0.9 * alone);
    ck_assert(_i == 4 || mine > alone / 5);
    MPI_Comm_free(&pair);
    MPI_Comm_free(&host);
}
END_TEST

START_TEST(unequal_hosts_sum_many_sizes_through_wrapping_rings)
{
    enum { TENSORS = 9 };
    static const int hosts[] = {2, 0, 1, 0, 0, 2, 1, 0};
    gsq_context *ctx = job_open(ONE_HOST, "host=%d, segment=auto", hosts[world_rank]);
    for (int step = 0; step < 3; step++) {
        gsq_tensor tensors[TENSORS];
        size_t total = 0;
        float *values = job_inputs(step, TENSORS * 70000);
        for (size_t t = 0; t < TENSORS; t++) {
            size_t count = gsq_mix((uint64_t)step, t) % (t % 3 ? 70000 : 40);
            tensors[t] = job_tensor(NULL, values + total, count);
            total += count;
        }
        assert_ok(gsq_allreduce_many(ctx, tensors, TENSORS, GSQ_MEAN));
        ck_assert_double_lt(job_error(values, step, 0, total, world_size), 2e-7);
        assert_same_on_all_ranks(values, total * sizeof *values);
        free(values);
    }
    job_close(ctx);
}
END_TEST

/* The second call starts at another place in the rings. */
START_TEST(a_large_call_gives_the_same_bytes_twice)
{
    enum { LARGE = (1 << 20) + 4099 };
    gsq_context *ctx = job_open(_i, "%s, block=100", _i == ONE_HOST ? "none" : "int8");
    float *first = job_inputs(0, LARGE), *second = job_inputs(0, LARGE);
    job_sum(ctx, "w", first, LARGE);
    job_sum(ctx, "w", second, LARGE);
    ck_assert_mem_eq(first, second, LARGE * sizeof(float));
    ck_assert_double_lt(job_error(second + LARGE - N, 0, LARGE - N, N, 1), 0.01);
    free(first);
    free(second);
    job_close(ctx);
}
END_TEST

START_TEST(a_single_host_counts_the_bytes_that_hosts_would_send)
{
    static const char *const codecs[] = {"none", "int8", "powersgd"};
    double sent[] = {bytes_sent(MPI_COMM_WORLD, codecs[_i], 0),
                     bytes_sent(MPI_COMM_WORLD, codecs[_i], world_rank)};
    MPI_Allreduce(MPI_IN_PLACE, sent, 2, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    ck_assert_double_eq_tol(sent[0] / sent[1], 1, 0.05);
}
END_TEST

/* The amounts are those of docs/launching.md. */
START_TEST(a_rank_takes_the_shared_memory_that_the_manual_states)
{
    int hosts = _i, local_owners = world_size / hosts;
    gsq_context *ctx = job_open(ONE_HOST, "host=%d", world_rank % hosts);
    ck_assert_double_eq_tol((double)window_bytes / (1 << 20),
                            hosts == 1 ? 0.55 + 0.75 * local_owners : 2 + local_owners, 0.05);
    job_close(ctx);
}
END_TEST

START_TEST(too_little_shared_memory_falls_back_with_one_warning)
{
    shared_memory_is_full = _i == 0 && world_rank >= 5;
    windows_are_missing = _i == 1 && world_rank % 2;
    job_capture_stderr();
    gsq_context *ctx = job_open(INTERLEAVED, "none");
    char *said = job_captured_stderr();
    shared_memory_is_full = windows_are_missing = false;
    ck_assert_msg((strstr(said, _i ? "cannot share" : "/dev/shm") != NULL) ==
                      (world_rank == (_i ? 1 : 5)),
                  "%s", said);
    float *values = job_inputs(0, N);
    job_sum(ctx, "w", values, N);
    ck_assert_double_lt(job_error(values, 0, 0, N, 1), 2e-7);
    ck_assert_uint_gt(job_stats(ctx).sent_bytes, N * sizeof(float));
    free(values);
    free(said);
    job_close(ctx);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("hosts");
    TCase *cases = tcase_create("hosts");
    tcase_add_loop_test(cases, one_copy_crosses_the_network_and_all_local_owners_send_it, 0, 5);
    tcase_add_test(cases, unequal_hosts_sum_many_sizes_through_wrapping_rings);
    tcase_add_loop_test(cases, a_single_host_counts_the_bytes_that_hosts_would_send, 0, 3);
    tcase_add_loop_test(cases, a_rank_takes_the_shared_memory_that_the_manual_states, 1, 3);
    tcase_add_loop_test(cases, too_little_shared_memory_falls_back_with_one_warning, 0, 2);
    tcase_add_test(cases, a_large_call_gives_the_same_bytes_twice);
    tcase_add_loop_test(cases, a_large_call_gives_the_same_bytes_twice, INTERLEAVED, PAIRS);
    suite_add_tcase(suite, cases);
    return suite;
}
