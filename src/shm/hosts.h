/* Which ranks share a host, and the memory they share. */
#ifndef GSQ_SHM_HOSTS_H
#define GSQ_SHM_HOSTS_H

#include "shm/channel.h"
#include "shm/records.h"
#include "shm/slots.h"
#include "sys/machine.h"
#include "transport/transport.h"

/* Each task that uses shared memory has a channel. A single host has only the first two, since its
 * ranks do not add their gradients before a codec runs. */
enum {
    GSQ_EXACT_CHANNEL,
    GSQ_FACTORS_CHANNEL,
    GSQ_BLOCK_CHANNEL,
    GSQ_SPARSE_CHANNEL,
    GSQ_CHANNELS
};

typedef struct {
    int machine_ranks; /* on this rank's machine, whatever the options say */
    bool shared;       /* ranks of a host add through shared memory; else each is its own host */
    int count;         /* of hosts */
    int local_owners;  /* ranks of each host that encode: as many as the smallest host has */
    int leader;        /* the lowest rank of this host */
    gsq_group local;   /* this host's ranks, if `shared` */
    gsq_group across;  /* the ranks with this rank's local number on each host, if `shared` */
    gsq_channel channels[GSQ_CHANNELS];
    int channel_count;                 /* 0 unless `shared` */
    gsq_slots slots;                   /* if `shared` and there is one host */
    gsq_shared_records shared_records; /* likewise, if it has few ranks */
    gsq_window window;
    gsq_rings **rings;
} gsq_hosts;

/* Local; before gsq_hosts_connect, so that a lack of memory is known before anything collective. */
gsq_status gsq_hosts_init(gsq_hosts *hosts, const gsq_group *world);

/* Collective. Ranks of a machine with the same `label` form a host, unless `flat`. If any machine
 * lacks the shared memory, warns and treats every rank as a host. */
gsq_status gsq_hosts_connect(gsq_hosts *hosts, const gsq_group *world, const gsq_machine *machine,
                             int label, bool flat);

/* Collective if `together`; otherwise it leaves behind what only all ranks can free. */
void gsq_hosts_close(gsq_hosts *hosts, bool together);

#endif
