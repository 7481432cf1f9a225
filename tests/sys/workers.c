#include "sys/workers.h"

#include "base/numbers.h"
#include "support/suite.h"

#include <fenv.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <unistd.h>

enum { MOST_WORKERS = 5, LONGEST_LOOP = 40 };

static gsq_machine *machine;

static void open_machine(void)
{
    assert_ok(gsq_machine_open(&machine));
}

static void close_machine(void)
{
    gsq_machine_close(machine);
}

/* Plain counters, so that ThreadSanitizer sees any missing ordering. */
typedef struct {
    size_t visits[LONGEST_LOOP];
    size_t by_worker[MOST_WORKERS];
} counters;

static void visit(void *argument, size_t index, size_t worker)
{
    counters *counts = argument;
    counts->visits[index]++;
    counts->by_worker[worker]++;
}

START_TEST(every_index_runs_once)
{
    size_t count = (size_t)_i, wrong = 0;
    gsq_workers *workers;
    assert_ok(gsq_workers_create(machine, count, &workers));
    ck_assert_uint_eq(gsq_workers_count(workers), count);
    for (size_t round = 0; round < 5000; round++) {
        counters counts = {0};
        size_t n = gsq_mix(count, round) % (LONGEST_LOOP + 1), total = 0;
        if (round % 500 == 0)
            usleep(300); /* long enough for the workers to fall asleep */
        gsq_workers_run(workers, n, visit, &counts);
        for (size_t i = 0; i < LONGEST_LOOP; i++)
            wrong += counts.visits[i] != (i < n);
        for (size_t worker = 0; worker < count; worker++)
            total += counts.by_worker[worker];
        wrong += total != n;
    }
    ck_assert_uint_eq(wrong, 0);
    gsq_workers_destroy(workers);
}
END_TEST

typedef struct {
    pthread_barrier_t all_here;
    float rounded[MOST_WORKERS];
    bool hears_signals[MOST_WORKERS], finished[MOST_WORKERS];
    cpu_set_t cpus[MOST_WORKERS];
} meeting;

/* The barrier gives each worker exactly one index. */
static void meet(void *argument, size_t index, size_t worker)
{
    meeting *room = argument;
    pthread_barrier_wait(&room->all_here);
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, NULL, &blocked);
    room->hears_signals[worker] = !sigismember(&blocked, SIGUSR1);
    sched_getaffinity(0, sizeof(cpu_set_t), &room->cpus[worker]);
    volatile float tiny = 1e-20F;
    room->rounded[worker] = 1 + tiny;
    if (worker != 0)
        usleep(2000); /* the caller must wait asleep */
    room->finished[index] = true;
}

START_TEST(all_workers_take_part_in_a_clean_state)
{
    gsq_workers *workers;
    fesetround(FE_UPWARD);
    assert_ok(gsq_workers_create(machine, MOST_WORKERS, &workers));
    fesetround(FE_TONEAREST);
    usleep(2000);

    meeting room = {0};
    pthread_barrier_init(&room.all_here, NULL, MOST_WORKERS);
    gsq_workers_run(workers, MOST_WORKERS, meet, &room);
    for (size_t i = 0; i < MOST_WORKERS; i++) {
        ck_assert(room.finished[i]);
        ck_assert_float_eq(room.rounded[i], 1);
        ck_assert_int_eq(room.hears_signals[i], i == 0);
    }
    pthread_barrier_destroy(&room.all_here);
    gsq_workers_destroy(workers);
}
END_TEST

START_TEST(a_helper_keeps_off_the_callers_cpu_if_it_has_another)
{
    gsq_workers *workers;
    meeting room = {0};
    cpu_set_t given, one;
    hwloc_cpuset_t helpers = hwloc_bitmap_alloc();
    gsq_machine_helper_cpus(machine, 1, helpers);
    assert_ok(gsq_workers_create(machine, 2, &workers));
    ck_assert_int_eq(sched_getaffinity(0, sizeof given, &given), 0);
    pthread_barrier_init(&room.all_here, NULL, 2);
    const int ends[] = {hwloc_bitmap_first(helpers), hwloc_bitmap_last(helpers)};
    for (size_t i = 0; i < GSQ_COUNT_OF(ends); i++) {
        CPU_ZERO(&one);
        CPU_SET((size_t)ends[i], &one);
        ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);
        gsq_workers_run(workers, 2, meet, &room);
        ck_assert_int_eq(CPU_ISSET((size_t)ends[i], &room.cpus[1]) != 0, ends[0] == ends[1]);
    }
    sched_setaffinity(0, sizeof given, &given);
    pthread_barrier_destroy(&room.all_here);
    gsq_workers_destroy(workers);
    hwloc_bitmap_free(helpers);
}
END_TEST

START_TEST(a_count_out_of_range_is_refused)
{
    gsq_workers *workers = NULL;
    assert_fails(gsq_workers_create(machine, 0, &workers), GSQ_ERR_ARGUMENT, "1 to 1024");
    assert_fails(gsq_workers_create(machine, SIZE_MAX, &workers), GSQ_ERR_ARGUMENT, "1 to 1024");
    ck_assert_ptr_null(workers);
    gsq_workers_destroy(workers);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("workers");
    TCase *tests = tcase_create("workers");
    tcase_add_checked_fixture(tests, open_machine, close_machine);
    tcase_add_loop_test(tests, every_index_runs_once, 1, MOST_WORKERS + 1);
    tcase_add_test(tests, all_workers_take_part_in_a_clean_state);
    tcase_add_test(tests, a_helper_keeps_off_the_callers_cpu_if_it_has_another);
    tcase_add_test(tests, a_count_out_of_range_is_refused);
    suite_add_tcase(suite, tests);
    return suite;
}
