/* Saves two states in turn, for killed-saves.sh and full-disk.sh. A ledger beside the checkpoint
 * holds the last step whose save returned. */
#include "base/clock.h"
#include "checkpoint/support.h"
#include "support/job.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <unistd.h>

const char test_rank_counts[] = "2";

enum { N = 300000 }; /* more than a frame from each rank */

static gsq_context *states[2];
static char path[PATH_MAX];
static int ledger;
static uint64_t step;

static int open_in_folder(const char *name)
{
    char file[PATH_MAX];
    snprintf(file, sizeof file, "%s/%s", getenv("SAVER_FOLDER"), name);
    int descriptor = open(file, O_RDWR | O_CREAT, 0600);
    ck_assert_int_ge(descriptor, 0);
    return descriptor;
}

static gsq_context *state_of(uint64_t number)
{
    assert_ok(gsq_set_step(states[number % 2], number));
    return states[number % 2];
}

static gsq_status save_next(void)
{
    gsq_status status = gsq_save(state_of(step + 1), path);
    step += status == GSQ_OK;
    ck_assert(world_rank != 0 || pwrite(ledger, &step, sizeof step, 0) == sizeof step);
    return status;
}

/* A save may have been whole just before the kill. */
static void assert_last_save_loads(uint64_t most_ahead)
{
    uint64_t promised = step;
    gsq_context *ctx = job_open(FLAT, "onebit");
    assert_ok(gsq_load(ctx, path));
    assert_ok(gsq_get_step(ctx, &step));
    ck_assert_uint_le(step - promised, most_ahead);
    tape loaded = record(ctx), expected = record(state_of(step));
    ck_assert_uint_eq(loaded.size, expected.size);
    ck_assert(!loaded.size || memcmp(loaded.bytes, expected.bytes, loaded.size) == 0);
    free(loaded.bytes);
    free(expected.bytes);
    job_close(ctx);
}

static void set_up(void)
{
    ck_assert_ptr_nonnull(getenv("SAVER_FOLDER"));
    snprintf(path, sizeof path, "%s/state", getenv("SAVER_FOLDER"));
    for (int i = 0; i < 2; i++) {
        float *values = job_inputs(i, N);
        states[i] = job_open(FLAT, "onebit");
        job_sum(states[i], "w", values, N);
        free(values);
    }
    ledger = open_in_folder("ledger");
    if (pread(ledger, &step, sizeof step, 0) > 0)
        assert_last_save_loads(1);
}

static void tear_down(void)
{
    job_close(states[0]);
    job_close(states[1]);
}

static void be_killed_in(double seconds)
{
    long nanoseconds = 1 + (long)(seconds * 1e9), second = 1000000000;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec when = {.it_value = {nanoseconds / second, nanoseconds % second}};
    timer_t timer;
    ck_assert(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 &&
              timer_settime(timer, 0, &when, NULL) == 0);
}

/* Mostly rank 0, which writes. */
START_TEST(saves_until_it_is_killed)
{
    const char *text = getenv("SAVER_SEED");
    uint64_t seed = text ? strtoull(text, NULL, 10) : 0;
    double start = gsq_now();
    assert_ok(save_next());
    if (world_rank == (seed % 4 == 1))
        be_killed_in(2 * (gsq_now() - start) * random_uniform(seed, 0));
    gsq_status status;
    while ((status = save_next()) == GSQ_OK)
        continue;
    ck_assert_msg(status == GSQ_ERR_MPI, "%s", gsq_last_error());
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}
END_TEST

START_TEST(saves_again)
{
    ck_assert_uint_gt(step, 0);
    assert_ok(save_next());
}
END_TEST

/* Fills the disk, and gives it back bit by bit until a save fits. */
START_TEST(a_full_disk_keeps_the_last_save)
{
    enum { BIT = 200000, MOST_BITS = 100 };
    static const char zeros[BIT];
    int ballast = open_in_folder("ballast"), bits = 0, refusals = 0;
    assert_ok(save_next());
    while (world_rank == 0 && write(ballast, zeros, BIT) == BIT)
        ck_assert_int_lt(++bits, MOST_BITS);
    for (gsq_status status; (status = save_next()) != GSQ_OK; refusals++) {
        assert_fails(status, GSQ_ERR_IO, strerror(ENOSPC));
        assert_last_save_loads(0);
        ck_assert(world_rank != 0 || ftruncate(ballast, (off_t)--bits * BIT) == 0);
    }
    ck_assert_int_gt(refusals, 5);
    assert_last_save_loads(0);
    close(ballast);
}
END_TEST

static void add_case(Suite *suite, const char *name, const TTest *test)
{
    TCase *one = tcase_create(name);
    tcase_add_checked_fixture(one, set_up, tear_down);
    tcase_add_test(one, test);
    suite_add_tcase(suite, one);
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("saver");
    add_case(suite, "killed", saves_until_it_is_killed);
    add_case(suite, "recovers", saves_again);
    add_case(suite, "full", a_full_disk_keeps_the_last_save);
    return suite;
}
