/* What the MPI standard allows, but the MPIs at hand rarely do, played through PMPI. */
#include "core/context.h"
#include "support/parallel.h"
#include "transport/over_mpi.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

const char test_rank_counts[] = "2 3";

static bool probes_lag, windows_are_separate, waits_fail, cancels_fail;
static atomic_long unreceived; /* empty messages */
static atomic_int allocating_threads, overlapping_allocations;
static _Thread_local void *last_receive_buffer;

/* MPI 3 passes a communicator's hints on to its duplicate; MPI 4 does not. */
int MPI_Comm_dup(MPI_Comm comm, MPI_Comm *duplicate)
{
    MPI_Info hints;
    PMPI_Comm_get_info(comm, &hints);
    int code = PMPI_Comm_dup_with_info(comm, hints, duplicate);
    PMPI_Info_free(&hints);
    return code;
}

/* A probe need only succeed eventually. */
int MPI_Iprobe(int source, int tag, MPI_Comm comm, int *found, MPI_Status *status)
{
    static unsigned calls;
    *found = 0;
    return probes_lag && ++calls % 7 ? MPI_SUCCESS : PMPI_Iprobe(source, tag, comm, found, status);
}

int MPI_Isend(const void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    unreceived += tag == GSQ_TAG_PING || tag == GSQ_TAG_PONG;
    return PMPI_Isend(data, count, type, peer, tag, comm, request);
}

int MPI_Recv(void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
             MPI_Status *status)
{
    unreceived -= tag == GSQ_TAG_PING || tag == GSQ_TAG_PONG;
    return PMPI_Recv(data, count, type, peer, tag, comm, status);
}

int MPI_Win_get_attr(MPI_Win window, int key, void *value, int *found)
{
    static int separate = MPI_WIN_SEPARATE;
    int code = PMPI_Win_get_attr(window, key, value, found);
    if (windows_are_separate && key == MPI_WIN_MODEL)
        *(int **)value = &separate;
    return code;
}

/* Not every MPI survives two of these at once. The pause gives another thread the time to try. */
int MPI_Win_allocate_shared(MPI_Aint size, int unit, MPI_Info info, MPI_Comm comm, void *base,
                            MPI_Win *window)
{
    overlapping_allocations += allocating_threads++ > 0;
    usleep(20000);
    int code = PMPI_Win_allocate_shared(size, unit, info, comm, base, window);
    allocating_threads--;
    return code;
}

int MPI_Irecv(void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    last_receive_buffer = data;
    return PMPI_Irecv(data, count, type, peer, tag, comm, request);
}

int MPI_Waitsome(int count, MPI_Request requests[], int *finished, int indices[],
                 MPI_Status statuses[])
{
    return waits_fail ? MPI_ERR_OTHER : PMPI_Waitsome(count, requests, finished, indices, statuses);
}

/* A transfer that has begun cannot be cancelled. */
int MPI_Cancel(MPI_Request *request)
{
    return cancels_fail ? MPI_SUCCESS : PMPI_Cancel(request);
}

static bool allows_overtaking(MPI_Comm comm)
{
    char value[8] = "";
    int found;
    MPI_Info hints;
    MPI_Comm_get_info(comm, &hints);
    MPI_Info_get(hints, "mpi_assert_allow_overtaking", sizeof value - 1, value, &found);
    MPI_Info_free(&hints);
    return found && strcmp(value, "true") == 0;
}

START_TEST(the_callers_assertions_do_not_bind_the_library)
{
    MPI_Info hints;
    MPI_Comm comm;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "mpi_assert_allow_overtaking", "true");
    MPI_Comm_dup_with_info(MPI_COMM_WORLD, hints, &comm);
    MPI_Info_free(&hints);
    gsq_context *ctx;
    assert_ok(gsq_create(comm, NULL, &ctx));
    ck_assert(!allows_overtaking(ctx->world.comm));
    assert_ok(gsq_destroy(&ctx));
    MPI_Comm_free(&comm);
}
END_TEST

/* MPI reuses a freed communicator's context, and would deliver them to the next one. */
START_TEST(no_signal_outlives_its_context)
{
    gsq_context *ctx;
    assert_ok(gsq_create(MPI_COMM_WORLD, "stall=40ms", &ctx));
    probes_lag = true;
    /* The last rank comes only when it has been pinged, and some more often. */
    if (world_rank == world_size - 1) {
        MPI_Probe(MPI_ANY_SOURCE, GSQ_TAG_PING, ctx->world.comm, MPI_STATUS_IGNORE);
        usleep(100000);
    }
    assert_ok(gsq_destroy(&ctx));
    probes_lag = false;
    long balance = unreceived;
    MPI_Allreduce(MPI_IN_PLACE, &balance, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    ck_assert_int_eq(balance, 0);
}
END_TEST

START_TEST(only_unified_windows_are_shared)
{
    gsq_context *ctx;
    float value = 1;
    windows_are_separate = _i;
    assert_ok(gsq_create(MPI_COMM_WORLD, NULL, &ctx));
    windows_are_separate = false;
    ck_assert(ctx->hosts.shared == !_i);
    assert_ok(gsq_allreduce(ctx, NULL, MPI_IN_PLACE, &value, 1, GSQ_F32, GSQ_SUM));
    ck_assert(value == (float)world_size);
    assert_ok(gsq_destroy(&ctx));
}
END_TEST

/* A call on several requests returns only MPI_ERR_IN_STATUS. */
START_TEST(a_failed_transfer_names_its_own_cause)
{
    gsq_group group;
    gsq_transport transport = {0};
    char sent[64] = "", received[8];
    size_t pending = 0;
    assert_ok(gsq_group_duplicate(MPI_COMM_WORLD, &group));
    assert_ok(gsq_transport_reserve(&transport, 1));
    /* Some MPIs raise the error there. */
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (world_rank == 0)
        MPI_Send(sent, sizeof sent, MPI_BYTE, 1, 0, group.comm);
    if (world_rank == 1) {
        bool moved;
        gsq_transport_receive(&transport, &group, 0, 0, received, sizeof received, &pending);
        assert_fails(gsq_transport_poll(&transport, true, &moved), GSQ_ERR_MPI, "truncated");
        ck_assert(gsq_transport_abandon(&transport));
    }
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    gsq_transport_free(&transport);
    MPI_Comm_free(&group.comm);
}
END_TEST

static void *create_and_destroy(void *comm)
{
    for (int round = 0; round < 3; round++) {
        gsq_context *ctx;
        assert_ok(gsq_create(*(MPI_Comm *)comm, NULL, &ctx));
        ck_assert(ctx->hosts.shared);
        assert_ok(gsq_destroy(&ctx));
    }
    return NULL;
}

/* The communicators have opposite orders. The second time, rank 0 has no thread, and takes the two
 * in turn while the others wait in both. */
START_TEST(a_process_allocates_one_window_at_a_time)
{
    MPI_Comm comms[2];
    pthread_t thread;
    MPI_Comm_split(MPI_COMM_WORLD, 0, world_rank, &comms[0]);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -world_rank, &comms[1]);
    bool has_thread = _i == 0 || world_rank != 0;
    ck_assert(!has_thread || pthread_create(&thread, NULL, create_and_destroy, &comms[1]) == 0);
    create_and_destroy(&comms[0]);
    if (has_thread)
        pthread_join(thread, NULL);
    else
        create_and_destroy(&comms[1]);
    ck_assert_int_eq(overlapping_allocations, 0);
    MPI_Comm_free(&comms[0]);
    MPI_Comm_free(&comms[1]);
}
END_TEST

enum { LATER_TAG = 1000 };

/* Lets rank 1 propose, with the stack that the failed negotiation used filled anew. */
static __attribute__((noinline)) void assert_late_proposal_spares_the_stack(const gsq_group *pair)
{
    static const char zeros[2 * sizeof(gsq_negotiation)];
    char stack[sizeof zeros] = {0};
    const gsq_proposal *proposal = last_receive_buffer;
    MPI_Send(NULL, 0, MPI_BYTE, 1, LATER_TAG, pair->comm);
    MPI_Recv(stack, 1, MPI_BYTE, 1, LATER_TAG, pair->comm, MPI_STATUS_IGNORE);
    ck_assert(memcmp(stack, zeros, sizeof zeros) == 0);
    ck_assert_int_eq(proposal->rank[0], 1);
}

START_TEST(a_failed_negotiation_leaves_mpi_its_buffers)
{
    static const void *volatile kept; /* so that it does not count as a leak */
    MPI_Comm comm;
    MPI_Comm_split(MPI_COMM_WORLD, world_rank < 2, 0, &comm);
    gsq_group pair = gsq_group_of(comm);
    if (world_rank == 0) {
        waits_fail = cancels_fail = true;
        assert_fails(gsq_negotiate(&pair, GSQ_OK, ""), GSQ_ERR_MPI, "transfer");
        waits_fail = cancels_fail = false;
        kept = last_receive_buffer;
        assert_late_proposal_spares_the_stack(&pair);
        (void)kept;
    } else if (world_rank == 1) {
        MPI_Recv(NULL, 0, MPI_BYTE, 0, LATER_TAG, pair.comm, MPI_STATUS_IGNORE);
        assert_ok(gsq_negotiate(&pair, GSQ_OK, ""));
        MPI_Send(NULL, 0, MPI_BYTE, 0, LATER_TAG, pair.comm);
    }
    MPI_Comm_free(&pair.comm);
}
END_TEST

/* A rank sends to itself, after it has given the receive up. */
START_TEST(a_transport_knows_whether_mpi_still_has_a_buffer)
{
    static char buffer;
    gsq_group self;
    gsq_transport transport = {0};
    size_t pending = 0;
    char received = 0;
    assert_ok(gsq_group_duplicate(MPI_COMM_SELF, &self));
    assert_ok(gsq_transport_reserve(&transport, 1));
    gsq_transport_receive(&transport, &self, 0, 0, &buffer, 1, &pending);
    gsq_transport_drain(&transport);
    MPI_Sendrecv("a", 1, MPI_BYTE, 0, 0, &received, 1, MPI_BYTE, 0, 0, self.comm,
                 MPI_STATUS_IGNORE);
    ck_assert(received == 'a' && buffer == 0 && gsq_transport_abandon(&transport));

    gsq_transport_receive(&transport, &self, 0, 0, &buffer, 1, &pending);
    cancels_fail = true;
    ck_assert(!gsq_transport_abandon(&transport));
    cancels_fail = false;
    ck_assert(!gsq_transport_abandon(&transport));
    MPI_Ssend("b", 1, MPI_BYTE, 0, 0, self.comm);
    gsq_transport_free(&transport);
    MPI_Comm_free(&self.comm);
}
END_TEST

static gsq_context *survivor;

static void call_after_finalize(void)
{
    float value = 1;
    if (gsq_allreduce(survivor, NULL, MPI_IN_PLACE, &value, 1, GSQ_F32, GSQ_SUM) == GSQ_ERR_MPI &&
        strstr(gsq_last_error(), "MPI_Finalize"))
        return;
    fprintf(stderr, "a call after MPI_Finalize gave: %s\n", gsq_last_error());
    _Exit(EXIT_FAILURE);
}

START_TEST(a_context_may_outlive_mpi_and_then_refuses_calls)
{
    assert_ok(gsq_create(MPI_COMM_WORLD, NULL, &survivor));
    ck_assert_int_eq(atexit(call_after_finalize), 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("the MPI standard");
    TCase *all = tcase_create("all");
    tcase_add_test(all, the_callers_assertions_do_not_bind_the_library);
    tcase_add_test(all, no_signal_outlives_its_context);
    tcase_add_loop_test(all, only_unified_windows_are_shared, 0, 2);
    tcase_add_test(all, a_failed_transfer_names_its_own_cause);
    tcase_add_loop_test(all, a_process_allocates_one_window_at_a_time, 0, 2);
    tcase_add_test(all, a_failed_negotiation_leaves_mpi_its_buffers);
    tcase_add_test(all, a_transport_knows_whether_mpi_still_has_a_buffer);
    tcase_add_test(all, a_context_may_outlive_mpi_and_then_refuses_calls);
    suite_add_tcase(suite, all);
    return suite;
}
