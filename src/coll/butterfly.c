#include "coll/butterfly.h"

#include <string.h>

enum { NOBODY = -1 };

void gsq_combine_or(const gsq_butterfly *butterfly)
{
    unsigned char *mine = butterfly->record;
    const unsigned char *theirs = butterfly->incoming;
    for (size_t i = 0; i < butterfly->size; i++)
        mine[i] |= theirs[i];
}

gsq_butterfly gsq_butterfly_any(gsq_transport *transport, const gsq_group *group, int tag,
                                bool flags[2])
{
    return (gsq_butterfly){.transport = transport,
                           .group = group,
                           .tag = tag,
                           .record = &flags[0],
                           .incoming = &flags[1],
                           .size = sizeof(bool),
                           .capacity = sizeof(bool),
                           .combine = gsq_combine_or};
}

static int doublings_of(const gsq_group *group)
{
    int doublings = 0;
    while (group->size >> (doublings + 1))
        doublings++;
    return doublings;
}

static void send_to(gsq_butterfly *b, int peer)
{
    gsq_transport_send(b->transport, b->group, peer, b->tag, b->record, b->size, &b->pending);
}

static void receive_from(gsq_butterfly *b, int peer, void *into)
{
    gsq_transport_receive(b->transport, b->group, peer, b->tag, into, b->capacity, &b->pending);
    b->received = into == b->incoming;
}

/* Ranks past the largest power of two hand their record to a partner below it in the first round,
 * and get the result from it in the last. Returns false after the last round. */
static bool post_round(gsq_butterfly *b, int round)
{
    int rank = b->group->rank, doublings = doublings_of(b->group);
    bool spare = rank >> doublings;
    int partner = rank ^ (1 << doublings);
    if (partner >= b->group->size)
        partner = NOBODY;

    if (round > doublings + 1)
        return false;
    if (round == 0 || round == doublings + 1) {
        if (partner != NOBODY && spare == (round == 0))
            send_to(b, partner);
        else if (partner != NOBODY)
            receive_from(b, partner, spare ? b->record : b->incoming);
    } else if (!spare) {
        int peer = rank ^ (1 << (round - 1));
        send_to(b, peer); /* first, since the peer waits for it */
        receive_from(b, peer, b->incoming);
    }
    return true;
}

/* ---- Directly ---- */

static void *record_of(const gsq_butterfly *b, int rank)
{
    return rank == b->group->rank ? b->record : b->inbox + (size_t)rank * b->capacity;
}

static void merge(const gsq_butterfly *b, int into, int from)
{
    gsq_butterfly pair = *b;
    pair.record = record_of(b, into);
    pair.incoming = record_of(b, from);
    b->combine(&pair);
}

static void merge_all(const gsq_butterfly *b)
{
    int paired = 1 << doublings_of(b->group);
    for (int spare = paired; spare < b->group->size; spare++)
        merge(b, spare - paired, spare);
    for (int stride = 1; stride < paired; stride *= 2)
        for (int rank = 0; rank < paired; rank += 2 * stride)
            merge(b, rank, rank + stride);
    if (b->group->rank != 0)
        memcpy(b->record, record_of(b, 0), b->size);
}

static gsq_step advance_directly(gsq_butterfly *b)
{
    int round = b->round, rank = b->group->rank, ranks = b->group->size;
    for (int shift = 1; round == 0 && shift < ranks; shift++) {
        int source = (rank + ranks - shift) % ranks;
        receive_from(b, source, record_of(b, source));
        send_to(b, (rank + shift) % ranks);
    }
    if (round == 1)
        merge_all(b);
    b->round += round < 2;
    return round ? GSQ_FINISHED : GSQ_WORKED;
}

/* ---- In shared memory ---- */

/* The statistics count what the butterfly's messages would have carried. */
static void post_shared(gsq_butterfly *b)
{
    int doublings = doublings_of(b->group), rank = b->group->rank;
    int messages = rank >> doublings ? 1 : doublings + (rank + (1 << doublings) < b->group->size);
    memcpy(gsq_shared_records_next(b->shared_records, rank), b->record, b->size - b->placed);
    gsq_shared_records_post(b->shared_records, b->size);
    gsq_transport_count_shared(b->transport, b->group, (size_t)messages * b->size);
}

static void merge_shared(const gsq_butterfly *b)
{
    if (b->group->size == 2) {
        gsq_butterfly pair = *b;
        pair.incoming = (void *)gsq_shared_records_of(b->shared_records, !b->group->rank);
        b->combine(&pair);
        return;
    }
    for (int rank = 0; rank < b->group->size; rank++)
        if (rank != b->group->rank)
            gsq_shared_records_read(b->shared_records, rank, record_of(b, rank));
    merge_all(b);
}

static gsq_step advance_in_shared_memory(gsq_butterfly *b)
{
    if (b->round == 0) {
        post_shared(b);
        b->round++;
    }
    if (b->round == 1) {
        if (!gsq_shared_records_all_posted(b->shared_records))
            return GSQ_WAITING;
        merge_shared(b);
        b->round++;
    }
    return GSQ_FINISHED;
}

gsq_step gsq_butterfly_advance(gsq_butterfly *butterfly)
{
    if (butterfly->shared_records)
        return advance_in_shared_memory(butterfly);
    if (butterfly->pending)
        return GSQ_WAITING;
    if (butterfly->inbox)
        return advance_directly(butterfly);
    if (butterfly->received)
        butterfly->combine(butterfly);
    butterfly->received = false;
    while (!butterfly->pending) {
        if (!post_round(butterfly, butterfly->round))
            return GSQ_FINISHED;
        butterfly->round++;
    }
    return GSQ_WORKED;
}
