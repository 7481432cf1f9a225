#include "coll/sparse/mailbox.h"

enum { SMALLEST_SEGMENT = 4096 };

gsq_mailbox gsq_mailbox_make(gsq_arena *arena, gsq_level peers, size_t capacity)
{
    gsq_mailbox box = {.peers = peers, .capacity = capacity};
    box.used = gsq_arena_take(arena, (size_t)peers.fanout * (sizeof(size_t) + capacity));
    if (box.used) {
        box.data = (uint8_t *)(box.used + peers.fanout);
        gsq_mailbox_rewind(&box);
    }
    return box;
}

void gsq_mailbox_rewind(gsq_mailbox *box)
{
    memset(box->used, 0, (size_t)box->peers.fanout * sizeof *box->used);
}

size_t gsq_mailbox_put(gsq_mailbox *box, size_t rank, const gsq_entries *list)
{
    size_t size = gsq_entries_encode(list, gsq_mailbox_message(box, rank) + box->used[rank]);
    box->used[rank] += size;
    return size;
}

void gsq_mailbox_take(gsq_mailbox *box, size_t rank, size_t limit, size_t range, gsq_entries *list)
{
    size_t used = box->used[rank];
    size_t size = gsq_entries_decode(gsq_mailbox_message(box, rank) + used, box->capacity - used,
                                     limit, range, list);
    box->used[rank] += size;
    list->nonfinite |= size == 0;
}

static size_t segment_bytes(const gsq_task *task)
{
    size_t segment = task->segment;
    if (segment == 0 || segment > GSQ_MAX_MESSAGE / sizeof(float))
        return GSQ_MAX_MESSAGE;
    return gsq_max(segment * sizeof(float), SMALLEST_SEGMENT);
}

size_t gsq_mailbox_transfers(const gsq_mailbox *box, const gsq_task *task)
{
    return 2 * (size_t)(box->peers.fanout - 1) * gsq_div_up(box->capacity, segment_bytes(task));
}

/* Each rank starts with its own neighbour, so that they do not all send to the same one at once. */
static int neighbour(const gsq_mailbox *box, int distance)
{
    return (box->peers.digit + distance) % box->peers.fanout;
}

static int rank_of(const gsq_mailbox *box, const gsq_task *task, int peer)
{
    return task->group.rank + (peer - box->peers.digit) * box->peers.stride;
}

void gsq_mailbox_receive(gsq_mailbox *box, gsq_task *task, int tag)
{
    size_t segment = segment_bytes(task);
    for (int distance = box->peers.fanout - 1; distance > 0; distance--) {
        int peer = neighbour(box, distance);
        for (size_t at = 0; at < box->capacity; at += segment)
            gsq_transport_receive(task->transport, &task->group, rank_of(box, task, peer), tag,
                                  gsq_mailbox_message(box, (size_t)peer) + at,
                                  gsq_min(segment, box->capacity - at), &box->arriving);
    }
}

void gsq_mailbox_send(const gsq_mailbox *box, bool for_all, gsq_task *task, int tag,
                      size_t *pending)
{
    size_t segment = segment_bytes(task);
    for (int distance = 1; distance < box->peers.fanout; distance++) {
        int peer = neighbour(box, distance);
        size_t which = (size_t)(for_all ? box->peers.digit : peer), used = box->used[which];
        for (size_t at = 0; at < box->capacity; at += segment)
            gsq_transport_send(task->transport, &task->group, rank_of(box, task, peer), tag,
                               gsq_mailbox_message(box, which) + at,
                               at < used ? gsq_min(segment, used - at) : 0, pending);
    }
}
