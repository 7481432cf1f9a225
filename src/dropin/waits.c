/* MPI's own wait and test calls finish the drop-in's requests, but they spin, and a rank is often
 * bound to one core that its courier needs. So while couriers have work, these give way. */
#include "dropin/courier.h"
#include "dropin/job.h"

#include <sched.h>

static bool couriers_are_busy(void)
{
    return atomic_load_explicit(&gsq_couriers_load, memory_order_relaxed) && !gsq_inside;
}

#define POLL_WHILE_BUSY(test, done)                                                                \
    while (couriers_are_busy()) {                                                                  \
        int code = (test);                                                                         \
        if (code != MPI_SUCCESS || (done))                                                         \
            return code;                                                                           \
        gsq_couriers_give_way();                                                                   \
    }

GSQ_API int MPI_Wait(MPI_Request *request, MPI_Status *status)
{
    int done;
    POLL_WHILE_BUSY(PMPI_Test(request, &done, status), done)
    return PMPI_Wait(request, status);
}

GSQ_API int MPI_Waitall(int count, MPI_Request requests[], MPI_Status *statuses)
{
    int done;
    POLL_WHILE_BUSY(PMPI_Testall(count, requests, &done, statuses), done)
    return PMPI_Waitall(count, requests, statuses);
}

GSQ_API int MPI_Waitany(int count, MPI_Request requests[], int *index, MPI_Status *status)
{
    int done;
    POLL_WHILE_BUSY(PMPI_Testany(count, requests, index, &done, status), done)
    return PMPI_Waitany(count, requests, index, status);
}

GSQ_API int MPI_Waitsome(int count, MPI_Request requests[], int *finished, int indices[],
                         MPI_Status *statuses)
{
    POLL_WHILE_BUSY(PMPI_Testsome(count, requests, finished, indices, statuses), *finished)
    return PMPI_Waitsome(count, requests, finished, indices, statuses);
}

static int yield_unless(int code, const int *done)
{
    if (couriers_are_busy() && code == MPI_SUCCESS && !*done)
        sched_yield();
    return code;
}

GSQ_API int MPI_Test(MPI_Request *request, int *done, MPI_Status *status)
{
    return yield_unless(PMPI_Test(request, done, status), done);
}

GSQ_API int MPI_Testall(int count, MPI_Request requests[], int *done, MPI_Status *statuses)
{
    return yield_unless(PMPI_Testall(count, requests, done, statuses), done);
}

GSQ_API int MPI_Testany(int count, MPI_Request requests[], int *index, int *done,
                        MPI_Status *status)
{
    return yield_unless(PMPI_Testany(count, requests, index, done, status), done);
}

GSQ_API int MPI_Testsome(int count, MPI_Request requests[], int *finished, int indices[],
                         MPI_Status *statuses)
{
    return yield_unless(PMPI_Testsome(count, requests, finished, indices, statuses), finished);
}
