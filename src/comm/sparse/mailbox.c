#include "comm/sparse/mailbox.h"

enum { SMALLEST_PIECE = 4096 };

size_t gsq_mailbox_size(size_t ranks, size_t capacity)
{
    return gsq_round_up(ranks * (sizeof(size_t) + capacity), GSQ_CACHE_LINE);
}

gsq_mailbox gsq_mailbox_in(void *memory, size_t ranks, size_t capacity)
{
    size_t *used = memset(memory, 0, ranks * sizeof *used);
    return (gsq_mailbox){.data = (uint8_t *)(used + ranks), .capacity = capacity, .used = used};
}

static uint8_t *message(const gsq_mailbox *box, size_t rank)
{
    return box->data + rank * box->capacity;
}

size_t gsq_mailbox_put(gsq_mailbox *box, size_t rank, const gsq_entries *list)
{
    size_t size = gsq_entries_encode(list, message(box, rank) + box->used[rank]);
    box->used[rank] += size;
    return size;
}

void gsq_mailbox_take(gsq_mailbox *box, size_t rank, size_t limit, size_t range, gsq_entries *list)
{
    size_t used = box->used[rank];
    size_t size =
        gsq_entries_decode(message(box, rank) + used, box->capacity - used, limit, range, list);
    box->used[rank] += size;
    list->nonfinite |= size == 0;
}

static size_t piece_size(const gsq_stream *stream)
{
    size_t segment = stream->engine->segment;
    if (segment == 0 || segment > GSQ_MAX_MESSAGE / sizeof(float))
        return GSQ_MAX_MESSAGE;
    return gsq_max(segment * sizeof(float), SMALLEST_PIECE);
}

size_t gsq_mailbox_pieces(const gsq_stream *stream, size_t capacity)
{
    return gsq_div_up(capacity, piece_size(stream));
}

/* Each rank starts with its own neighbour, so that they do not all send to the same one at once. */
static int neighbour(const gsq_group *group, int distance)
{
    return (group->rank + distance) % group->size;
}

void gsq_mailbox_receive(gsq_mailbox *box, gsq_stream *stream, int tag)
{
    const gsq_group *group = &stream->group;
    size_t piece = piece_size(stream);
    for (int distance = group->size - 1; distance > 0; distance--) {
        int peer = neighbour(group, distance);
        for (size_t at = 0; at < box->capacity; at += piece)
            gsq_wire_receive(&stream->engine->wire, group, peer, tag,
                             message(box, (size_t)peer) + at, gsq_min(piece, box->capacity - at),
                             &box->arriving);
    }
}

static void send_message(const gsq_mailbox *box, size_t which, gsq_stream *stream, int peer,
                         int tag, size_t *pending)
{
    size_t piece = piece_size(stream), used = box->used[which];
    for (size_t at = 0; at < box->capacity; at += piece)
        gsq_wire_send(&stream->engine->wire, &stream->group, peer, tag, message(box, which) + at,
                      at < used ? gsq_min(piece, used - at) : 0, pending);
}

void gsq_mailbox_scatter(gsq_mailbox *box, gsq_stream *stream, int tag, size_t *pending)
{
    for (int distance = 1; distance < stream->group.size; distance++) {
        int peer = neighbour(&stream->group, distance);
        send_message(box, (size_t)peer, stream, peer, tag, pending);
    }
    box->used[stream->group.rank] = 0;
}

void gsq_mailbox_share(gsq_mailbox *box, gsq_stream *stream, int tag, size_t *pending)
{
    size_t own = (size_t)stream->group.rank;
    for (int distance = 1; distance < stream->group.size; distance++)
        send_message(box, own, stream, neighbour(&stream->group, distance), tag, pending);
    box->used[own] = 0;
}
