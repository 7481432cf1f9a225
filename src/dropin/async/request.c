#include "dropin/async/request.h"

#include <stdlib.h>

GSQ_THREAD_LOCAL gsq_failure *gsq_caught_failure;

static gsq_async_request *allocate(void)
{
    static gsq_async_request slots[GSQ_STATIC_RECORDS];
    for (size_t i = 0; i < GSQ_STATIC_RECORDS; i++)
        if (atomic_compare_exchange_strong(&slots[i].holders, &(int){0}, 2))
            return &slots[i];
    gsq_async_request *request = calloc(1, sizeof *request);
    if (!request)
        gsq_job_abort("out of memory for a request of MPI_Iallreduce");
    request->on_heap = true;
    request->holders = 2;
    return request;
}

void gsq_async_request_release(gsq_async_request *request)
{
    bool on_heap = request->on_heap;
    if (--request->holders == 0 && on_heap)
        free(request);
}

static int release(void *request)
{
    gsq_async_request_release(request);
    return MPI_SUCCESS;
}

static int query(void *argument, MPI_Status *status)
{
    const gsq_async_request *request = argument;
    int code = request->code;
    bool caught = code != MPI_SUCCESS && gsq_caught_failure;
    if (caught)
        *gsq_caught_failure = request->failure;
    status->MPI_SOURCE = caught ? GSQ_FAILED_SOURCE : MPI_ANY_SOURCE;
    status->MPI_TAG = caught ? code : MPI_ANY_TAG;
    status->MPI_ERROR = caught ? MPI_SUCCESS : code;
    PMPI_Status_set_cancelled(status, 0);
    PMPI_Status_set_elements(status, MPI_BYTE, 0);
    return status->MPI_ERROR;
}

/* MPI does not let a collective be cancelled. */
static int ignore_cancel(void *argument, int complete)
{
    (void)argument, (void)complete;
    return MPI_SUCCESS;
}

gsq_async_request *gsq_async_request_start(gsq_async_step *step, void *argument,
                                           MPI_Request *handle)
{
    gsq_async_request *request = allocate();
    request->step = step;
    request->argument = argument;
    request->next = NULL;
    request->failure = (gsq_failure){MPI_SUCCESS, MPI_COMM_NULL};
    if (PMPI_Grequest_start(query, release, ignore_cancel, request, handle) != MPI_SUCCESS)
        gsq_job_abort("MPI_Grequest_start failed in MPI_Iallreduce");
    request->handle = *handle;
    return request;
}

void gsq_async_request_complete(gsq_async_request *request)
{
    request->code = request->failure.code;
    PMPI_Grequest_complete(request->handle);
}
