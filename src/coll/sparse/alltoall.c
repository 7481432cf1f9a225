/* A rank's number has a digit for each level. On a level, a rank hands each peer the messages whose
 * place in the mailbox has that peer's digit, and keeps what it gets from the peer in those same
 * places. That turns a digit of the addressee into one of the sender, so after the last level each
 * message lies at its sender's place. Messages for all spread the other way, from the last level to
 * the first, and cross the network no more often than if they were sent directly.
 *
 * A bundle is its messages in a row, each after its length in 8 little-endian bytes. */
#include "coll/sparse/alltoall.h"

#include <endian.h>

static bool is_direct(const gsq_alltoall *alltoall)
{
    return alltoall->grid->levels == 1;
}

static bool is_for_all(const gsq_alltoall *alltoall)
{
    return alltoall->from == alltoall->to;
}

static int level_of(const gsq_alltoall *alltoall, int hop)
{
    return is_for_all(alltoall) ? alltoall->grid->levels - 1 - hop : hop;
}

static size_t bundle_messages(const gsq_alltoall *alltoall, const gsq_level *level)
{
    return (size_t)(is_for_all(alltoall) ? level->stride
                                         : alltoall->task->group.size / level->fanout);
}

/* The place of the index-th message in the bundle of the peer with this digit. */
static size_t place_of(const gsq_alltoall *alltoall, const gsq_level *level, size_t digit,
                       size_t index)
{
    size_t stride = (size_t)level->stride, span = stride * (size_t)level->fanout;
    size_t higher_digits =
        is_for_all(alltoall) ? (size_t)alltoall->grid->rank / span : index / stride;
    return higher_digits * span + digit * stride + index % stride;
}

void gsq_alltoall_lay_out(gsq_alltoall *alltoall, gsq_arena *arena)
{
    for (int l = 0; !is_direct(alltoall) && l < alltoall->grid->levels; l++) {
        const gsq_level *level = &alltoall->grid->level[l];
        size_t capacity =
            bundle_messages(alltoall, level) * (sizeof(uint64_t) + alltoall->to->capacity);
        if (alltoall->to->capacity == 0)
            capacity = 0;
        alltoall->incoming[l] = gsq_mailbox_make(arena, *level, capacity);
        if (!is_for_all(alltoall))
            alltoall->outgoing[l] = gsq_mailbox_make(arena, *level, capacity);
    }
}

static gsq_mailbox *inbox(gsq_alltoall *alltoall, int level)
{
    return is_direct(alltoall) ? alltoall->to : &alltoall->incoming[level];
}

static gsq_mailbox *outbox(gsq_alltoall *alltoall, int level)
{
    if (is_direct(alltoall))
        return alltoall->from;
    return is_for_all(alltoall) ? &alltoall->incoming[level] : &alltoall->outgoing[level];
}

size_t gsq_alltoall_transfers(const gsq_alltoall *alltoall)
{
    size_t transfers = 0;
    for (int l = 0; l < alltoall->grid->levels; l++)
        transfers += gsq_mailbox_transfers(
            is_direct(alltoall) ? alltoall->to : &alltoall->incoming[l], alltoall->task);
    return transfers;
}

void gsq_alltoall_receive(gsq_alltoall *alltoall)
{
    for (int l = 0; l < alltoall->grid->levels; l++)
        gsq_mailbox_receive(inbox(alltoall, l), alltoall->task, alltoall->tag + l);
}

static void pack(const gsq_alltoall *alltoall, const gsq_mailbox *messages, gsq_mailbox *bundles,
                 size_t digit)
{
    uint8_t *start = gsq_mailbox_message(bundles, digit), *at = start;
    for (size_t i = 0; i < bundle_messages(alltoall, &bundles->peers); i++) {
        size_t place = place_of(alltoall, &bundles->peers, digit, i), size = messages->used[place];
        uint64_t length = htole64(size);
        memcpy(at, &length, sizeof length);
        memcpy(at + sizeof length, gsq_mailbox_message(messages, place), size);
        at += sizeof length + size;
    }
    bundles->used[digit] = (size_t)(at - start);
}

static void unpack(const gsq_alltoall *alltoall, const gsq_mailbox *bundles, size_t digit)
{
    const uint8_t *at = gsq_mailbox_message(bundles, digit);
    for (size_t i = 0; i < bundle_messages(alltoall, &bundles->peers); i++) {
        uint64_t length;
        memcpy(&length, at, sizeof length);
        size_t place = place_of(alltoall, &bundles->peers, digit, i);
        size_t size = alltoall->to->used[place] = gsq_min(le64toh(length), alltoall->to->capacity);
        memcpy(gsq_mailbox_message(alltoall->to, place), at + sizeof length, size);
        at += sizeof length + size;
    }
}

static void send_hop(gsq_alltoall *alltoall, const gsq_mailbox *messages)
{
    int level = level_of(alltoall, alltoall->hops_done);
    gsq_mailbox *box = outbox(alltoall, level);
    for (int digit = 0; !is_direct(alltoall) && digit < box->peers.fanout; digit++)
        if (!is_for_all(alltoall) || digit == box->peers.digit)
            pack(alltoall, messages, box, (size_t)digit);
    gsq_mailbox_send(box, is_for_all(alltoall), alltoall->task, alltoall->tag + level,
                     alltoall->sending);
}

void gsq_alltoall_send(gsq_alltoall *alltoall)
{
    alltoall->hops_done = 0;
    send_hop(alltoall, alltoall->from);
}

gsq_step gsq_alltoall_advance(gsq_alltoall *alltoall)
{
    int level = level_of(alltoall, alltoall->hops_done);
    const gsq_mailbox *box = inbox(alltoall, level);
    if (box->arriving)
        return GSQ_WAITING;
    for (int digit = 0; !is_direct(alltoall) && digit < box->peers.fanout; digit++)
        unpack(alltoall, digit == box->peers.digit ? outbox(alltoall, level) : box, (size_t)digit);
    if (++alltoall->hops_done < alltoall->grid->levels) {
        send_hop(alltoall, alltoall->to);
        return GSQ_WORKED;
    }
    gsq_mailbox_rewind(alltoall->from);
    gsq_mailbox_rewind(alltoall->to);
    return GSQ_FINISHED;
}
