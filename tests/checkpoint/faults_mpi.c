/* Saves and loads that fail: every rank hears why, and neither state nor file is lost. */
#include "checkpoint/support.h"
#include "core/faults/allocations.h"

#include <errno.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

const char test_rank_counts[] = "3";

static const char options[] = "dgc; matrix: powersgd";
static gsq_context *ctx;
static tape earlier, live;
static char folder[32], path[64];

/* The linker routes the library's fsync here. */
int __real_fsync(int descriptor);
int __wrap_fsync(int descriptor);
static bool disk_is_full;

int __wrap_fsync(int descriptor)
{
    if (!disk_is_full)
        return __real_fsync(descriptor);
    errno = ENOSPC;
    return -1;
}

static void step(int number)
{
    static float values[MODEL];
    fill_model(values, world_rank, number);
    reduce_model(ctx, values, GSQ_SUM);
    assert_ok(gsq_set_step(ctx, (uint64_t)number));
}

/* The file and `earlier` hold step 1, and the context and `live` step 2. */
static void set_up(void)
{
    snprintf(folder, sizeof folder, "/tmp/gsq-faults-XXXXXX");
    ck_assert(world_rank != 0 || mkdtemp(folder));
    snprintf(path, sizeof path, "%s/state", folder);
    ctx = context_on(MPI_COMM_WORLD, 2, options);
    step(1);
    assert_ok(gsq_save(ctx, path));
    earlier = record(ctx);
    assert_ok(gsq_set_loss_scale(ctx, 2));
    step(2);
    live = record(ctx);
}

static void assert_state_is(const tape *expected)
{
    tape now = record(ctx);
    ck_assert_uint_eq(now.size, expected->size);
    ck_assert(!now.size || memcmp(now.bytes, expected->bytes, now.size) == 0);
    free(now.bytes);
}

static void tear_down(void)
{
    assert_state_is(&live);
    assert_ok(gsq_load(ctx, path));
    assert_state_is(&earlier);
    assert_ok(gsq_destroy(&ctx));
    free(earlier.bytes);
    free(live.bytes);
    ck_assert_msg(world_rank != 0 || (unlink(path) == 0 && rmdir(folder) == 0), "litter");
}

START_TEST(damage_anywhere_is_refused_on_every_rank)
{
    for (size_t tenth = 1; tenth <= 10; tenth++) {
        tape cut = {earlier.bytes, earlier.size ? earlier.size * tenth / 10 - 1 : 0, 0};
        assert_fails(replay(ctx, &cut), GSQ_ERR_FORMAT, "cut off");
        if (earlier.bytes)
            earlier.bytes[cut.size] ^= 1;
        assert_fails(replay(ctx, &earlier), GSQ_ERR_FORMAT, "wrong checksum");
        if (earlier.bytes)
            earlier.bytes[cut.size] ^= 1;
    }
    tape text = {(unsigned char *)"codec=int8\n", 11, 0};
    assert_fails(replay(ctx, &text), GSQ_ERR_FORMAT, "not a gradsqueeze checkpoint");
}
END_TEST

START_TEST(bad_arguments_are_refused_on_every_rank)
{
    char missing[80];
    snprintf(missing, sizeof missing, "%s/no/such", folder);
    assert_fails(gsq_load(ctx, missing), GSQ_ERR_IO, "/no/such'");
    assert_fails(gsq_save(ctx, missing), GSQ_ERR_IO, "/no/such'");
    assert_fails(gsq_load(ctx, folder), GSQ_ERR_IO, "cannot load");
    assert_fails(gsq_save(ctx, folder), GSQ_ERR_IO, "not a regular file");
    assert_fails(gsq_save(ctx, NULL), GSQ_ERR_ARGUMENT, "path");
    assert_fails(gsq_load(ctx, ""), GSQ_ERR_ARGUMENT, "path");
    assert_fails(gsq_save_to(ctx, NULL, NULL), GSQ_ERR_ARGUMENT, "callback");
    assert_fails(gsq_load_from(ctx, NULL, NULL), GSQ_ERR_ARGUMENT, "callback");
    assert_fails((world_rank ? gsq_load : gsq_save)(ctx, path), GSQ_ERR_MISMATCH, "gsq_load");
}
END_TEST

START_TEST(limits_on_names_and_state_hold)
{
    static const char *const limits[][2] = {{"max_names=3", "raise max_names"},
                                            {"max_state=20k", "raise max_state"}};
    for (size_t i = 0; i < GSQ_COUNT_OF(limits); i++) {
        gsq_context *small = context_on(MPI_COMM_WORLD, 2, limits[i][0]);
        assert_fails(gsq_load(small, path), GSQ_ERR_MEMORY, limits[i][1]);
        ck_assert(!gsq_tensor_name(small, 0));
        assert_ok(gsq_destroy(&small));
    }
}
END_TEST

/* A limit on the size of files stands in for a full disk. */
START_TEST(a_save_that_runs_out_of_room_leaves_the_old_file)
{
    struct rlimit usual, tight;
    ck_assert(getrlimit(RLIMIT_FSIZE, &usual) == 0);
    signal(SIGXFSZ, SIG_IGN);
    for (size_t tenth = 0; tenth <= 10; tenth++) {
        tight = (struct rlimit){live.size * tenth / 10 - tenth / 10, usual.rlim_max};
        ck_assert(setrlimit(RLIMIT_FSIZE, world_rank == 0 ? &tight : &usual) == 0);
        gsq_status status = gsq_save(ctx, path);
        ck_assert(setrlimit(RLIMIT_FSIZE, &usual) == 0);
        assert_fails(status, GSQ_ERR_IO, "cannot save to");
    }
}
END_TEST

/* Network file systems accept every write, and say so only now. */
START_TEST(a_full_disk_that_shows_late_leaves_the_old_file)
{
    disk_is_full = true;
    assert_fails(gsq_save(ctx, path), GSQ_ERR_IO, strerror(ENOSPC));
    disk_is_full = false;
}
END_TEST

START_TEST(a_save_keeps_links_and_permissions)
{
    char link[80];
    struct stat file;
    snprintf(link, sizeof link, "%s/latest", folder);
    ck_assert(world_rank != 0 || (symlink("state", link) == 0 && chmod(path, 0640) == 0));
    assert_ok(gsq_save(ctx, link));
    assert_ok(gsq_load(ctx, path));
    assert_state_is(&live);
    if (world_rank == 0)
        ck_assert(stat(path, &file) == 0 && (file.st_mode & 0777) == 0640 && unlink(link) == 0);
    assert_ok(replay(ctx, &earlier));
    assert_ok(gsq_save(ctx, path));
    assert_ok(replay(ctx, &live));
}
END_TEST

/* Fails each allocation in turn on one rank, until the call gets through. Returns how many. */
static long starve(gsq_status (*call)(gsq_context *, const char *), int rank, const tape *state)
{
    for (long index = 0;; index++) {
        fail_allocation(world_rank == rank ? index : NO_ALLOCATION);
        gsq_status status = call(ctx, path);
        int reached = stop_failing_allocations();
        MPI_Bcast(&reached, 1, MPI_INT, rank, MPI_COMM_WORLD);
        if (!reached) {
            assert_ok(status);
            return index;
        }
        assert_fails(status, GSQ_ERR_MEMORY, "out of memory");
        assert_state_is(state);
    }
}

START_TEST(a_rank_without_memory_fails_all)
{
    ck_assert_int_gt(starve(gsq_load, _i, &live), 10);
    ck_assert_int_gt(starve(gsq_save, _i, &earlier), 0);
    assert_ok(replay(ctx, &live));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("checkpoint faults");
    TCase *all = tcase_create("all");
    tcase_add_checked_fixture(all, set_up, tear_down);
    tcase_add_test(all, damage_anywhere_is_refused_on_every_rank);
    tcase_add_test(all, bad_arguments_are_refused_on_every_rank);
    tcase_add_test(all, limits_on_names_and_state_hold);
    tcase_add_test(all, a_save_that_runs_out_of_room_leaves_the_old_file);
    tcase_add_test(all, a_full_disk_that_shows_late_leaves_the_old_file);
    tcase_add_test(all, a_save_keeps_links_and_permissions);
    tcase_add_loop_test(all, a_rank_without_memory_fails_all, 0, 2);
    suite_add_tcase(suite, all);
    return suite;
}
