#include "transport/transport.h"

#include <stdlib.h>

void gsq_transport_free(gsq_transport *transport)
{
    free(transport->requests);
    free(transport->counters);
    free(transport->finished);
    free(transport->statuses);
    *transport = (gsq_transport){0};
}

/* Called between reductions, when no transfer is pending. */
gsq_status gsq_transport_reserve(gsq_transport *transport, size_t transfers)
{
    if (transfers <= transport->capacity)
        return GSQ_OK;
    gsq_transport larger = {
        .backend = transport->backend,
        .endpoint = transport->endpoint,
        .requests = gsq_calloc(transfers, sizeof(gsq_mpi_request)),
        .counters = gsq_calloc(transfers, sizeof(size_t *)),
        .finished = gsq_calloc(transfers, sizeof(int)),
        .statuses = gsq_calloc(transfers, sizeof(gsq_mpi_status)),
        .capacity = transfers,
        .first_tag = transport->first_tag,
        .sent_bytes = transport->sent_bytes,
        .error = transport->error,
        .left_buffers = transport->left_buffers,
    };
    if (!larger.requests || !larger.counters || !larger.finished || !larger.statuses) {
        gsq_transport_free(&larger);
        return GSQ_ERR_MEMORY;
    }
    gsq_transport_free(transport);
    *transport = larger;
    return GSQ_OK;
}

static void attach(gsq_transport *transport, const gsq_group *group)
{
    transport->backend = group->backend;
    transport->endpoint = group->endpoint;
}

/* A transfer that cannot be posted stays pending, so nothing acts on its buffer. */
static void begin_transfer(gsq_transport *transport, const gsq_group *group, size_t *pending)
{
    attach(transport, group);
    ++*pending;
}

static bool is_intercepted(const gsq_transport *transport, gsq_posting posting)
{
    return transport->intercept && transport->intercept(transport->interceptor, &posting);
}

void gsq_transport_send(gsq_transport *transport, const gsq_group *group, int peer, int tag,
                        const void *data, size_t size, size_t *pending)
{
    if (is_intercepted(transport, (gsq_posting){group, peer, tag, data, size, pending, true}))
        return;
    begin_transfer(transport, group, pending);
    group->backend->send(transport, group, peer, transport->first_tag + tag, data, size, pending);
    transport->sent_bytes += size;
}

void gsq_transport_receive(gsq_transport *transport, const gsq_group *group, int peer, int tag,
                           void *data, size_t capacity, size_t *pending)
{
    if (is_intercepted(transport, (gsq_posting){group, peer, tag, data, capacity, pending, false}))
        return;
    begin_transfer(transport, group, pending);
    group->backend->receive(transport, group, peer, transport->first_tag + tag, data, capacity,
                            pending);
}

void gsq_transport_count_shared(gsq_transport *transport, const gsq_group *group, size_t bytes)
{
    attach(transport, group);
    transport->sent_bytes += bytes;
}

gsq_status gsq_transport_poll(gsq_transport *transport, bool block, bool *moved)
{
    return transport->backend ? transport->backend->poll(transport, block, moved) : GSQ_OK;
}

bool gsq_transport_abandon(gsq_transport *transport)
{
    if (transport->active)
        transport->backend->abandon(transport);
    transport->active = 0;
    return !transport->left_buffers;
}

void gsq_transport_drain(gsq_transport *transport)
{
    if (transport->active)
        transport->backend->drain(transport);
    transport->active = 0;
}
