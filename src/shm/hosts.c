#include "shm/hosts.h"

#include "base/error.h"
#include "base/numbers.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

#define TRY_MPI(call) GSQ_TRY(gsq_mpi_check(call, "setting up the hosts"))

enum { PAGE = 4096, MIB = 1 << 20 };

gsq_status gsq_hosts_init(gsq_hosts *hosts, const gsq_group *world)
{
    *hosts = (gsq_hosts){
        .machine_ranks = 1,
        .count = world->size,
        .local_owners = 1,
        .local = {.comm = MPI_COMM_NULL},
        .across = {.comm = MPI_COMM_NULL},
        .window = MPI_WIN_NULL,
        .rings = gsq_calloc((size_t)world->size, GSQ_CHANNELS * sizeof(gsq_rings *)),
        .slots.rings = gsq_calloc((size_t)world->size, sizeof(gsq_slot_ring *)),
    };
    return hosts->rings && hosts->slots.rings ? GSQ_OK : GSQ_ERR_MEMORY;
}

static gsq_status split(MPI_Comm comm, int colour, int order, gsq_group *group)
{
    TRY_MPI(MPI_Comm_split(comm, colour, order, &group->comm));
    TRY_MPI(MPI_Comm_rank(group->comm, &group->rank));
    TRY_MPI(MPI_Comm_size(group->comm, &group->size));
    return GSQ_OK;
}

static gsq_status find_local_ranks(gsq_hosts *hosts, const gsq_group *world, int label)
{
    MPI_Comm machine;
    TRY_MPI(MPI_Comm_split_type(world->comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine));
    MPI_Comm_size(machine, &hosts->machine_ranks);
    gsq_status status = split(machine, label, 0, &hosts->local);
    MPI_Comm_free(&machine);
    return status;
}

/* A rank's memory holds the rings of each channel, and on a single host then its ring of slots. */
typedef struct {
    size_t channels, channel_bytes, slot_bytes, bytes;
} rank_memory;

static rank_memory memory_of(const gsq_hosts *hosts)
{
    enum { SLOT_BYTES = 512 << 10, SLOT_BYTES_PER_OWNER = 256 << 10 }; /* rounds grow with ranks */
    bool single = hosts->count == 1;
    rank_memory memory = {.channels = single ? GSQ_BLOCK_CHANNEL : GSQ_CHANNELS,
                          .channel_bytes =
                              gsq_round_up(gsq_rings_size(hosts->local_owners, !single), PAGE)};
    if (single)
        memory.slot_bytes = PAGE + SLOT_BYTES + (size_t)hosts->local_owners * SLOT_BYTES_PER_OWNER;
    memory.bytes = memory.channels * memory.channel_bytes + memory.slot_bytes;
    return memory;
}

/* With a page to spare, since MPI promises no alignment. */
static size_t bytes_per_rank(const gsq_hosts *hosts)
{
    return memory_of(hosts).bytes + PAGE;
}

/* MPI maps a file there without reserving it, and touching a page that does not fit is SIGBUS. */
static bool shared_memory_fits(size_t bytes)
{
    struct statvfs space;
    if (statvfs("/dev/shm", &space) != 0 || space.f_blocks == 0)
        return true;
    return (double)space.f_bavail * (double)space.f_frsize >= 1.1 * (double)bytes;
}

/* MPI gives loads and stores in a shared window a meaning only in its unified model. */
static gsq_status check_memory_model(MPI_Win window)
{
    int *model, found = 0;
    TRY_MPI(MPI_Win_get_attr(window, MPI_WIN_MODEL, (void *)&model, &found));
    if (found && *model != MPI_WIN_UNIFIED)
        return GSQ_FAIL(GSQ_ERR_MPI, "this MPI's shared windows have the separate memory model");
    return GSQ_OK;
}

static gsq_status allocate_window(gsq_hosts *hosts)
{
    MPI_Info info;
    void *mine;
    TRY_MPI(MPI_Info_create(&info));
    MPI_Info_set(info, "alloc_shared_noncontig", "true");
    int code = MPI_Win_allocate_shared((MPI_Aint)bytes_per_rank(hosts), 1, info, hosts->local.comm,
                                       &mine, &hosts->window);
    MPI_Info_free(&info);
    if (code != MPI_SUCCESS)
        hosts->window = MPI_WIN_NULL;
    TRY_MPI(code);
    TRY_MPI(MPI_Win_set_errhandler(hosts->window, MPI_ERRORS_RETURN));
    /* One epoch for the context's life; the rings order their own loads and stores. */
    TRY_MPI(MPI_Win_lock_all(MPI_MODE_NOCHECK, hosts->window));
    return check_memory_model(hosts->window);
}

/* Open MPI 5 corrupts its heap if two threads allocate windows at once, because its osc/ucx
 * component sets itself up without a lock. So a process allocates one at a time. */
static pthread_mutex_t allocating = PTHREAD_MUTEX_INITIALIZER;

static bool has_concurrent_callers(void)
{
    int level = MPI_THREAD_MULTIPLE;
    MPI_Query_thread(&level);
    return level == MPI_THREAD_MULTIPLE;
}

/* `chain` has the ranks of a host in the order of MPI_COMM_WORLD. They lock one after another, so
 * that no two contexts can each hold a lock that the other waits for. All ranks are already inside
 * the library, so no lock is held while a rank waits for the program. */
static gsq_status allocate_window_in_order(gsq_hosts *hosts, const gsq_group *chain)
{
    int before = chain->rank > 0 ? chain->rank - 1 : MPI_PROC_NULL;
    int after = chain->rank + 1 < chain->size ? chain->rank + 1 : MPI_PROC_NULL;
    TRY_MPI(MPI_Recv(NULL, 0, MPI_BYTE, before, 0, chain->comm, MPI_STATUS_IGNORE));
    bool locks = has_concurrent_callers();
    if (locks)
        pthread_mutex_lock(&allocating);
    int code = MPI_Send(NULL, 0, MPI_BYTE, after, 0, chain->comm);
    gsq_status status =
        code == MPI_SUCCESS ? allocate_window(hosts) : gsq_mpi_check(code, "MPI_Send");
    if (locks)
        pthread_mutex_unlock(&allocating);
    return status;
}

static gsq_status open_window(gsq_hosts *hosts)
{
    int order;
    gsq_group chain;
    TRY_MPI(MPI_Comm_rank(MPI_COMM_WORLD, &order));
    GSQ_TRY(split(hosts->local.comm, 0, order, &chain));
    gsq_status status = allocate_window_in_order(hosts, &chain);
    MPI_Comm_free(&chain.comm);
    return status;
}

static gsq_status find_rings(gsq_hosts *hosts, rank_memory memory)
{
    size_t ranks = (size_t)hosts->local.size;
    for (size_t rank = 0; rank < ranks; rank++) {
        MPI_Aint size;
        int unit;
        char *base;
        TRY_MPI(MPI_Win_shared_query(hosts->window, (int)rank, &size, &unit, &base));
        base += gsq_round_up((uintptr_t)base, PAGE) - (uintptr_t)base;
        for (size_t c = 0; c < memory.channels; c++, base += memory.channel_bytes)
            hosts->rings[c * ranks + rank] = (void *)base;
        if (memory.slot_bytes)
            hosts->slots.rings[rank] = (void *)base;
    }
    return GSQ_OK;
}

static gsq_status open_rings(gsq_hosts *hosts, const gsq_machine *machine)
{
    rank_memory memory = memory_of(hosts);
    GSQ_TRY(find_rings(hosts, memory));
    hosts->channel_count = (int)memory.channels;
    for (size_t c = 0; c < memory.channels; c++)
        hosts->channels[c] = (gsq_channel){.rank = hosts->local.rank,
                                           .ranks = hosts->local.size,
                                           .local_owners = hosts->local_owners,
                                           .returns_in_place = hosts->count == 1,
                                           .rings = hosts->rings + c * (size_t)hosts->local.size};
    hosts->slots = (gsq_slots){.rank = hosts->local.rank,
                               .ranks = hosts->local.size,
                               .rings = hosts->slots.rings,
                               .ring_bytes = memory.slot_bytes};
    void *mine = hosts->rings[hosts->local.rank];
    gsq_machine_place(machine, mine, memory.bytes);
    /* Touching every page now makes the next context's check of the free space true. */
    memset(mine, 0, memory.bytes);
    TRY_MPI(MPI_Win_sync(hosts->window));
    TRY_MPI(MPI_Barrier(hosts->local.comm));
    TRY_MPI(MPI_Win_sync(hosts->window));
    return GSQ_OK;
}

/* Sets *usable if no rank has a problem, as gsq_last_error() words it. The lowest that has warns.
 */
static gsq_status decide_on_sharing(const gsq_group *world, gsq_status problem, bool *usable)
{
    int mine = problem == GSQ_OK ? world->size : world->rank, lowest;
    TRY_MPI(MPI_Allreduce(&mine, &lowest, 1, MPI_INT, MPI_MIN, world->comm));
    if (lowest == world->rank)
        gsq_warn("rank %d cannot share memory, so every rank sends its own messages "
                 "(topology=flat does so without this warning): %s",
                 lowest, gsq_last_error());
    *usable = lowest == world->size;
    return GSQ_OK;
}

static gsq_status check_room(const gsq_hosts *hosts)
{
    size_t bytes = bytes_per_rank(hosts) * (size_t)hosts->machine_ranks;
    if (shared_memory_fits(bytes))
        return GSQ_OK;
    return GSQ_FAIL(GSQ_ERR_MEMORY, "/dev/shm has no room for %zu MiB (docker: --shm-size)",
                    gsq_div_up(bytes, MIB));
}

/* An MPI may have been configured without shared windows. */
static gsq_status try_to_share(gsq_hosts *hosts, const gsq_group *world, int local_owners)
{
    hosts->local_owners = local_owners;
    GSQ_TRY(decide_on_sharing(world, check_room(hosts), &hosts->shared));
    if (hosts->shared)
        GSQ_TRY(decide_on_sharing(world, open_window(hosts), &hosts->shared));
    if (!hosts->shared) {
        hosts->count = world->size;
        hosts->local_owners = 1;
    }
    return GSQ_OK;
}

gsq_status gsq_hosts_connect(gsq_hosts *hosts, const gsq_group *world, const gsq_machine *machine,
                             int label, bool flat)
{
    GSQ_TRY(find_local_ranks(hosts, world, label));
    int mine[2] = {hosts->local.size, -hosts->local.size}, least[2];
    TRY_MPI(MPI_Allreduce(mine, least, 2, MPI_INT, MPI_MIN, world->comm));
    int smallest = least[0], largest = -least[1];
    if (flat || largest == 1)
        return GSQ_OK;

    int leader = world->rank, leads = hosts->local.rank == 0;
    TRY_MPI(MPI_Allreduce(&leads, &hosts->count, 1, MPI_INT, MPI_SUM, world->comm));
    GSQ_TRY(try_to_share(hosts, world,
                         smallest < GSQ_MAX_LOCAL_OWNERS ? smallest : GSQ_MAX_LOCAL_OWNERS));
    if (!hosts->shared)
        return GSQ_OK;

    /* Every local owner orders the hosts by their lowest rank, however the ranks were placed. */
    TRY_MPI(MPI_Bcast(&leader, 1, MPI_INT, 0, hosts->local.comm));
    GSQ_TRY(split(world->comm, hosts->local.rank, leader, &hosts->across));
    return open_rings(hosts, machine);
}

void gsq_hosts_close(gsq_hosts *hosts, bool together)
{
    free(hosts->slots.rings);
    hosts->slots.rings = NULL;
    if (!hosts->rings)
        return;
    if (together && hosts->window != MPI_WIN_NULL) {
        MPI_Win_unlock_all(hosts->window);
        MPI_Win_free(&hosts->window);
    }
    if (together && hosts->across.comm != MPI_COMM_NULL)
        MPI_Comm_free(&hosts->across.comm);
    if (together && hosts->local.comm != MPI_COMM_NULL)
        MPI_Comm_free(&hosts->local.comm);
    free(hosts->rings);
    hosts->rings = NULL;
}
