/* The library's side of an endpoint: tagged messages to and from its peers. */
#ifndef GSQ_TRANSPORT_ENDPOINT_H
#define GSQ_TRANSPORT_ENDPOINT_H

#include "transport/transport.h"

#include <gradsqueeze/endpoint.h>

/* A send or a receive. When it ends, gsq_endpoint_collect takes 1 off *pending and owner->active.
 * A send without an owner is never collected. */
typedef struct {
    gsq_transport *owner;
    size_t *pending;
    int peer;
    uint32_t tag;
    char *data;
    size_t size; /* for a receive, the most */
} gsq_transfer;

/* Reserves the endpoint for one context, and gives its place among the ranks. */
gsq_status gsq_endpoint_claim(gsq_endpoint *endpoint, int *rank, int *size);

double gsq_endpoint_timeout(const gsq_endpoint *endpoint);

/* Equal on all ranks, if they all ask in the same order. Never 0. */
int gsq_endpoint_new_id(gsq_endpoint *endpoint);

/* A failure closes the endpoint, so gsq_endpoint_collect reports it. */
void gsq_endpoint_send(gsq_endpoint *endpoint, gsq_transfer transfer);
void gsq_endpoint_receive(gsq_endpoint *endpoint, gsq_transfer transfer);

/* Drops the oldest message from `peer` with this tag, and says whether there was one. */
bool gsq_endpoint_discard(gsq_endpoint *endpoint, int peer, uint32_t tag);

/* As gsq_transport_poll. */
gsq_status gsq_endpoint_collect(gsq_endpoint *endpoint, gsq_transport *owner, bool block,
                                bool *moved);

/* Until a transfer of any owner has ended, or for `seconds`. */
void gsq_endpoint_sleep(gsq_endpoint *endpoint, double seconds);

#endif
