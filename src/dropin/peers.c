#include "dropin/peers.h"

#include "base/memory.h"
#include "dropin/contexts.h"
#include "dropin/courier.h"
#include "dropin/job.h"
#include "dropin/reserve.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <utlist.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gsq_peers *attached;
static atomic_uint_fast64_t changes = 1; /* to that list */
static int keyval, largest_tag;

static int detach(MPI_Comm comm, int key, void *attribute, void *unused)
{
    gsq_peers *peers = attribute;
    (void)comm, (void)key, (void)unused;
    pthread_mutex_lock(&lock);
    DL_DELETE(attached, peers);
    changes++;
    pthread_mutex_unlock(&lock);
    /* MPI may be holding a lock that the courier needs, so this must not wait for it. */
    if (peers->courier)
        gsq_courier_dismiss(peers->courier);
    else
        gsq_peers_free(peers);
    return MPI_SUCCESS;
}

void gsq_peers_start(void)
{
    int *limit = NULL, found = 0;
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, detach, &keyval, NULL);
    PMPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, (void *)&limit, &found);
    largest_tag = found ? *limit : INT16_MAX;
}

/* MPI may put off the end of a freed communicator until a courier is done with it, so the list
 * holds still only once they are idle. */
void gsq_peers_finish(void)
{
    gsq_couriers_drain_all();
    while (attached && PMPI_Comm_delete_attr(attached->comm, keyval) == MPI_SUCCESS)
        continue;
    gsq_couriers_await_all();
    PMPI_Comm_free_keyval(&keyval);
}

/* Not by the attribute, which takes longer and would raise an error of its own on a bad handle. */
gsq_peers *gsq_peers_find(MPI_Comm comm)
{
    static GSQ_THREAD_LOCAL struct {
        uint_fast64_t changes;
        MPI_Comm comm;
        gsq_peers *peers;
    } last;
    if (last.changes == changes && last.comm == comm)
        return last.peers;
    pthread_mutex_lock(&lock);
    DL_SEARCH_SCALAR(attached, last.peers, comm, comm);
    last.comm = comm;
    last.changes = changes;
    pthread_mutex_unlock(&lock);
    return last.peers;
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
static void start_naming(gsq_peers *peers)
{
    static atomic_int_fast64_t named;
    if (peers->rank == 0)
        peers->id =
            (peers->comm == MPI_COMM_WORLD ? 0 : ++named) * gsq_job.ranks + gsq_job.rank + 1;
    if (PMPI_Iallreduce(MPI_IN_PLACE, &peers->id, 1, MPI_INT64_T, MPI_MAX, peers->comm,
                        &peers->naming) != MPI_SUCCESS)
        gsq_job_abort("MPI_Iallreduce failed on a communicator's first large sum");
}

gsq_peers *gsq_peers_attach(MPI_Comm comm)
{
    int is_inter = 0;
    if (PMPI_Comm_test_inter(comm, &is_inter) != MPI_SUCCESS)
        return NULL;
    gsq_peers *peers = GSQ_RESERVE_NEW(gsq_peers);
    peers->comm = comm;
    peers->private_comm = MPI_COMM_NULL;
    PMPI_Comm_rank(comm, &peers->rank);
    PMPI_Comm_size(comm, &peers->ranks);
    PMPI_Comm_group(comm, &peers->group);
    PMPI_Comm_get_errhandler(comm, &peers->handler);
    if (is_inter || has_outsiders(peers->group))
        peers->obstacle = GSQ_OUTSIDERS;
    else if (peers->ranks == 1)
        peers->obstacle = GSQ_ALONE;
    else
        start_naming(peers);

    pthread_mutex_lock(&lock);
    DL_APPEND(attached, peers);
    changes++;
    pthread_mutex_unlock(&lock);
    PMPI_Comm_set_attr(comm, keyval, peers);
    return peers;
}

int gsq_peers_await_name(gsq_peers *peers)
{
    if (*peers->label)
        return MPI_SUCCESS;
    int code = gsq_courier_wait(&peers->naming);
    int64_t serial = (peers->id - 1) / gsq_job.ranks, root = (peers->id - 1) % gsq_job.ranks;
    if (serial == 0)
        snprintf(peers->label, sizeof peers->label, "world");
    else
        snprintf(peers->label, sizeof peers->label, "comm%" PRId64 ".%" PRId64, root, serial);
    return code;
}

/* From the group, since a courier may not touch the program's communicator: that could be freed,
 * or in the midst of later collectives. */
int gsq_peers_connect(gsq_peers *peers)
{
    if (peers->private_comm != MPI_COMM_NULL)
        return MPI_SUCCESS;
    int code = PMPI_Comm_create_group(gsq_job.world, peers->group, (int)(peers->id % largest_tag),
                                      &peers->private_comm);
    if (code == MPI_SUCCESS)
        code = PMPI_Comm_set_errhandler(peers->private_comm, peers->handler);
    return code;
}

void gsq_peers_copy_handler(gsq_peers *peers)
{
    MPI_Errhandler old = peers->handler;
    PMPI_Comm_get_errhandler(peers->comm, &peers->handler);
    if (peers->handler != old && peers->private_comm != MPI_COMM_NULL)
        PMPI_Comm_set_errhandler(peers->private_comm, peers->handler);
    PMPI_Errhandler_free(&old);
}

void gsq_peers_free(gsq_peers *peers)
{
    if (peers->ctx)
        gsq_contexts_retire(peers->ctx);
    if (peers->private_comm != MPI_COMM_NULL)
        PMPI_Comm_free(&peers->private_comm);
    PMPI_Group_free(&peers->group);
    PMPI_Errhandler_free(&peers->handler);
    gsq_records_free(&peers->records);
    gsq_array_free(peers->rehearsal);
    gsq_device_scratch_free(&peers->gpu_rehearsal);
    free(peers->cycles);
    gsq_reserve_free(peers);
}
