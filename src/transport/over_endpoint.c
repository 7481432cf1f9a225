#include "transport/over_endpoint.h"

#include "base/error.h"
#include "transport/posix_window.h"

#include <stdlib.h>

enum { TAG_BITS = 16, SET_UP_TAG = (1 << TAG_BITS) - 1 };

/* ---- Transfers ---- */

static gsq_transfer address(const gsq_group *group, int peer, int tag)
{
    return (gsq_transfer){.peer = group->members ? group->members[peer] : peer,
                          .tag = (uint32_t)group->id << TAG_BITS | (uint32_t)tag};
}

static gsq_transfer track(gsq_transfer transfer, gsq_transport *transport, const void *data,
                          size_t size, size_t *pending)
{
    transport->active++;
    transfer.owner = transport;
    transfer.pending = pending;
    transfer.data = (char *)data;
    transfer.size = size;
    return transfer;
}

static void post_send(gsq_transport *transport, const gsq_group *group, int peer, int tag,
                      const void *data, size_t size, size_t *pending)
{
    gsq_endpoint_send(group->endpoint,
                      track(address(group, peer, tag), transport, data, size, pending));
}

static void post_receive(gsq_transport *transport, const gsq_group *group, int peer, int tag,
                         void *data, size_t capacity, size_t *pending)
{
    gsq_endpoint_receive(group->endpoint,
                         track(address(group, peer, tag), transport, data, capacity, pending));
}

static gsq_status poll_transfers(gsq_transport *transport, bool block, bool *moved)
{
    return gsq_endpoint_collect(transport->endpoint, transport, block, moved);
}

/* Half a message cannot be taken back, and the peers should not wait for the rest. */
static void abandon(gsq_transport *transport)
{
    gsq_endpoint_close(transport->endpoint, 0);
}

static void await_any(const gsq_group *group, double seconds)
{
    gsq_endpoint_sleep(group->endpoint, seconds);
}

static bool signal_rank(const gsq_group *group, int peer, int tag)
{
    gsq_endpoint_send(group->endpoint, address(group, peer, tag));
    return true;
}

static int take_signal(const gsq_group *group, int tag)
{
    for (int peer = 0; peer < group->size; peer++) {
        gsq_transfer signal = address(group, peer, tag);
        if (gsq_endpoint_discard(group->endpoint, signal.peer, signal.tag))
            return peer;
    }
    return -1;
}

/* ---- Groups. Only set-up needs these, so all goes through rank 0. ---- */

/* A failure has closed the endpoint, which then holds no buffer. */
static gsq_status await(gsq_transport *transport, const size_t *pending)
{
    while (*pending) {
        bool moved = false;
        GSQ_TRY(gsq_transport_poll(transport, true, &moved));
    }
    return GSQ_OK;
}

static gsq_status broadcast(const gsq_group *group, void *data, size_t size)
{
    gsq_transport transport = {0};
    size_t pending = 0;
    if (group->rank != 0)
        gsq_transport_receive(&transport, group, 0, SET_UP_TAG, data, size, &pending);
    for (int peer = 1; group->rank == 0 && peer < group->size; peer++)
        gsq_transport_send(&transport, group, peer, SET_UP_TAG, data, size, &pending);
    return await(&transport, &pending);
}

/* Allocates as calloc does. A rank that fails leaves, which tells the others. */
static void *allocate(const gsq_group *group, size_t count, size_t size)
{
    void *memory = gsq_calloc(count, size);
    if (!memory)
        gsq_endpoint_close(group->endpoint, 0);
    return memory;
}

/* Sets *all to each rank's `count` values, in memory that the caller frees in any case. */
static gsq_status gather(const gsq_group *group, const int64_t *own, int count, int64_t **all)
{
    gsq_transport transport = {0};
    size_t pending = 0, size = (size_t)count * sizeof *own;
    if (!(*all = allocate(group, (size_t)group->size, size)))
        return GSQ_ERR_MEMORY;
    for (int i = 0; i < count; i++)
        (*all)[i] = own[i];
    if (group->rank != 0)
        gsq_transport_send(&transport, group, 0, SET_UP_TAG, own, size, &pending);
    for (int peer = 1; group->rank == 0 && peer < group->size; peer++)
        gsq_transport_receive(&transport, group, peer, SET_UP_TAG, *all + (ptrdiff_t)peer * count,
                              size, &pending);
    GSQ_TRY(await(&transport, &pending));
    return broadcast(group, *all, (size_t)group->size * size);
}

static gsq_status fold(const gsq_group *group, gsq_fold how, int64_t *values, int count)
{
    int64_t *all;
    gsq_status status = gather(group, values, count, &all);
    for (int i = 0; status == GSQ_OK && i < group->size * count; i++) {
        int64_t *value = &values[i % count];
        if (i < count || (how == GSQ_FOLD_MIN && all[i] < *value))
            *value = all[i];
        else if (how == GSQ_FOLD_SUM)
            *value += all[i];
    }
    free(all);
    return status;
}

/* What each rank brings to a split. */
enum { COLOUR, ORDER, RANK, FIELDS };

static int compare_places(const void *left, const void *right)
{
    const int64_t *a = left, *b = right;
    int field = a[ORDER] != b[ORDER] ? ORDER : RANK;
    return (a[field] > b[field]) - (a[field] < b[field]);
}

static gsq_status choose_members(const gsq_group *group, int64_t *places, int64_t colour,
                                 gsq_group *part)
{
    int *members = allocate(group, (size_t)group->size, sizeof *members);
    if (!members)
        return GSQ_ERR_MEMORY;
    *part = (gsq_group){.backend = group->backend,
                        .endpoint = group->endpoint,
                        .members = members,
                        .id = gsq_endpoint_new_id(group->endpoint)};
    qsort(places, (size_t)group->size, FIELDS * sizeof *places, compare_places);
    for (int i = 0; i < group->size; i++, places += FIELDS) {
        if (places[RANK] == group->rank)
            part->rank = part->size;
        if (places[COLOUR] == colour)
            members[part->size++] = address(group, (int)places[RANK], 0).peer;
    }
    return GSQ_OK;
}

static gsq_status split_by(const gsq_group *group, int64_t colour, int order, gsq_group *part)
{
    int64_t own[FIELDS] = {colour, order, group->rank}, *places;
    gsq_status status = gather(group, own, FIELDS, &places);
    if (status == GSQ_OK)
        status = choose_members(group, places, colour, part);
    free(places);
    return status;
}

static gsq_status split(const gsq_group *group, int colour, int order, gsq_group *part)
{
    return split_by(group, colour, order, part);
}

static gsq_status split_by_machine(const gsq_group *group, gsq_group *part)
{
    return split_by(group, (int64_t)gsq_posix_window_scope(), 0, part);
}

static void free_group(gsq_group *group, bool together)
{
    (void)together;
    if (group->id == 0)
        gsq_endpoint_close(group->endpoint, 0);
    free(group->members);
}

static gsq_status check_running(void)
{
    return GSQ_OK;
}

static bool allows_threads(void)
{
    return true;
}

static const gsq_backend over_endpoint = {
    .least_window = 1 << 20, /* the threads that carry frames may wait milliseconds for a core */
    .send = post_send,
    .receive = post_receive,
    .poll = poll_transfers,
    .abandon = abandon,
    .drain = abandon,
    .await_any = await_any,
    .signal = signal_rank,
    .take_signal = take_signal,
    .check_running = check_running,
    .allows_threads = allows_threads,
    .broadcast = broadcast,
    .fold = fold,
    .split = split,
    .split_by_machine = split_by_machine,
    .free_group = free_group,
    .close_window = gsq_posix_window_close,
    .open_window = gsq_posix_window_open,
    .find_part = gsq_posix_window_find_part,
    .sync_window = gsq_posix_window_sync,
};

gsq_status gsq_group_of_endpoint(gsq_endpoint *endpoint, gsq_group *group)
{
    if (!endpoint)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the endpoint is NULL");
    *group = (gsq_group){.backend = &over_endpoint, .endpoint = endpoint};
    return gsq_endpoint_claim(endpoint, &group->rank, &group->size);
}
