/* Takes the place of the library's transport, to charge for each message and to simulate faster.
 *
 * SMPI's MPI_Testsome switches context once for each request, and a rank has hundreds. A collective
 * acts only when a counter of transfers reaches zero, so it is enough to watch the oldest transfer
 * of each counter. */
#include "sim.h"

#include "base/numbers.h"
#include "coll/routes.h"
#include "coll/task.h"

#include <stdlib.h>

enum {
    MOST_COUNTERS = 256,
    MOST_RANKS = 4096,
    EAGER_BYTES = 64 << 10, /* beyond this, a request and its answer precede a message */
};

typedef struct transfer {
    MPI_Request request;
    bool receiving;
    struct transfer *next;
} transfer;

typedef struct {
    size_t *pending;
    transfer *oldest, *newest;
} counter;

typedef struct {
    counter counters[MOST_COUNTERS];
    int count;
} transfers;

static size_t messages;

size_t sim_messages(void)
{
    return messages;
}

static transfers *own_transfers(void)
{
    static transfers all[MOST_RANKS];
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank >= MOST_RANKS)
        sim_fail("more than %d ranks", MOST_RANKS);
    return &all[rank];
}

static MPI_Request *enqueue(size_t *pending, bool receiving)
{
    transfers *own = own_transfers();
    transfer *added = gsq_calloc(1, sizeof *added);
    if (!added || own->count == MOST_COUNTERS)
        sim_fail("no room for another transfer");
    added->receiving = receiving;
    ++*pending;

    counter *c = own->counters;
    while (c < own->counters + own->count && c->pending != pending)
        c++;
    if (c == own->counters + own->count)
        own->counters[own->count++] = (counter){pending, added, added};
    else
        c->newest = c->newest->next = added;
    return &added->request;
}

static void charge_message(sim_account message, sim_account byte, size_t size)
{
    sim_switch(message, 1);
    sim_switch(byte, size);
    if (size > EAGER_BYTES) {
        sim_switch(SIM_send, 1);
        sim_switch(SIM_receive, 1);
    }
}

/* Negotiations and sparse entries are read on arrival; the bytes of other tasks do not matter. */
static bool contents_matter(int tag)
{
    return sim.measuring || tag < GSQ_TAG_TASKS ||
           (tag - GSQ_TAG_TASKS) / GSQ_TASK_TAGS == GSQ_SPARSE;
}

SIM_WRAP(gsq_transport_send);
SIM_WRAP(gsq_transport_receive);
SIM_WRAP(gsq_transport_poll);

void wrap_gsq_transport_send(gsq_transport *transport, const gsq_group *group, int peer, int tag,
                             const void *data, size_t size, size_t *pending)
{
    charge_message(SIM_send, SIM_send_byte, size);
    sim_settle();
    MPI_Isend(contents_matter(tag) ? data : sim.shared, (int)size, MPI_BYTE, peer, tag, group->comm,
              enqueue(pending, false));
    transport->sent_bytes += size;
    messages++;
    sim_switch(SIM_other, 0);
}

void wrap_gsq_transport_receive(gsq_transport *transport, const gsq_group *group, int peer, int tag,
                                void *data, size_t capacity, size_t *pending)
{
    (void)transport;
    sim_settle();
    MPI_Irecv(contents_matter(tag) ? data : sim.shared, (int)capacity, MPI_BYTE, peer, tag,
              group->comm, enqueue(pending, true));
    sim_switch(SIM_other, 0);
}

static void finish_oldest(transfers *own, counter *c, const MPI_Status *status)
{
    transfer *finished = c->oldest;
    if (finished->receiving) {
        int size;
        MPI_Get_count(status, MPI_BYTE, &size);
        charge_message(SIM_receive, SIM_receive_byte, (size_t)size);
        sim_settle();
    }
    --*c->pending;
    if (!(c->oldest = finished->next))
        *c = own->counters[--own->count];
    free(finished);
}

static bool finish_one(transfers *own, bool block)
{
    MPI_Request oldest[MOST_COUNTERS];
    MPI_Status status;
    int index, found = 1;
    for (int i = 0; i < own->count; i++)
        oldest[i] = own->counters[i].oldest->request;
    if (block)
        MPI_Waitany(own->count, oldest, &index, &status);
    else
        MPI_Testany(own->count, oldest, &index, &found, &status);
    if (found)
        finish_oldest(own, &own->counters[index], &status);
    return found;
}

gsq_status wrap_gsq_transport_poll(gsq_transport *transport, bool block, bool *moved)
{
    (void)transport;
    sim_settle();
    for (transfers *own = own_transfers(); own->count && finish_one(own, block); block = false)
        *moved = true;
    sim_switch(SIM_other, 0);
    return GSQ_OK;
}
