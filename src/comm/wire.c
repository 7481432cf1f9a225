#include "comm/wire.h"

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

void gsq_wire_free(gsq_wire *wire)
{
    free(wire->requests);
    free(wire->counters);
    free(wire->finished);
    *wire = (gsq_wire){0};
}

/* Called between reductions, when no transfer is pending. */
gsq_status gsq_wire_reserve(gsq_wire *wire, size_t transfers)
{
    if (transfers <= wire->capacity)
        return GSQ_OK;
    gsq_wire larger = {
        .requests = gsq_calloc(transfers, sizeof(MPI_Request)),
        .counters = gsq_calloc(transfers, sizeof(size_t *)),
        .finished = gsq_calloc(transfers, sizeof(int)),
        .capacity = transfers,
        .sent_bytes = wire->sent_bytes,
        .error = wire->error,
    };
    if (!larger.requests || !larger.counters || !larger.finished) {
        gsq_wire_free(&larger);
        return GSQ_ERR_MEMORY;
    }
    gsq_wire_free(wire);
    *wire = larger;
    return GSQ_OK;
}

/* A transfer that could not be posted stays pending, so nothing acts on its buffer. */
static bool can_post(gsq_wire *wire, size_t size, size_t *pending)
{
    ++*pending;
    if (wire->error == MPI_SUCCESS && (wire->active == wire->capacity || size > GSQ_MAX_MESSAGE))
        wire->error = MPI_ERR_INTERN;
    return wire->error == MPI_SUCCESS;
}

static void track(gsq_wire *wire, int code, size_t *pending)
{
    wire->error = code;
    if (code == MPI_SUCCESS)
        wire->counters[wire->active++] = pending;
}

void gsq_wire_send(gsq_wire *wire, const gsq_group *group, int peer, int tag, const void *data,
                   size_t size, size_t *pending)
{
    if (!can_post(wire, size, pending))
        return;
    MPI_Request *request = &wire->requests[wire->active];
    track(wire, MPI_Isend(data, (int)size, MPI_BYTE, peer, tag, group->comm, request), pending);
    wire->sent_bytes += size;
}

void gsq_wire_receive(gsq_wire *wire, const gsq_group *group, int peer, int tag, void *data,
                      size_t capacity, size_t *pending)
{
    if (!can_post(wire, capacity, pending))
        return;
    MPI_Request *request = &wire->requests[wire->active];
    track(wire, MPI_Irecv(data, (int)capacity, MPI_BYTE, peer, tag, group->comm, request), pending);
}

static void collect(gsq_wire *wire, int finished)
{
    for (int i = 0; i < finished; i++)
        --*wire->counters[wire->finished[i]];
    size_t kept = 0;
    for (size_t i = 0; i < wire->active; i++) {
        if (wire->requests[i] == MPI_REQUEST_NULL)
            continue;
        wire->requests[kept] = wire->requests[i];
        wire->counters[kept++] = wire->counters[i];
    }
    wire->active = kept;
}

gsq_status gsq_wire_poll(gsq_wire *wire, bool block, bool *moved)
{
    if (wire->error == MPI_SUCCESS && wire->active) {
        int finished = 0;
        /* Through a variable, because gcc takes MPICH's constant for an empty array. */
        MPI_Status *volatile ignored = MPI_STATUSES_IGNORE;
        wire->error = (block ? MPI_Waitsome : MPI_Testsome)((int)wire->active, wire->requests,
                                                            &finished, wire->finished, ignored);
        if (wire->error == MPI_SUCCESS && finished > 0) {
            collect(wire, finished);
            *moved = true;
        }
    }
    return gsq_mpi_check(wire->error, "an MPI transfer");
}

bool gsq_wire_abandon(gsq_wire *wire)
{
    bool released = true;
    for (size_t i = 0; i < wire->active; i++) {
        MPI_Request *request = &wire->requests[i];
        int done = *request == MPI_REQUEST_NULL;
        if (!done) {
            MPI_Cancel(request);
            MPI_Test(request, &done, MPI_STATUS_IGNORE);
        }
        if (!done && *request != MPI_REQUEST_NULL) {
            MPI_Request_free(request);
            released = false;
        }
    }
    wire->active = 0;
    return released;
}
