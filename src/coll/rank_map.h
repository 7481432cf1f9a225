/* Which host each rank is on, for the collectives whose data belongs to a rank. */
#ifndef GSQ_COLL_RANK_MAP_H
#define GSQ_COLL_RANK_MAP_H

#include "shm/hosts.h"

/* Hosts are numbered as in gsq_hosts.across. */
typedef struct {
    int hosts;
    int *host_of; /* each rank */
    int *members; /* the ranks, host by host */
    int *place;   /* of each rank among them */
    int *first;   /* host h has members [first[h], first[h + 1]) */
    bool is_even; /* all hosts have the same number */
} gsq_rank_map;

/* Local. Starts as {0}, and stays so unless there are several hosts that share memory. */
gsq_status gsq_rank_map_init(gsq_rank_map *map, const gsq_hosts *hosts, const gsq_group *world);

/* Collective, once every rank's init has succeeded. */
gsq_status gsq_rank_map_fill(gsq_rank_map *map, const gsq_hosts *hosts, const gsq_group *world,
                             gsq_transport *transport);
void gsq_rank_map_free(gsq_rank_map *map);

#endif
