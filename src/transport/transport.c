#include "transport/transport.h"

#include "base/error.h"
#include "base/numbers.h"

#include <stdlib.h>
#include <string.h>

gsq_status gsq_mpi_check(int code, const char *what)
{
    if (code == MPI_SUCCESS)
        return GSQ_OK;
    char text[MPI_MAX_ERROR_STRING] = "unknown error";
    int length;
    MPI_Error_string(code, text, &length);
    return GSQ_FAIL(GSQ_ERR_MPI, "%s failed: %s", what, text);
}

gsq_status gsq_mpi_check_running(void)
{
    int started = 0, ended = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    if (started && !ended)
        return GSQ_OK;
    return GSQ_FAIL(GSQ_ERR_MPI, ended ? "MPI_Finalize has already been called"
                                       : "MPI_Init has not been called");
}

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
    GSQ_TRY(duplicate_without_hints(comm, &group->comm));
    MPI_Comm_set_errhandler(group->comm, MPI_ERRORS_RETURN);
    MPI_Comm_rank(group->comm, &group->rank);
    MPI_Comm_size(group->comm, &group->size);
    return GSQ_OK;
}

void gsq_transport_free(gsq_transport *transport)
{
    free(transport->requests);
    free(transport->counters);
    free(transport->finished);
    free(transport->statuses);
    *transport = (gsq_transport){0};
}

/* Called between reductions, when no transfer is pending. */
gsq_status gsq_transport_reserve(gsq_transport *transport, size_t transfers)
{
    if (transfers <= transport->capacity)
        return GSQ_OK;
    gsq_transport larger = {
        .requests = gsq_calloc(transfers, sizeof(MPI_Request)),
        .counters = gsq_calloc(transfers, sizeof(size_t *)),
        .finished = gsq_calloc(transfers, sizeof(int)),
        .statuses = gsq_calloc(transfers, sizeof(MPI_Status)),
        .capacity = transfers,
        .first_tag = transport->first_tag,
        .sent_bytes = transport->sent_bytes,
        .error = transport->error,
        .left_buffers = transport->left_buffers,
    };
    if (!larger.requests || !larger.counters || !larger.finished || !larger.statuses) {
        gsq_transport_free(&larger);
        return GSQ_ERR_MEMORY;
    }
    gsq_transport_free(transport);
    *transport = larger;
    return GSQ_OK;
}

/* A transfer that could not be posted stays pending, so nothing acts on its buffer. */
static bool can_post(gsq_transport *transport, size_t size, size_t *pending)
{
    ++*pending;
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

void gsq_transport_send(gsq_transport *transport, const gsq_group *group, int peer, int tag,
                        const void *data, size_t size, size_t *pending)
{
    if (!can_post(transport, size, pending))
        return;
    MPI_Request *request = &transport->requests[transport->active];
    track(transport,
          MPI_Isend(data, (int)size, MPI_BYTE, peer, transport->first_tag + tag, group->comm,
                    request),
          pending);
    transport->sent_bytes += size;
}

void gsq_transport_receive(gsq_transport *transport, const gsq_group *group, int peer, int tag,
                           void *data, size_t capacity, size_t *pending)
{
    if (!can_post(transport, capacity, pending))
        return;
    MPI_Request *request = &transport->requests[transport->active];
    track(transport,
          MPI_Irecv(data, (int)capacity, MPI_BYTE, peer, transport->first_tag + tag, group->comm,
                    request),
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

gsq_status gsq_transport_poll(gsq_transport *transport, bool block, bool *moved)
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

bool gsq_transport_abandon(gsq_transport *transport)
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
    transport->active = 0;
    return !transport->left_buffers;
}

void gsq_transport_drain(gsq_transport *transport)
{
    for (size_t i = 0; i < transport->active; i++)
        if (transport->requests[i] != MPI_REQUEST_NULL)
            MPI_Cancel(&transport->requests[i]);
    for (size_t i = 0; i < transport->active; i++)
        MPI_Wait(&transport->requests[i], MPI_STATUS_IGNORE);
    transport->active = 0;
}
