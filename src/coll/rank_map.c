#include "coll/rank_map.h"

#include "base/error.h"
#include "coll/butterfly.h"

#include <stdlib.h>

gsq_status gsq_rank_map_init(gsq_rank_map *map, const gsq_hosts *hosts, const gsq_group *world)
{
    size_t ranks = (size_t)world->size;
    if (!hosts->shared || hosts->count == 1)
        return GSQ_OK;
    if (!(map->host_of = gsq_calloc(4 * ranks + 1, sizeof(int))))
        return GSQ_ERR_MEMORY;
    map->hosts = hosts->count;
    map->members = map->host_of + ranks;
    map->place = map->members + ranks;
    map->first = map->place + ranks;
    return GSQ_OK;
}

/* Pools the first n of `host_of`, each of which at most one rank has set. */
static gsq_status pool(gsq_rank_map *map, size_t n, const gsq_group *group,
                       gsq_transport *transport)
{
    gsq_butterfly butterfly = {.transport = transport,
                               .group = group,
                               .tag = GSQ_TAG_STATISTICS,
                               .record = map->host_of,
                               .incoming = map->members,
                               .size = n * sizeof(int),
                               .capacity = n * sizeof(int),
                               .combine = gsq_combine_or};
    gsq_status status = GSQ_OK;
    while (status == GSQ_OK && gsq_butterfly_advance(&butterfly) != GSQ_FINISHED)
        status = gsq_transport_poll(transport, true, &(bool){false});
    if (status != GSQ_OK && !gsq_transport_abandon(transport))
        map->host_of = NULL; /* it may still be written to, and so must never be freed */
    return status;
}

/* A counting sort. */
static void list_members(gsq_rank_map *map, int ranks)
{
    for (int rank = 0; rank < ranks; rank++)
        map->first[map->host_of[rank]]++;
    map->is_even = true;
    for (int host = 0; host < map->hosts; host++)
        map->is_even &= map->first[host] == map->first[0];
    for (int host = 1; host <= map->hosts; host++)
        map->first[host] += map->first[host - 1];
    for (int rank = ranks; rank-- > 0;) {
        map->place[rank] = --map->first[map->host_of[rank]];
        map->members[map->place[rank]] = rank;
    }
}

gsq_status gsq_rank_map_fill(gsq_rank_map *map, const gsq_hosts *hosts, const gsq_group *world,
                             gsq_transport *transport)
{
    if (!map->hosts)
        return GSQ_OK;
    /* Only a host's first rank is sure to have a peer on every other host. */
    map->host_of[0] = hosts->local.rank == 0 ? hosts->across.rank : 0;
    GSQ_TRY(pool(map, 1, &hosts->local, transport));
    int host = map->host_of[0];
    map->host_of[0] = 0;
    map->host_of[world->rank] = host;
    GSQ_TRY(pool(map, (size_t)world->size, world, transport));
    list_members(map, world->size);
    return GSQ_OK;
}

void gsq_rank_map_free(gsq_rank_map *map)
{
    free(map->host_of);
}
