/* Sums that are outstanding together share their round trips, and a check has none of its own. The
 * drop-in is linked in, so that the linker can route its messages and its polls of the library
 * here. A test that holds something back would hang if a sum had to wait for it. */
#include "core/request.h"
#include "dropin/compress/communicator.h"
#include "support/parallel.h"
#include "support/random.h"

#include <gradsqueeze/hint.h>

#include <math.h>
#include <sched.h>
#include <stdlib.h>

const char test_rank_counts[] = "2 3";

enum { COUNT = 1000, SUMS = 40 };
enum { INT8 = COUNT, ROT2 = INT8 - 1, ONEBIT = INT8 - 2, REFUSED = INT8 - 3, AUTO = INT8 - 4 };
enum { TOPK = INT8 - 5 }; /* without feedback */

__attribute__((constructor)) static void set_options(void)
{
    setenv("GSQ_DROPIN_OPTIONS",
           "int8, min_size=100, report=off, progress=thread, topology=flat;"
           "*/999/*: rot2; */998/*: onebit; hinted*: onebit; */996/*: auto;"
           "*/995/*: topk, ratio=0.1, feedback=off",
           1);
}

/* ---- What the drop-in does ---- */

__typeof__(MPI_Isend) __wrap_MPI_Isend, __real_MPI_Isend;
__typeof__(gsq_request_enqueue) __wrap_gsq_request_enqueue, __real_gsq_request_enqueue;
__typeof__(gsq_progress_poll) __wrap_gsq_progress_poll, __real_gsq_progress_poll;
__typeof__(PMPI_Iallreduce) __wrap_PMPI_Iallreduce, __real_PMPI_Iallreduce;

static atomic_int samples_sent, other_messages, queued, given_to_mpi;
static atomic_ullong calls_with_messages; /* a bit for the tags of each */
static atomic_bool library_is_held;
static atomic_bool tell_of_overlap;  /* the other ranks, once a sample and a call have left */
static atomic_int deadlines_to_miss; /* by a predicted call */

int __wrap_MPI_Isend(const void *data, int count, MPI_Datatype type, int peer, int tag,
                     MPI_Comm comm, MPI_Request *request)
{
    ++*(count == sizeof(gsq_sample) ? &samples_sent : &other_messages);
    if (count != sizeof(gsq_sample))
        calls_with_messages |= 1ULL << tag / GSQ_CALL_TAGS % 64;
    if (samples_sent && other_messages && atomic_exchange(&tell_of_overlap, false))
        for (int rank = 0; rank < world_rank; rank++)
            PMPI_Send(NULL, 0, MPI_INT, rank, 0, MPI_COMM_WORLD);
    return __real_MPI_Isend(data, count, type, peer, tag, comm, request);
}

int __wrap_PMPI_Iallreduce(const void *send, void *recv, int count, MPI_Datatype type, MPI_Op op,
                           MPI_Comm comm, MPI_Request *request)
{
    given_to_mpi++;
    return __real_PMPI_Iallreduce(send, recv, count, type, op, comm, request);
}

/* One rank refuses sums of one count, as for lack of memory. */
void __wrap_gsq_request_enqueue(gsq_context *ctx, gsq_request *request)
{
    if (world_rank == 1 && request->call.terms && request->call.tensors->shape[0] == REFUSED)
        request->call.status = GSQ_FAIL(GSQ_ERR_MEMORY, "the test refuses this sum");
    queued++;
    __real_gsq_request_enqueue(ctx, request);
}

/* As if the wait had outlasted the timeout, and the pings that come before it. */
static void miss_deadline(gsq_progress *progress, const gsq_request *request)
{
    gsq_watchdog *watchdog = &progress->watchdog;
    watchdog->timeout = 1e-9;
    watchdog->since = watchdog->polled = watchdog->pinged = -1;
    __real_gsq_progress_poll(progress, request);
    watchdog->timeout = 0;
    deadlines_to_miss = request->done ? 0 : deadlines_to_miss - 1;
}

void __wrap_gsq_progress_poll(gsq_progress *progress, const gsq_request *request)
{
    if (deadlines_to_miss)
        miss_deadline(progress, request);
    else if (!library_is_held)
        __real_gsq_progress_poll(progress, request);
}

static void reset_counts(void)
{
    samples_sent = other_messages = queued = given_to_mpi = 0;
    calls_with_messages = 0;
    PMPI_Barrier(MPI_COMM_WORLD);
}

/* ---- A program ---- */

static float inputs[SUMS][COUNT], results[SUMS][COUNT];
static MPI_Request requests[SUMS];
static MPI_Comm comm;

/* Random numbers depend on the communicator's id and label, so each gets the same once its
 * context exists. */
static void open_comm(void)
{
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    random_fill(inputs[0], COUNT / 2, (uint64_t)world_rank);
    MPI_Allreduce(inputs[0], results[0], COUNT / 2, MPI_FLOAT, MPI_SUM, comm);
    gsq_communicator_find(comm)->id = 1000;
    strcpy(gsq_communicator_find(comm)->label, "test");
}

static void close_comm(void)
{
    MPI_Comm_free(&comm);
}

static void fill(int sum, int step, bool weights)
{
    random_fill(inputs[sum], COUNT,
                weights ? 0 : gsq_mix((uint64_t)step * SUMS + sum, (uint64_t)world_rank + 1));
}

static void post(int sum, int count)
{
    MPI_Iallreduce(inputs[sum], results[sum], count, MPI_FLOAT, MPI_SUM, comm, &requests[sum]);
}

static void end_step(void)
{
    MPI_Status statuses[SUMS];
    MPI_Waitall(SUMS, requests, statuses);
    MPI_Allreduce(MPI_IN_PLACE, &(float){0}, 1, MPI_FLOAT, MPI_SUM, comm);
}

static void post_step(int step, int count, bool weights)
{
    for (int sum = 0; sum < SUMS; sum++) {
        fill(sum, step, weights);
        post(sum, count);
    }
}

static void train(int steps, int count, bool weights)
{
    for (int step = 0; step < steps; step++) {
        post_step(step, count, weights);
        end_step();
    }
}

/* Relative and squared. The result must be the same on all ranks. */
static double error_of(int sum, int count)
{
    float other[COUNT];
    double error = 0, size = 0;
    PMPI_Allreduce(results[sum], other, count, MPI_FLOAT, MPI_MAX, MPI_COMM_WORLD);
    ck_assert_mem_eq(results[sum], other, (size_t)count * sizeof(float));
    PMPI_Allreduce(inputs[sum], other, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < count; i++) {
        error += pow(results[sum][i] - other[i], 2);
        size += pow(other[i], 2);
    }
    return error / size;
}

static const double rounding = 1e-12;
static const int counts[] = {INT8, ONEBIT};

static bool is_last_rank(void)
{
    return world_rank == world_size - 1;
}

/* ---- Tests ---- */

/* No other rank posts until the last has sent all its samples. */
START_TEST(samples_do_not_wait_for_each_other)
{
    train(5, counts[_i], false);
    reset_counts();
    if (is_last_rank())
        post_step(5, counts[_i], false);
    while (is_last_rank() && samples_sent < SUMS)
        sched_yield();
    PMPI_Barrier(MPI_COMM_WORLD);
    if (!is_last_rank())
        post_step(5, counts[_i], false);
    end_step();
    for (int sum = 0; sum < SUMS; sum++)
        ck_assert_double_gt(error_of(sum, counts[_i]), rounding);
}
END_TEST

/* No other rank's library gets a turn until the last has sent a message for every call. */
START_TEST(calls_to_the_library_run_together)
{
    train(6, counts[_i], false);
    reset_counts();
    library_is_held = !is_last_rank();
    post_step(6, counts[_i], false);
    while (is_last_rank() && __builtin_popcountll(calls_with_messages) < SUMS)
        sched_yield();
    PMPI_Barrier(MPI_COMM_WORLD);
    library_is_held = false;
    end_step();
    ck_assert_int_eq(queued, SUMS);
}
END_TEST

/* The other ranks come only once the last has sent both its sample and a message of the library's.
 */
START_TEST(a_blocking_sum_starts_while_its_sample_travels)
{
    enum { LAYERS = 3, STEPS = 12 };
    const char *const names[LAYERS] = {"hinted.a", "hinted.b", "hinted.c"};
    int count = counts[_i % 2];
    for (int call = 0; call < STEPS * LAYERS; call++) {
        bool steady = call >= (STEPS - 1) * LAYERS;
        fill(0, call, false);
        if (call % LAYERS == 0)
            MPI_Allreduce(MPI_IN_PLACE, &(float){0}, 1, MPI_FLOAT, MPI_SUM, comm);
        reset_counts();
        tell_of_overlap = steady && is_last_rank();
        if (steady && !is_last_rank())
            PMPI_Recv(NULL, 0, MPI_INT, world_size - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        gsq_hint(_i == 2 ? names[call % LAYERS] : NULL, 0, NULL);
        MPI_Allreduce(inputs[0], results[0], count, MPI_FLOAT, MPI_SUM, comm);
        ck_assert_int_eq(queued, 1);
        ck_assert_double_gt(error_of(0, count), rounding);
    }
}
END_TEST

/* No other rank posts until MPI has the last rank's sum, whether or not that is checked. */
START_TEST(a_routine_check_does_not_delay_an_exact_sum)
{
    int checks = 0;
    train(2, INT8, true);
    while (checks < 2) {
        reset_counts();
        if (is_last_rank())
            post(0, INT8);
        while (is_last_rank() && !given_to_mpi)
            sched_yield();
        PMPI_Barrier(MPI_COMM_WORLD);
        if (!is_last_rank())
            post(0, INT8);
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        checks += samples_sent > 0;
        ck_assert_double_lt(error_of(0, INT8), rounding);
    }
}
END_TEST

/* The last rank might be saving a checkpoint. */
START_TEST(a_predicted_sum_waits_for_a_late_rank_beyond_the_timeout)
{
    train(1, INT8, false);
    deadlines_to_miss = world_rank == 0 ? 5 : 0;
    if (!is_last_rank())
        post(0, INT8);
    while (deadlines_to_miss)
        sched_yield();
    PMPI_Barrier(MPI_COMM_WORLD);
    ck_assert_int_eq(gsq_communicator_find(comm)->ctx->progress.failure, GSQ_OK);
    if (is_last_rank())
        post(0, INT8);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    ck_assert_double_gt(error_of(0, INT8), rounding);
}
END_TEST

/* Plug-ins and the timeline see this number. */
START_TEST(sums_that_share_a_name_count_its_steps)
{
    train(2, INT8, false);
    gsq_table *table = &gsq_communicator_find(comm)->ctx->store.table;
    ck_assert_uint_eq(gsq_table_find(table, "test/1000/any")->state.step, 2 * (size_t)SUMS);
}
END_TEST

/* Each rank predicts by its own hint, which may be another known one, a new one or none. */
START_TEST(hints_may_change_under_a_prediction)
{
    const char *const others[] = {"hinted.b", "hinted.new", NULL};
    for (int call = 0; call < 12; call++) {
        bool differs = call == 6, changes = call == 9;
        fill(0, call, false);
        gsq_hint(changes || (differs && is_last_rank()) ? others[_i]
                 : call < 2                             ? others[0]
                                                        : "hinted.a",
                 0, NULL);
        post(0, INT8);
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        ck_assert_int_eq(error_of(0, INT8) < rounding, differs);
    }
}
END_TEST

/* Every other sum is in place, where a wrong prediction must leave the input as it was. */
static void start_sum(int sum, int count, bool blocking)
{
    const void *send = sum % 2 ? MPI_IN_PLACE : inputs[sum];
    if (send == MPI_IN_PLACE)
        memcpy(results[sum], inputs[sum], sizeof results[sum]);
    requests[sum] = MPI_REQUEST_NULL;
    if (blocking)
        MPI_Allreduce(send, results[sum], count, MPI_FLOAT, MPI_SUM, comm);
    else
        MPI_Iallreduce(send, results[sum], count, MPI_FLOAT, MPI_SUM, comm, &requests[sum]);
}

/* Gradients of two counts and refused sums, among which weights and Inf turn up unannounced. */
static uint64_t run_surprises(int count, int waiting_ranks, bool blocking)
{
    uint64_t hash = 0;
    open_comm();
    for (int step = 0; step < 9; step++) {
        int sizes[SUMS];
        bool exact[SUMS], infinite[SUMS];
        for (int sum = 0; sum < SUMS; sum++) {
            uint64_t chance = step > 4 ? gsq_mix((uint64_t)step, (uint64_t)sum) % 16 : 2;
            sizes[sum] = sum % 13 == 12 ? REFUSED : sum % 5 ? count : INT8;
            exact[sum] = chance == 0 || sizes[sum] == REFUSED;
            infinite[sum] = chance == 1 && step == 6;
            fill(sum, step, chance == 0);
            for (int i = 0; infinite[sum] && i < COUNT; i++)
                inputs[sum][i] = INFINITY;
            start_sum(sum, sizes[sum], blocking);
            if (world_rank < waiting_ranks)
                MPI_Wait(&requests[sum], MPI_STATUS_IGNORE);
        }
        end_step();
        for (int sum = 0; sum < SUMS; sum++) {
            if (infinite[sum])
                ck_assert(isinf(results[sum][0]));
            else if (exact[sum])
                ck_assert_double_lt(error_of(sum, sizes[sum]), rounding);
            else /* MPI adds in another order if it blocks */
                hash = step == 6 ? hash : gsq_hash(results[sum], sizes[sum] * sizeof(float), hash);
        }
    }
    close_comm();
    return hash;
}

START_TEST(results_do_not_depend_on_what_is_outstanding)
{
    int count = (int[]){ROT2, ONEBIT, TOPK}[_i];
    uint64_t blocking = run_surprises(count, 0, true);
    ck_assert_uint_eq(run_surprises(count, 0, false), blocking);
    ck_assert_uint_eq(run_surprises(count, 1, false), blocking);
}
END_TEST

/* Whichever way wins, the ranks change ways at the same sums, though only rank 0 waits for each. */
START_TEST(a_trial_takes_both_ways_on_all_ranks_alike)
{
    int by_library = 0, by_mpi = 0;
    gsq_job.has_trials = true;
    for (int step = 0; step < 20; step++) {
        reset_counts();
        for (int sum = 0; sum < SUMS; sum++) {
            fill(sum, step, false);
            post(sum, AUTO);
            if (world_rank == 0 && step % 3 == 0)
                MPI_Wait(&requests[sum], MPI_STATUS_IGNORE);
        }
        end_step();
        by_library += queued == SUMS;
        by_mpi += given_to_mpi == SUMS && !samples_sent;
        ck_assert_double_lt(error_of(step, AUTO), 0.05 * 0.05);
    }
    gsq_job.has_trials = false;
    ck_assert_int_ge(by_library, GSQ_TRIAL_TURNS);
    ck_assert_int_ge(by_mpi, GSQ_TRIAL_TURNS);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("drop-in round trips");
    TCase *tests = tcase_create("sharing");
    tcase_add_checked_fixture(tests, open_comm, close_comm);
    tcase_add_loop_test(tests, samples_do_not_wait_for_each_other, 0, 2);
    tcase_add_loop_test(tests, calls_to_the_library_run_together, 0, 2);
    tcase_add_loop_test(tests, a_blocking_sum_starts_while_its_sample_travels, 0, 3);
    tcase_add_test(tests, a_routine_check_does_not_delay_an_exact_sum);
    tcase_add_test(tests, a_predicted_sum_waits_for_a_late_rank_beyond_the_timeout);
    tcase_add_test(tests, sums_that_share_a_name_count_its_steps);
    tcase_add_loop_test(tests, hints_may_change_under_a_prediction, 0, 3);
    tcase_add_test(tests, a_trial_takes_both_ways_on_all_ranks_alike);
    suite_add_tcase(suite, tests);

    tests = tcase_create("timing");
    tcase_add_loop_test(tests, results_do_not_depend_on_what_is_outstanding, 0, 3);
    suite_add_tcase(suite, tests);
    return suite;
}
