/* One rank stalls in the middle of a call until all others have given up and destroyed the context.
 * Then it goes on, alone. Wherever that happens, every rank must time out and none may hang. */
#include "core/context.h"
#include "core/faults/ambush.h"
#include "core/faults/life.h"

const char test_rank_counts[] = "3";

enum { NEWS_TAG = 1 };

static gsq_context *watched;
static int victim;
static bool has_stalled;

/* A context that has timed out keeps the buffers that MPI may still use. */
INTERPOSED int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void)
{
    return 1;
}

/* The timeout starts with the stall, so that a busy machine cannot set it off earlier. */
static void start_timeout(void)
{
    has_stalled = true;
    watched->progress.watchdog.timeout = 0.02;
}

static void stall(void)
{
    for (int rank = 0; rank < world_size; rank++)
        if (rank != victim)
            MPI_Send(NULL, 0, MPI_BYTE, rank, NEWS_TAG, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    start_timeout();
}

/* A waiting rank calls this now and then. */
INTERPOSED int MPI_Iprobe(int source, int tag, MPI_Comm comm, int *flag, MPI_Status *status)
{
    PMPI_Iprobe(victim, NEWS_TAG, MPI_COMM_WORLD, flag, MPI_STATUS_IGNORE);
    if (*flag) {
        MPI_Recv(NULL, 0, MPI_BYTE, victim, NEWS_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        start_timeout();
    }
    return PMPI_Iprobe(source, tag, comm, flag, status);
}

/* The library cannot, without all ranks, and hundreds of them would fill the memory. */
static void free_window(MPI_Win window)
{
    if (window == MPI_WIN_NULL)
        return;
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

/* Returns whether the call lasted until that moment. A rank that got all it needed from the victim
 * finishes the call, and times out in the next. */
static bool survives_stall(layout where, life_call call, long moment)
{
    life self = {.where = where};
    life_run(&self, LIFE_CREATE, call);
    MPI_Win window = self.ctx->hosts.window.is_open ? self.ctx->hosts.window.handle : MPI_WIN_NULL;
    watched = self.ctx;
    has_stalled = false;
    MPI_Barrier(MPI_COMM_WORLD);
    ambush_set(moment, world_rank == victim ? stall : NULL);
    gsq_status status = life_make(&self, call);
    ambush_set(0, NULL);
    if (status == GSQ_OK)
        status = life_make(&self, LIFE_DESTROY);
    if (!has_stalled) {
        assert_ok(status);
        return false;
    }
    assert_fails(status, GSQ_ERR_TIMEOUT, world_rank == victim ? "has waited" : "not arrived");
    assert_ok(life_make(&self, LIFE_DESTROY));
    if (world_rank != victim)
        MPI_Barrier(MPI_COMM_WORLD);
    free_window(window);
    return true;
}

static void stall_throughout(layout where, life_call call, long growth)
{
    long moment = 0;
    while (survives_stall(where, call, moment))
        moment += 1 + moment * growth / 100;
    ck_assert_int_gt(moment, 0);
}

START_TEST(a_stall_in_a_reduction_ends_in_a_timeout)
{
    victim = _i % world_size;
    stall_throughout(_i, LIFE_MODEL, job_is_full() ? 10 : 400);
}
END_TEST

START_TEST(a_stall_in_a_checkpoint_ends_in_a_timeout)
{
    victim = world_size - 1;
    stall_throughout(INTERLEAVED, _i ? LIFE_LOAD : LIFE_SAVE, 50);
}
END_TEST

START_TEST(a_stall_in_any_call_ends_in_a_timeout)
{
    for (victim = 0; victim < world_size; victim++)
        stall_throughout((layout)((_i + victim) % LAYOUTS), _i, 50);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("stalls");
    TCase *cases = tcase_create("stalls");
    tcase_add_loop_test(cases, a_stall_in_a_reduction_ends_in_a_timeout, 0,
                        job_is_full() ? LAYOUTS : GRID);
    tcase_add_loop_test(cases, a_stall_in_a_checkpoint_ends_in_a_timeout, 0, 1 + job_is_full());
    if (job_is_full())
        tcase_add_loop_test(cases, a_stall_in_any_call_ends_in_a_timeout, LIFE_MODEL, LIFE_DESTROY);
    suite_add_tcase(suite, cases);
    return suite;
}
