#include "transport/mpi_window.h"

#include "base/error.h"
#include "transport/mpi_status.h"

#include <pthread.h>

#define TRY_MPI(call) GSQ_TRY(gsq_mpi_check(call, "setting up the hosts"))

/* MPI gives loads and stores in a shared window a meaning only in its unified model. */
static gsq_status check_memory_model(MPI_Win window)
{
    int *model, found = 0;
    TRY_MPI(MPI_Win_get_attr(window, MPI_WIN_MODEL, (void *)&model, &found));
    if (found && *model != MPI_WIN_UNIFIED)
        return GSQ_FAIL(GSQ_ERR_MPI, "this MPI's shared windows have the separate memory model");
    return GSQ_OK;
}

static gsq_status allocate_window(gsq_window *window, const gsq_group *group)
{
    MPI_Info info;
    void *mine;
    TRY_MPI(MPI_Info_create(&info));
    MPI_Info_set(info, "alloc_shared_noncontig", "true");
    int code = MPI_Win_allocate_shared((MPI_Aint)window->part_bytes, 1, info, group->comm, &mine,
                                       &window->handle);
    MPI_Info_free(&info);
    window->is_open = code == MPI_SUCCESS;
    TRY_MPI(code);
    TRY_MPI(MPI_Win_set_errhandler(window->handle, MPI_ERRORS_RETURN));
    /* One epoch for the context's life; the rings order their own loads and stores. */
    TRY_MPI(MPI_Win_lock_all(MPI_MODE_NOCHECK, window->handle));
    return check_memory_model(window->handle);
}

/* Open MPI 5 corrupts its heap if two threads allocate windows at once, because its osc/ucx
 * component sets itself up without a lock. So a process allocates one at a time. */
static pthread_mutex_t allocating = PTHREAD_MUTEX_INITIALIZER;

/* `chain` has the ranks of a host in the order of MPI_COMM_WORLD. They lock one after another, so
 * that no two contexts can each hold a lock that the other waits for. All ranks are already inside
 * the library, so no lock is held while a rank waits for the program. */
static gsq_status allocate_window_in_order(gsq_window *window, const gsq_group *group,
                                           const gsq_group *chain)
{
    int before = chain->rank > 0 ? chain->rank - 1 : MPI_PROC_NULL;
    int after = chain->rank + 1 < chain->size ? chain->rank + 1 : MPI_PROC_NULL;
    TRY_MPI(MPI_Recv(NULL, 0, MPI_BYTE, before, 0, chain->comm, MPI_STATUS_IGNORE));
    bool locks = gsq_mpi_allows_threads();
    if (locks)
        pthread_mutex_lock(&allocating);
    int code = MPI_Send(NULL, 0, MPI_BYTE, after, 0, chain->comm);
    gsq_status status =
        code == MPI_SUCCESS ? allocate_window(window, group) : gsq_mpi_check(code, "MPI_Send");
    if (locks)
        pthread_mutex_unlock(&allocating);
    return status;
}

gsq_status gsq_mpi_window_open(gsq_window *window, const gsq_group *group)
{
    int order;
    gsq_group chain;
    TRY_MPI(MPI_Comm_rank(MPI_COMM_WORLD, &order));
    GSQ_TRY(group->backend->split(group, 0, order, &chain));
    gsq_status status = allocate_window_in_order(window, group, &chain);
    gsq_group_free(&chain, true);
    return status;
}

gsq_status gsq_mpi_window_find_part(const gsq_window *window, int rank, char **part)
{
    MPI_Aint size;
    int unit;
    TRY_MPI(MPI_Win_shared_query(window->handle, rank, &size, &unit, part));
    return GSQ_OK;
}

gsq_status gsq_mpi_window_sync(const gsq_window *window, const gsq_group *group)
{
    TRY_MPI(MPI_Win_sync(window->handle));
    TRY_MPI(MPI_Barrier(group->comm));
    TRY_MPI(MPI_Win_sync(window->handle));
    return GSQ_OK;
}

void gsq_mpi_window_close(gsq_window *window, const gsq_group *group, bool together)
{
    (void)group;
    if (!together)
        return;
    MPI_Win_unlock_all(window->handle);
    MPI_Win_free(&window->handle);
}
