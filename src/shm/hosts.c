#include "shm/hosts.h"

#include "base/error.h"
#include "base/numbers.h"

#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

enum { PAGE = 4096, MIB = 1 << 20 };

gsq_status gsq_hosts_init(gsq_hosts *hosts, const gsq_group *world)
{
    *hosts = (gsq_hosts){
        .machine_ranks = 1,
        .count = world->size,
        .local_owners = 1,
        .leader = world->rank,
        .rings = gsq_calloc((size_t)world->size, GSQ_CHANNELS * sizeof(gsq_rings *)),
        .slots.rings = gsq_calloc((size_t)world->size, sizeof(gsq_slot_ring *)),
    };
    return hosts->rings && hosts->slots.rings ? GSQ_OK : GSQ_ERR_MEMORY;
}

static gsq_status find_local_ranks(gsq_hosts *hosts, const gsq_group *world, int label)
{
    gsq_group machine;
    GSQ_TRY(world->backend->split_by_machine(world, &machine));
    hosts->machine_ranks = machine.size;
    gsq_status status = world->backend->split(&machine, label, 0, &hosts->local);
    gsq_group_free(&machine, true);
    return status;
}

/* A rank's memory holds the rings of each channel, and on a single host then its ring of slots and
 * its shared records. */
typedef struct {
    size_t channels, channel_bytes, slot_bytes, record_bytes, bytes;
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
    if (single && hosts->local.size <= GSQ_RECORD_RANKS)
        memory.record_bytes = gsq_round_up(2 * sizeof(gsq_shared_record), PAGE);
    memory.bytes = memory.channels * memory.channel_bytes + memory.slot_bytes + memory.record_bytes;
    return memory;
}

/* With a page to spare, since MPI promises no alignment. */
static size_t bytes_per_rank(const gsq_hosts *hosts)
{
    return memory_of(hosts).bytes + PAGE;
}

/* A window maps a file there without reserving it, and touching a page that does not fit is SIGBUS.
 */
static bool shared_memory_fits(size_t bytes)
{
    struct statvfs space;
    if (statvfs("/dev/shm", &space) != 0 || space.f_blocks == 0)
        return true;
    return (double)space.f_bavail * (double)space.f_frsize >= 1.1 * (double)bytes;
}

static gsq_status find_rings(gsq_hosts *hosts, rank_memory memory)
{
    size_t ranks = (size_t)hosts->local.size;
    for (size_t rank = 0; rank < ranks; rank++) {
        char *base;
        GSQ_TRY(hosts->local.backend->find_part(&hosts->window, (int)rank, &base));
        base += gsq_round_up((uintptr_t)base, PAGE) - (uintptr_t)base;
        for (size_t c = 0; c < memory.channels; c++, base += memory.channel_bytes)
            hosts->rings[c * ranks + rank] = (void *)base;
        if (memory.slot_bytes)
            hosts->slots.rings[rank] = (void *)base;
        if (memory.record_bytes)
            hosts->shared_records.pairs[rank] = (void *)(base + memory.slot_bytes);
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
    hosts->shared_records.rank = hosts->local.rank;
    hosts->shared_records.ranks = memory.record_bytes ? hosts->local.size : 0;
    void *mine = hosts->rings[hosts->local.rank];
    gsq_machine_place(machine, mine, memory.bytes);
    /* Touching every page now makes the next context's check of the free space true. */
    memset(mine, 0, memory.bytes);
    return hosts->local.backend->sync_window(&hosts->window, &hosts->local);
}

/* Sets *usable if no rank has a problem, as gsq_last_error() words it. The lowest that has warns.
 */
static gsq_status decide_on_sharing(const gsq_group *world, gsq_status problem, bool *usable)
{
    int64_t lowest = problem == GSQ_OK ? world->size : world->rank;
    GSQ_TRY(world->backend->fold(world, GSQ_FOLD_MIN, &lowest, 1));
    if (lowest == world->rank)
        gsq_warn("rank %d cannot share memory, so every rank sends its own messages "
                 "(topology=flat does so without this warning): %s",
                 world->rank, gsq_last_error());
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
    if (hosts->shared) {
        hosts->window.part_bytes = bytes_per_rank(hosts);
        gsq_status opened = world->backend->open_window(&hosts->window, &hosts->local);
        GSQ_TRY(decide_on_sharing(world, opened, &hosts->shared));
    }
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
    int64_t least[2] = {hosts->local.size, -hosts->local.size};
    GSQ_TRY(world->backend->fold(world, GSQ_FOLD_MIN, least, 2));
    int smallest = (int)least[0], largest = (int)-least[1];
    if (flat || largest == 1)
        return GSQ_OK;

    int64_t leaders = hosts->local.rank == 0;
    GSQ_TRY(world->backend->fold(world, GSQ_FOLD_SUM, &leaders, 1));
    hosts->count = (int)leaders;
    GSQ_TRY(try_to_share(hosts, world,
                         smallest < GSQ_MAX_LOCAL_OWNERS ? smallest : GSQ_MAX_LOCAL_OWNERS));
    if (!hosts->shared)
        return GSQ_OK;

    /* Every local owner orders the hosts by their lowest rank, however the ranks were placed. */
    GSQ_TRY(world->backend->broadcast(&hosts->local, &hosts->leader, sizeof hosts->leader));
    GSQ_TRY(world->backend->split(world, hosts->local.rank, hosts->leader, &hosts->across));
    return open_rings(hosts, machine);
}

void gsq_hosts_close(gsq_hosts *hosts, bool together)
{
    free(hosts->slots.rings);
    hosts->slots.rings = NULL;
    if (!hosts->rings)
        return;
    if (hosts->window.is_open)
        hosts->local.backend->close_window(&hosts->window, &hosts->local, together);
    gsq_group_free(&hosts->across, together);
    gsq_group_free(&hosts->local, together);
    free(hosts->rings);
    hosts->rings = NULL;
}
