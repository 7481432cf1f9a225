#include "reduce/inline_payload.h"

#include "tensor/values.h"

#include <string.h>

bool gsq_inline_fits(const gsq_transaction *txns, size_t n)
{
    size_t bytes = 0;
    for (size_t i = 0; i < n; i++) {
        const gsq_item *item = &txns[i].item;
        bytes += item->buffers.count * gsq_item_width(item);
        if (bytes > GSQ_PAYLOAD_BYTES || !gsq_item_is_exact(item) || item->residual ||
            item->pre.velocity)
            return false;
    }
    return true;
}

/* Offsets into a payload. Doubles come first, then floats, each in call order. */
typedef struct {
    size_t doubles, floats;
} payload_positions;

static payload_positions first_positions(const gsq_proposal *proposal)
{
    return (payload_positions){0, proposal->doubles * sizeof(double)};
}

static size_t take_position(payload_positions *positions, const gsq_item *item)
{
    size_t *next = gsq_item_is_wide(item) ? &positions->doubles : &positions->floats;
    size_t position = *next;
    *next += item->buffers.count * gsq_item_width(item);
    return position;
}

void gsq_inline_pack(gsq_negotiation *negotiation, gsq_transaction *txns, size_t n)
{
    gsq_proposal *proposal = &negotiation->proposal;
    for (size_t i = 0; i < n; i++) {
        const gsq_item *item = &txns[i].item;
        *(gsq_item_is_wide(item) ? &proposal->doubles : &proposal->floats) +=
            (uint32_t)item->buffers.count;
    }
    char *payload = gsq_negotiation_open_payload(negotiation);
    payload_positions positions = first_positions(proposal);
    for (size_t i = 0; i < n; i++) {
        const gsq_item *item = &txns[i].item;
        size_t count = item->buffers.count;
        if (!count)
            continue;
        void *room = payload + take_position(&positions, item);
        const void *values = gsq_values_load(negotiation->kernels, item, 0, count, room);
        if (values != room)
            memcpy(room, values, count * gsq_item_width(item));
    }
}

/* Returns where the item's sums lie, and notes whether they are finite. */
static const void *take_sums(gsq_negotiation *negotiation, gsq_item *item, size_t position)
{
    const gsq_array_kernels *kernels = negotiation->kernels;
    size_t count = item->buffers.count;
    void *room = (char *)negotiation->proposal.payload + position;
    if (!negotiation->peer_payload) {
        item->outcome.nonfinite = !gsq_values_finite(kernels, item, count, room);
        return room;
    }
    /* Not from a shared record: the peer's read has taken that to its own cache. */
    const void *own = gsq_values_load(kernels, item, 0, count, room);
    void *place = gsq_values_place(item, 0, count), *sums = place ? place : room;
    item->outcome.nonfinite = !gsq_values_add_and_check(kernels, item, count, own,
                                                        negotiation->peer_payload + position, sums);
    return sums;
}

void gsq_inline_unpack(gsq_negotiation *negotiation, gsq_transaction *txns, size_t n, uint64_t sent)
{
    const gsq_proposal *proposal = &negotiation->proposal;
    size_t bytes = proposal->doubles * sizeof(double) + proposal->floats * sizeof(float);
    payload_positions positions = first_positions(proposal);
    for (size_t i = 0; i < n; i++) {
        gsq_item *item = &txns[i].item;
        if (!item->buffers.count)
            continue;
        const void *sums = take_sums(negotiation, item, take_position(&positions, item));
        item->outcome.sent_bytes = sent * item->buffers.count * gsq_item_width(item) / bytes;
        gsq_values_store(negotiation->kernels, item, 0, item->buffers.count, sums);
    }
}
