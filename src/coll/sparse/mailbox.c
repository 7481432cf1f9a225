#include "coll/sparse/mailbox.h"

enum { SMALLEST_PIECE = 4096 };

gsq_mailbox gsq_mailbox_carve(char *memory, size_t *used, gsq_level peers, size_t capacity)
{
    gsq_mailbox box = {.peers = peers, .capacity = capacity};
    if (memory) {
        box.used = (void *)(memory + *used);
        box.data = (uint8_t *)(box.used + peers.fanout);
        gsq_mailbox_rewind(&box);
    }
    *used += gsq_round_up((size_t)peers.fanout * (sizeof(size_t) + capacity), GSQ_CACHE_LINE);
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

static size_t piece_size(const gsq_task *task)
{
    size_t segment = task->segment;
    if (segment == 0 || segment > GSQ_MAX_MESSAGE / sizeof(float))
        return GSQ_MAX_MESSAGE;
    return gsq_max(segment * sizeof(float), SMALLEST_PIECE);
}

size_t gsq_mailbox_transfers(const gsq_mailbox *box, const gsq_task *task)
{
    return 2 * (size_t)(box->peers.fanout - 1) * gsq_div_up(box->capacity, piece_size(task));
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
    size_t piece = piece_size(task);
    for (int distance = box->peers.fanout - 1; distance > 0; distance--) {
        int peer = neighbour(box, distance);
        for (size_t at = 0; at < box->capacity; at += piece)
            gsq_transport_receive(task->transport, &task->group, rank_of(box, task, peer), tag,
                                  gsq_mailbox_message(box, (size_t)peer) + at,
                                  gsq_min(piece, box->capacity - at), &box->arriving);
    }
}

static void send_message(const gsq_mailbox *box, int which, gsq_task *task, int peer, int tag,
                         size_t *pending)
{
    size_t piece = piece_size(task), used = box->used[which];
    for (size_t at = 0; at < box->capacity; at += piece)
        gsq_transport_send(task->transport, &task->group, rank_of(box, task, peer), tag,
                           gsq_mailbox_message(box, (size_t)which) + at,
                           at < used ? gsq_min(piece, used - at) : 0, pending);
}

void gsq_mailbox_scatter(const gsq_mailbox *box, gsq_task *task, int tag, size_t *pending)
{
    for (int distance = 1; distance < box->peers.fanout; distance++) {
        int peer = neighbour(box, distance);
        send_message(box, peer, task, peer, tag, pending);
    }
}

void gsq_mailbox_share(const gsq_mailbox *box, gsq_task *task, int tag, size_t *pending)
{
    for (int distance = 1; distance < box->peers.fanout; distance++)
        send_message(box, box->peers.digit, task, neighbour(box, distance), tag, pending);
}
