/* Non-blocking messages. All of a context's transfers live here, so one call drives them all.
 * Messages with the same peer and tag match in the order they were posted. Failures are sticky:
 * whoever drives the call sees them in gsq_transport_poll, so collectives need not check.
 *
 * A group's back end carries them: MPI (over_mpi.c), or the program itself (over_endpoint.c). */
#ifndef GSQ_TRANSPORT_TRANSPORT_H
#define GSQ_TRANSPORT_TRANSPORT_H

#include "base/memory.h"
#include "transport/group.h"

#define GSQ_MAX_MESSAGE ((size_t)1 << 30)

/* Tags are fixed, so they never wrap, and stay far below the 32767 that MPI guarantees. */
enum {
    GSQ_TAG_NEGOTIATION,
    GSQ_TAG_STATISTICS,
    GSQ_TAG_TRACE,
    GSQ_TAG_PING,
    GSQ_TAG_PONG,
    GSQ_TAG_CHECKPOINT,
    GSQ_TAG_STRAYS,
    GSQ_TAG_TASKS
};

/* What one call of an advance function did. Such a function never waits. */
typedef enum {
    GSQ_WAITING, /* nothing to do until a message or another rank of the host moves */
    GSQ_WORKED,
    GSQ_FINISHED /* all output is written and no transfer is pending */
} gsq_step;

/* The arguments of a send or a receive. */
typedef struct {
    const gsq_group *group;
    int peer, tag;
    const void *data;
    size_t size, *pending;
    bool is_send;
} gsq_posting;

struct gsq_transport {
    const gsq_backend *backend;    /* of the groups that it has been used with; NULL until then */
    struct gsq_endpoint *endpoint; /* likewise */
    gsq_mpi_request *requests;
    size_t **counters;
    int *finished;
    gsq_mpi_status *statuses;
    size_t active, capacity;
    int first_tag; /* added to every tag, so that transports can share a group */
    /* NULL, or it sees each transfer first, and keeps it from being posted by returning true. */
    bool (*intercept)(void *interceptor, const gsq_posting *posting);
    void *interceptor;
    uint64_t sent_bytes;
    int error;         /* MPI's code for the first failure */
    bool left_buffers; /* with MPI, in gsq_transport_abandon */
};

/* Makes room for `transfers` at once. */
gsq_status gsq_transport_reserve(gsq_transport *transport, size_t transfers);
void gsq_transport_free(gsq_transport *transport);

/* Each adds 1 to *pending, and takes it off when the buffer is the caller's again. A message may be
 * shorter than the receiver's capacity. */
void gsq_transport_send(gsq_transport *transport, const gsq_group *group, int peer, int tag,
                        const void *data, size_t size, size_t *pending);
void gsq_transport_receive(gsq_transport *transport, const gsq_group *group, int peer, int tag,
                           void *data, size_t capacity, size_t *pending);

/* For bytes that went through shared memory. Polls then tell of the group's failures, as they do
 * after a message. */
void gsq_transport_count_shared(gsq_transport *transport, const gsq_group *group, size_t bytes);

/* Collects finished transfers, and may wait for one if `block`. Sets *moved if there were any.
 * On entry it says whether this pass has done other work, since only an idle rank gives up. */
gsq_status gsq_transport_poll(gsq_transport *transport, bool block, bool *moved);

/* Cancels what it can after a failure. Returns whether MPI has let go of every buffer, those
 * of earlier calls included; if not, they must never be freed or reused. */
__attribute__((warn_unused_result)) bool gsq_transport_abandon(gsq_transport *transport);

/* Cancels every transfer and waits until MPI has let go of its buffer. An MPI that does not cancel
 * sends may wait for the peer, so this is only for buffers that cannot be left behind. */
void gsq_transport_drain(gsq_transport *transport);

#endif
