#include "transport/over_mpi.h"

#include "base/error.h"
#include "base/numbers.h"
#include "transport/mpi_window.h"

/* ---- Groups ---- */

/* In MPI 3 a plain duplicate keeps the caller's hints, such as that messages may overtake. Intel
 * MPI keeps them even when given others, unless those deny them. */
static gsq_status duplicate_without_hints(MPI_Comm comm, MPI_Comm *duplicate)
{
    static const char *const assertions[] = {"mpi_assert_allow_overtaking",
                                             "mpi_assert_exact_length", "mpi_assert_no_any_source",
                                             "mpi_assert_no_any_tag"};
    MPI_Info denials;
    GSQ_TRY(gsq_mpi_check(MPI_Info_create(&denials), "MPI_Info_create"));
    for (size_t i = 0; i < GSQ_COUNT_OF(assertions); i++)
        MPI_Info_set(denials, assertions[i], "false");
    int code = MPI_Comm_dup_with_info(comm, denials, duplicate);
    MPI_Info_free(&denials);
    return gsq_mpi_check(code, "MPI_Comm_dup");
}

gsq_status gsq_group_duplicate(MPI_Comm comm, gsq_group *group)
{
    int is_inter = 0;
    GSQ_TRY(gsq_mpi_check_running());
    if (comm == MPI_COMM_NULL)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the communicator is MPI_COMM_NULL");
    GSQ_TRY(gsq_mpi_check(MPI_Comm_test_inter(comm, &is_inter), "MPI_Comm_test_inter"));
    if (is_inter)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the communicator is an intercommunicator");
    /* While a duplicate waits for a rank, Open MPI lets no other thread make a communicator from a
     * newer one. If that rank waits for such a thread, the job hangs; a barrier blocks nobody. */
    GSQ_TRY(gsq_mpi_check(MPI_Barrier(comm), "MPI_Barrier"));
    MPI_Comm duplicate;
    GSQ_TRY(duplicate_without_hints(comm, &duplicate));
    MPI_Comm_set_errhandler(duplicate, MPI_ERRORS_RETURN);
    *group = gsq_group_of(duplicate);
    return GSQ_OK;
}

static gsq_status split(const gsq_group *group, int colour, int order, gsq_group *part)
{
    MPI_Comm comm;
    GSQ_TRY(gsq_mpi_check(MPI_Comm_split(group->comm, colour, order, &comm), "MPI_Comm_split"));
    *part = gsq_group_of(comm);
    return GSQ_OK;
}

static gsq_status split_by_machine(const gsq_group *group, gsq_group *part)
{
    MPI_Comm comm;
    int code = MPI_Comm_split_type(group->comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
    GSQ_TRY(gsq_mpi_check(code, "MPI_Comm_split_type"));
    *part = gsq_group_of(comm);
    return GSQ_OK;
}

static void free_group(gsq_group *group, bool together)
{
    if (together)
        MPI_Comm_free(&group->comm);
}

static gsq_status broadcast(const gsq_group *group, void *data, size_t size)
{
    return gsq_mpi_check(MPI_Bcast(data, (int)size, MPI_BYTE, 0, group->comm), "MPI_Bcast");
}

static gsq_status fold(const gsq_group *group, gsq_fold how, int64_t *values, int count)
{
    MPI_Op op = how == GSQ_FOLD_SUM ? MPI_SUM : MPI_MIN;
    return gsq_mpi_check(MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_INT64_T, op, group->comm),
                         "MPI_Allreduce");
}

/* ---- Transfers ---- */

static bool can_post(gsq_transport *transport, size_t size)
{
    if (transport->error == MPI_SUCCESS &&
        (transport->active == transport->capacity || size > GSQ_MAX_MESSAGE))
        transport->error = MPI_ERR_INTERN;
    return transport->error == MPI_SUCCESS;
}

static void track(gsq_transport *transport, int code, size_t *pending)
{
    transport->error = code;
    if (code == MPI_SUCCESS)
        transport->counters[transport->active++] = pending;
}

static void post_send(gsq_transport *transport, const gsq_group *group, int peer, int tag,
                      const void *data, size_t size, size_t *pending)
{
    if (!can_post(transport, size))
        return;
    MPI_Request *request = &transport->requests[transport->active];
    track(transport, MPI_Isend(data, (int)size, MPI_BYTE, peer, tag, group->comm, request),
          pending);
}

static void post_receive(gsq_transport *transport, const gsq_group *group, int peer, int tag,
                         void *data, size_t capacity, size_t *pending)
{
    if (!can_post(transport, capacity))
        return;
    MPI_Request *request = &transport->requests[transport->active];
    track(transport, MPI_Irecv(data, (int)capacity, MPI_BYTE, peer, tag, group->comm, request),
          pending);
}

static void collect(gsq_transport *transport, int finished)
{
    for (int i = 0; i < finished; i++)
        --*transport->counters[transport->finished[i]];
    size_t kept = 0;
    for (size_t i = 0; i < transport->active; i++) {
        if (transport->requests[i] == MPI_REQUEST_NULL)
            continue;
        transport->requests[kept] = transport->requests[i];
        transport->counters[kept++] = transport->counters[i];
    }
    transport->active = kept;
}

/* MPI_ERR_IN_STATUS says only where to look. */
static int first_cause(const gsq_transport *transport, int code, int finished)
{
    int kind = MPI_ERR_UNKNOWN;
    MPI_Error_class(code, &kind);
    for (int i = 0; kind == MPI_ERR_IN_STATUS && i < finished; i++)
        if (transport->statuses[i].MPI_ERROR != MPI_SUCCESS)
            return transport->statuses[i].MPI_ERROR;
    return code;
}

static gsq_status poll_transfers(gsq_transport *transport, bool block, bool *moved)
{
    if (transport->error == MPI_SUCCESS && transport->active) {
        int finished = 0;
        int code = (block ? MPI_Waitsome : MPI_Testsome)((int)transport->active,
                                                         transport->requests, &finished,
                                                         transport->finished, transport->statuses);
        if (code != MPI_SUCCESS) {
            transport->error = first_cause(transport, code, finished);
        } else if (finished > 0) {
            collect(transport, finished);
            *moved = true;
        }
    }
    return gsq_mpi_check(transport->error, "an MPI transfer");
}

static void abandon(gsq_transport *transport)
{
    for (size_t i = 0; i < transport->active; i++) {
        MPI_Request *request = &transport->requests[i];
        int done = *request == MPI_REQUEST_NULL;
        if (!done) {
            MPI_Cancel(request);
            MPI_Test(request, &done, MPI_STATUS_IGNORE);
        }
        if (!done && *request != MPI_REQUEST_NULL) {
            MPI_Request_free(request);
            transport->left_buffers = true;
        }
    }
}

static void drain(gsq_transport *transport)
{
    for (size_t i = 0; i < transport->active; i++)
        if (transport->requests[i] != MPI_REQUEST_NULL)
            MPI_Cancel(&transport->requests[i]);
    for (size_t i = 0; i < transport->active; i++)
        MPI_Wait(&transport->requests[i], MPI_STATUS_IGNORE);
}

/* ---- Signals ---- */

static bool signal_rank(const gsq_group *group, int peer, int tag)
{
    MPI_Request request;
    if (MPI_Isend(NULL, 0, MPI_BYTE, peer, tag, group->comm, &request) != MPI_SUCCESS)
        return false;
    MPI_Request_free(&request);
    return true;
}

static int take_signal(const gsq_group *group, int tag)
{
    MPI_Status status;
    int found = 0;
    if (MPI_Iprobe(MPI_ANY_SOURCE, tag, group->comm, &found, &status) != MPI_SUCCESS || !found)
        return -1;
    MPI_Recv(NULL, 0, MPI_BYTE, status.MPI_SOURCE, tag, group->comm, MPI_STATUS_IGNORE);
    return status.MPI_SOURCE;
}

static const gsq_backend over_mpi = {
    .send = post_send,
    .receive = post_receive,
    .poll = poll_transfers,
    .abandon = abandon,
    .drain = drain,
    .signal = signal_rank,
    .take_signal = take_signal,
    .check_running = gsq_mpi_check_running,
    .allows_threads = gsq_mpi_allows_threads,
    .broadcast = broadcast,
    .fold = fold,
    .split = split,
    .split_by_machine = split_by_machine,
    .free_group = free_group,
    .close_window = gsq_mpi_window_close,
    .open_window = gsq_mpi_window_open,
    .find_part = gsq_mpi_window_find_part,
    .sync_window = gsq_mpi_window_sync,
};

gsq_group gsq_group_of(MPI_Comm comm)
{
    gsq_group group = {.backend = &over_mpi, .comm = comm};
    MPI_Comm_rank(comm, &group.rank);
    MPI_Comm_size(comm, &group.size);
    return group;
}
