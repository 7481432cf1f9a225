/* A rank's number has a digit for each level. On a level, a rank hands each peer the messages whose
 * place in the mailbox has that peer's digit, and keeps what it gets from the peer in those same
 * places. That turns a digit of the addressee into one of the sender, so after the last level each
 * message lies at its sender's place. Messages for all spread the other way, from the last level to
 * the first, and cross the wire no more often than if they were sent directly.
 *
 * A bundle is its messages in a row, each after its length in 8 little-endian bytes. */
#include "comm/sparse/courier.h"

#include <endian.h>

static bool is_direct(const gsq_courier *courier)
{
    return courier->grid->levels == 1;
}

static bool is_for_all(const gsq_courier *courier)
{
    return courier->from == courier->to;
}

static int level_of(const gsq_courier *courier, int hop)
{
    return is_for_all(courier) ? courier->grid->levels - 1 - hop : hop;
}

static size_t bundle_messages(const gsq_courier *courier, const gsq_level *level)
{
    return (size_t)(is_for_all(courier) ? level->stride
                                        : courier->stream->group.size / level->fanout);
}

/* The place of the index-th message in the bundle of the peer with this digit. */
static size_t place_of(const gsq_courier *courier, const gsq_level *level, size_t digit,
                       size_t index)
{
    size_t stride = (size_t)level->stride, span = stride * (size_t)level->fanout;
    size_t higher_digits =
        is_for_all(courier) ? (size_t)courier->grid->rank / span : index / stride;
    return higher_digits * span + digit * stride + index % stride;
}

size_t gsq_courier_lay_out(gsq_courier *courier, char *memory)
{
    size_t used = 0;
    for (int l = 0; !is_direct(courier) && l < courier->grid->levels; l++) {
        const gsq_level *level = &courier->grid->level[l];
        size_t capacity =
            bundle_messages(courier, level) * (sizeof(uint64_t) + courier->to->capacity);
        if (courier->to->capacity == 0)
            capacity = 0;
        courier->incoming[l] = gsq_mailbox_carve(memory, &used, *level, capacity);
        if (!is_for_all(courier))
            courier->outgoing[l] = gsq_mailbox_carve(memory, &used, *level, capacity);
    }
    return used;
}

static gsq_mailbox *inbox(gsq_courier *courier, int level)
{
    return is_direct(courier) ? courier->to : &courier->incoming[level];
}

static gsq_mailbox *outbox(gsq_courier *courier, int level)
{
    if (is_direct(courier))
        return courier->from;
    return is_for_all(courier) ? &courier->incoming[level] : &courier->outgoing[level];
}

size_t gsq_courier_transfers(const gsq_courier *courier)
{
    size_t transfers = 0;
    for (int l = 0; l < courier->grid->levels; l++)
        transfers += gsq_mailbox_transfers(is_direct(courier) ? courier->to : &courier->incoming[l],
                                           courier->stream);
    return transfers;
}

void gsq_courier_receive(gsq_courier *courier)
{
    for (int l = 0; l < courier->grid->levels; l++)
        gsq_mailbox_receive(inbox(courier, l), courier->stream, courier->tag + l);
}

static void pack(const gsq_courier *courier, const gsq_mailbox *messages, gsq_mailbox *bundles,
                 size_t digit)
{
    uint8_t *start = gsq_mailbox_message(bundles, digit), *at = start;
    for (size_t i = 0; i < bundle_messages(courier, &bundles->peers); i++) {
        size_t place = place_of(courier, &bundles->peers, digit, i), size = messages->used[place];
        uint64_t length = htole64(size);
        memcpy(at, &length, sizeof length);
        memcpy(at + sizeof length, gsq_mailbox_message(messages, place), size);
        at += sizeof length + size;
    }
    bundles->used[digit] = (size_t)(at - start);
}

static void unpack(const gsq_courier *courier, const gsq_mailbox *bundles, size_t digit)
{
    const uint8_t *at = gsq_mailbox_message(bundles, digit);
    for (size_t i = 0; i < bundle_messages(courier, &bundles->peers); i++) {
        uint64_t length;
        memcpy(&length, at, sizeof length);
        size_t place = place_of(courier, &bundles->peers, digit, i);
        size_t size = courier->to->used[place] = gsq_min(le64toh(length), courier->to->capacity);
        memcpy(gsq_mailbox_message(courier->to, place), at + sizeof length, size);
        at += sizeof length + size;
    }
}

static void send_hop(gsq_courier *courier, const gsq_mailbox *messages)
{
    int level = level_of(courier, courier->hops_done);
    gsq_mailbox *box = outbox(courier, level);
    for (int digit = 0; !is_direct(courier) && digit < box->peers.fanout; digit++)
        if (!is_for_all(courier) || digit == box->peers.digit)
            pack(courier, messages, box, (size_t)digit);
    (is_for_all(courier) ? gsq_mailbox_share : gsq_mailbox_scatter)(
        box, courier->stream, courier->tag + level, courier->sending);
}

void gsq_courier_send(gsq_courier *courier)
{
    courier->hops_done = 0;
    send_hop(courier, courier->from);
}

gsq_step gsq_courier_advance(gsq_courier *courier)
{
    int level = level_of(courier, courier->hops_done);
    const gsq_mailbox *box = inbox(courier, level);
    if (box->arriving)
        return GSQ_WAITING;
    for (int digit = 0; !is_direct(courier) && digit < box->peers.fanout; digit++)
        unpack(courier, digit == box->peers.digit ? outbox(courier, level) : box, (size_t)digit);
    if (++courier->hops_done < courier->grid->levels) {
        send_hop(courier, courier->to);
        return GSQ_WORKED;
    }
    gsq_mailbox_rewind(courier->from);
    gsq_mailbox_rewind(courier->to);
    return GSQ_FINISHED;
}
