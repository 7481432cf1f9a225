/* MPI's own wait and test calls finish the drop-in's requests, but they spin, and a rank is often
 * bound to one core that its worker needs. So while workers have work, these yield.
 *
 * MPI would also take the failure of such a request for one of MPI_COMM_WORLD or MPI_COMM_SELF, so
 * these catch it, and raise it on the sum's own communicator. */
#include "dropin/compress/communicator.h"

#include <sched.h>

static bool workers_are_busy(void)
{
    return atomic_load_explicit(&gsq_async_pending, memory_order_relaxed) && !gsq_inside;
}

#define POLL_WHILE_BUSY(test, done)                                                                \
    while (workers_are_busy()) {                                                                   \
        int code = (test);                                                                         \
        if (code != MPI_SUCCESS || (done))                                                         \
            return code;                                                                           \
        gsq_async_yield();                                                                         \
    }

static int wait_for_one(MPI_Request *request, MPI_Status *status)
{
    int done;
    POLL_WHILE_BUSY(PMPI_Test(request, &done, status), done)
    return PMPI_Wait(request, status);
}

static int wait_for_all(int count, MPI_Request requests[], MPI_Status *statuses)
{
    int done;
    POLL_WHILE_BUSY(PMPI_Testall(count, requests, &done, statuses), done)
    return PMPI_Waitall(count, requests, statuses);
}

static int wait_for_any(int count, MPI_Request requests[], int *index, MPI_Status *status)
{
    int done;
    POLL_WHILE_BUSY(PMPI_Testany(count, requests, index, &done, status), done)
    return PMPI_Waitany(count, requests, index, status);
}

static int wait_for_some(int count, MPI_Request requests[], int *finished, int indices[],
                         MPI_Status *statuses)
{
    POLL_WHILE_BUSY(PMPI_Testsome(count, requests, finished, indices, statuses), *finished)
    return PMPI_Waitsome(count, requests, finished, indices, statuses);
}

static int yield_unless(int code, const int *done)
{
    if (workers_are_busy() && code == MPI_SUCCESS && !*done)
        sched_yield();
    return code;
}

/* ---- Failures ---- */

static int raise_failure(const gsq_failure *failure, int code)
{
    if (gsq_communicator_find(failure->unhandled_on)) /* the program may have freed it */
        PMPI_Comm_call_errhandler(failure->unhandled_on, failure->code);
    return code;
}

static int end_of_one(const gsq_failure *failure, int code)
{
    return failure->code == MPI_SUCCESS ? code : raise_failure(failure, failure->code);
}

static int end_of_many(const gsq_failure *failure, int code, const int *count, MPI_Status *statuses)
{
    if (failure->code == MPI_SUCCESS)
        return code;
    for (int i = 0; statuses != MPI_STATUSES_IGNORE && i < *count; i++) {
        if (statuses[i].MPI_SOURCE == GSQ_FAILED_SOURCE)
            statuses[i].MPI_ERROR = statuses[i].MPI_TAG;
        else if (code == MPI_SUCCESS)
            statuses[i].MPI_ERROR = MPI_SUCCESS;
    }
    return raise_failure(failure, MPI_ERR_IN_STATUS);
}

/* A callback of the program's may wait within a wait. */
#define CATCHING(call)                                                                             \
    gsq_failure failure = {.code = MPI_SUCCESS}, *outer = gsq_caught_failure;                      \
    gsq_caught_failure = &failure;                                                                 \
    int code = (call);                                                                             \
    gsq_caught_failure = outer

GSQ_API int MPI_Wait(MPI_Request *request, MPI_Status *status)
{
    CATCHING(wait_for_one(request, status));
    return end_of_one(&failure, code);
}

GSQ_API int MPI_Waitall(int count, MPI_Request requests[], MPI_Status *statuses)
{
    CATCHING(wait_for_all(count, requests, statuses));
    return end_of_many(&failure, code, &count, statuses);
}

GSQ_API int MPI_Waitany(int count, MPI_Request requests[], int *index, MPI_Status *status)
{
    CATCHING(wait_for_any(count, requests, index, status));
    return end_of_one(&failure, code);
}

GSQ_API int MPI_Waitsome(int count, MPI_Request requests[], int *finished, int indices[],
                         MPI_Status *statuses)
{
    CATCHING(wait_for_some(count, requests, finished, indices, statuses));
    return end_of_many(&failure, code, finished, statuses);
}

GSQ_API int MPI_Test(MPI_Request *request, int *done, MPI_Status *status)
{
    CATCHING(yield_unless(PMPI_Test(request, done, status), done));
    return end_of_one(&failure, code);
}

GSQ_API int MPI_Testall(int count, MPI_Request requests[], int *done, MPI_Status *statuses)
{
    CATCHING(yield_unless(PMPI_Testall(count, requests, done, statuses), done));
    /* MPI may ask about a finished request, and then leave it for a later call. */
    return code == MPI_SUCCESS && !*done ? code : end_of_many(&failure, code, &count, statuses);
}

GSQ_API int MPI_Testany(int count, MPI_Request requests[], int *index, int *done,
                        MPI_Status *status)
{
    CATCHING(yield_unless(PMPI_Testany(count, requests, index, done, status), done));
    return end_of_one(&failure, code);
}

GSQ_API int MPI_Testsome(int count, MPI_Request requests[], int *finished, int indices[],
                         MPI_Status *statuses)
{
    CATCHING(yield_unless(PMPI_Testsome(count, requests, finished, indices, statuses), finished));
    return end_of_many(&failure, code, finished, statuses);
}
