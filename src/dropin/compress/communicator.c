#include "dropin/compress/communicator.h"

#include "dropin/compress/contexts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <utlist.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gsq_communicator *attached;
static atomic_uint_fast64_t changes = 1; /* to that list */
static int keyval, largest_tag;

static gsq_communicator *allocate(void)
{
    static gsq_communicator slots[GSQ_STATIC_RECORDS];
    static atomic_bool taken[GSQ_STATIC_RECORDS];
    for (size_t i = 0; i < GSQ_STATIC_RECORDS; i++) {
        if (!atomic_exchange(&taken[i], true)) {
            slots[i] = (gsq_communicator){.slot_taken = &taken[i]};
            return &slots[i];
        }
    }
    gsq_communicator *comm = calloc(1, sizeof *comm);
    if (!comm)
        gsq_job_abort("out of memory for a communicator's first large sum");
    return comm;
}

/* Once the program has freed it and its sums are done. Does not block. */
static void destroy(void *argument)
{
    gsq_communicator *comm = argument;
    if (comm->ctx)
        gsq_contexts_retire(comm->ctx);
    if (comm->private_comm != MPI_COMM_NULL)
        PMPI_Comm_free(&comm->private_comm);
    if (comm->retry_comm != MPI_COMM_NULL)
        PMPI_Comm_free(&comm->retry_comm);
    PMPI_Group_free(&comm->group);
    PMPI_Errhandler_free(&comm->handler);
    gsq_records_free(&comm->records);
    gsq_buffer_free(&comm->dry_run);
    gsq_device_scratch_free(&comm->gpu_dry_run);
    free(comm->cycles);
    if (comm->slot_taken)
        *comm->slot_taken = false;
    else
        free(comm);
}

static int detach(MPI_Comm handle, int key, void *attribute, void *unused)
{
    gsq_communicator *comm = attribute;
    (void)handle, (void)key, (void)unused;
    pthread_mutex_lock(&lock);
    DL_DELETE(attached, comm);
    changes++;
    pthread_mutex_unlock(&lock);
    /* MPI may be holding a lock that the worker needs, so this must not wait for it. */
    gsq_async_stop(&comm->worker, destroy, comm);
    return MPI_SUCCESS;
}

void gsq_communicators_start(void)
{
    int *limit = NULL, found = 0;
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, detach, &keyval, NULL);
    PMPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, (void *)&limit, &found);
    largest_tag = found ? *limit : INT16_MAX;
}

/* MPI may put off the end of a freed communicator until a worker is done with it, so the list
 * holds still only once they are idle. */
void gsq_communicators_finish(void)
{
    gsq_async_drain(NULL);
    while (attached && PMPI_Comm_delete_attr(attached->handle, keyval) == MPI_SUCCESS)
        continue;
    gsq_async_finish();
    PMPI_Comm_free_keyval(&keyval);
}

/* Not by the attribute, which takes longer and would raise an error of its own on a bad handle. */
gsq_communicator *gsq_communicator_find(MPI_Comm handle)
{
    static GSQ_THREAD_LOCAL struct {
        uint_fast64_t changes;
        MPI_Comm handle;
        gsq_communicator *comm;
    } last;
    if (last.changes == changes && last.handle == handle)
        return last.comm;
    pthread_mutex_lock(&lock);
    DL_SEARCH_SCALAR(attached, last.comm, handle, handle);
    last.handle = handle;
    last.changes = changes;
    pthread_mutex_unlock(&lock);
    return last.comm;
}

/* Processes of another job may lack the drop-in. If there are any, every rank sees some. */
static bool has_outsiders(MPI_Group group)
{
    MPI_Group world, outsiders;
    int count = 0;
    PMPI_Comm_group(gsq_job.world, &world);
    PMPI_Group_difference(group, world, &outsiders);
    PMPI_Group_size(outsiders, &count);
    if (outsiders != MPI_GROUP_EMPTY)
        PMPI_Group_free(&outsiders);
    PMPI_Group_free(&world);
    return count > 0;
}

/* Rank 0 picks an id that no other process can. As a reduction, it also shows that all have come.
 */
static void start_naming(gsq_communicator *comm)
{
    static atomic_int_fast64_t named;
    if (comm->rank == 0)
        comm->id =
            (comm->handle == MPI_COMM_WORLD ? 0 : ++named) * gsq_job.ranks + gsq_job.rank + 1;
    if (PMPI_Iallreduce(MPI_IN_PLACE, &comm->id, 1, MPI_INT64_T, MPI_MAX, comm->handle,
                        &comm->naming) != MPI_SUCCESS)
        gsq_job_abort("MPI_Iallreduce failed on a communicator's first large sum");
}

gsq_communicator *gsq_communicator_attach(MPI_Comm handle)
{
    int is_inter = 0;
    if (PMPI_Comm_test_inter(handle, &is_inter) != MPI_SUCCESS)
        return NULL;
    gsq_communicator *comm = allocate();
    comm->handle = handle;
    comm->private_comm = comm->retry_comm = MPI_COMM_NULL;
    PMPI_Comm_rank(handle, &comm->rank);
    PMPI_Comm_size(handle, &comm->ranks);
    PMPI_Comm_group(handle, &comm->group);
    PMPI_Comm_get_errhandler(handle, &comm->handler);
    if (is_inter || has_outsiders(comm->group))
        comm->obstacle = GSQ_OUTSIDERS;
    else if (comm->ranks == 1)
        comm->obstacle = GSQ_ALONE;
    else
        start_naming(comm);

    pthread_mutex_lock(&lock);
    DL_APPEND(attached, comm);
    changes++;
    pthread_mutex_unlock(&lock);
    PMPI_Comm_set_attr(handle, keyval, comm);
    return comm;
}

int gsq_communicator_await_name(gsq_communicator *comm)
{
    if (*comm->label)
        return MPI_SUCCESS;
    int code = gsq_async_wait(&comm->naming);
    int64_t serial = (comm->id - 1) / gsq_job.ranks, root = (comm->id - 1) % gsq_job.ranks;
    if (serial == 0)
        snprintf(comm->label, sizeof comm->label, "world");
    else
        snprintf(comm->label, sizeof comm->label, "comm%" PRId64 ".%" PRId64, root, serial);
    return code;
}

/* From the group, since a worker may not touch the program's communicator: that could be freed,
 * or in the midst of later collectives. */
int gsq_communicator_connect(gsq_communicator *comm)
{
    if (comm->private_comm != MPI_COMM_NULL)
        return MPI_SUCCESS;
    int code = PMPI_Comm_create_group(gsq_job.world, comm->group, (int)(comm->id % largest_tag),
                                      &comm->private_comm);
    if (code == MPI_SUCCESS)
        code = PMPI_Comm_set_errhandler(comm->private_comm, comm->handler);
    return code;
}

void gsq_communicator_copy_handler(gsq_communicator *comm)
{
    MPI_Errhandler old = comm->handler;
    PMPI_Comm_get_errhandler(comm->handle, &comm->handler);
    if (comm->handler != old && comm->private_comm != MPI_COMM_NULL)
        PMPI_Comm_set_errhandler(comm->private_comm, comm->handler);
    PMPI_Errhandler_free(&old);
}
