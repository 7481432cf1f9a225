/* The messages to a peer form one stream of bytes, in which each has a label and then its data.
 * A frame is a header and the next stretch of that stream, so small messages share a frame and
 * large ones span several. A label is never cut. */
#include "transport/endpoint.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

/* A peer that has left may have finished its part of a call, so this rank gets this long to finish
 * too. A rank that waits for the peer itself fails at once. */
static const double grace_seconds = 2;
static const double longest_sleep = 0.05; /* between looks at the deadlines */
/* Each frame wakes threads on both ranks. So one that starts with bulk data waits this long to
 * fill, unless the rank runs out of work. */
static const double longest_filling = 2e-3;
enum { BULK_BYTES = 4096 };

typedef struct {
    uint32_t size; /* of what follows */
    uint32_t is_last;
} frame_header;

typedef struct {
    uint32_t tag, size;
} label;

typedef struct message {
    gsq_transfer transfer;
    size_t done;      /* bytes copied */
    bool is_labelled; /* for a send: its label is in a frame */
    struct message *prev, *next;
    char kept[]; /* the data of a message that came before its receive */
} message;

typedef struct {
    message *queued, *in_frame; /* sends: not yet taken in full, and in the frame being sent */
    message *posted, *early;    /* receives without a message, and messages without a receive */
    message *arriving;
    bool has_left, was_told; /* the last frame has come or never will; ours has been taken */
    size_t filling;          /* the room of a frame that waits for more messages, or 0 */
    pthread_cond_t has_frame;
} connection;

struct gsq_endpoint {
    int rank, size, ids;
    pthread_mutex_t lock; /* for all of it, and for the buffers of its transfers */
    pthread_cond_t changed;
    message *finished;
    bool is_claimed, is_closed, has_lost_a_peer;
    bool is_idle;     /* the rank has found nothing to do since its last send */
    double timeout;   /* for a context whose options give none */
    double deadline;  /* gsq_now() from which an idle rank gives up */
    char reason[300]; /* for closing: the first peer that was lost, else the first that left */
    connection peers[];
};

/* ---- Ending. From here to the public functions, the lock is held. ---- */

static void free_messages(message **list)
{
    for (message *m = *list, *next; m; m = next) {
        next = m->next;
        free(m);
    }
    *list = NULL;
}

static void note_reason(gsq_endpoint *e, const char *reason)
{
    if (!*e->reason)
        snprintf(e->reason, sizeof e->reason, "%s", reason);
}

/* Afterwards no transfer's buffer is touched again. */
static void close_now(gsq_endpoint *e, const char *reason)
{
    note_reason(e, reason);
    e->is_closed = true;
    for (connection *c = e->peers; c < e->peers + e->size; c++) {
        message **lists[] = {&c->queued, &c->in_frame, &c->posted, &c->early};
        for (size_t i = 0; i < GSQ_COUNT_OF(lists); i++)
            free_messages(lists[i]);
        free(c->arriving);
        c->arriving = NULL;
        pthread_cond_signal(&c->has_frame);
    }
    free_messages(&e->finished);
    pthread_cond_broadcast(&e->changed);
}

static void note_departure(gsq_endpoint *e, int peer, const char *how)
{
    char reason[sizeof e->reason];
    snprintf(reason, sizeof reason, "rank %d has left: %s", peer, how);
    note_reason(e, reason);
    e->peers[peer].has_left = true;
    e->deadline = fmin(e->deadline, gsq_now() + grace_seconds);
    pthread_cond_signal(&e->peers[peer].has_frame);
    pthread_cond_broadcast(&e->changed);
}

static bool waits_in_vain(const gsq_endpoint *e)
{
    if (isinf(e->deadline))
        return false;
    for (const connection *c = e->peers; c < e->peers + e->size; c++)
        if (c->has_left && (c->posted || (c->arriving && c->arriving->transfer.owner)))
            return true;
    return gsq_now() >= e->deadline;
}

/* ---- Matching ---- */

/* NULL if the endpoint is closed, as it is by a lack of memory. */
static message *new_message(gsq_endpoint *e, gsq_transfer transfer, size_t kept)
{
    message *m = e->is_closed ? NULL : malloc(sizeof *m + kept);
    if (m)
        *m = (message){.transfer = transfer};
    else if (!e->is_closed)
        close_now(e, "out of memory for a message");
    return m;
}

static void append(message **list, message *m)
{
    DL_APPEND(*list, m);
}

static void unlink_from(message **list, message *m)
{
    DL_DELETE(*list, m);
}

static message *take_match(message **list, uint32_t tag)
{
    message *m;
    DL_SEARCH_SCALAR(*list, m, transfer.tag, tag);
    if (m)
        unlink_from(list, m);
    return m;
}

static void finish(gsq_endpoint *e, message *m)
{
    if (!m->transfer.owner) {
        free(m);
        return;
    }
    append(&e->finished, m);
    pthread_cond_broadcast(&e->changed);
}

static void finish_all(gsq_endpoint *e, message **list)
{
    for (message *m; (m = *list);) {
        unlink_from(list, m);
        finish(e, m);
    }
}

/* Cuts a receive down to its message. One that is too short is freed, and closes the endpoint. */
static bool fit(gsq_endpoint *e, message *receive, size_t size)
{
    if (size > receive->transfer.size) {
        free(receive);
        close_now(e, "a message is longer than its receive");
        return false;
    }
    receive->transfer.size = size;
    return true;
}

static void hand_over(gsq_endpoint *e, message *early, message *receive)
{
    if (fit(e, receive, early->transfer.size)) {
        if (early->transfer.size)
            memcpy(receive->transfer.data, early->kept, early->transfer.size);
        finish(e, receive);
    }
    free(early);
}

static message *begin_arrival(gsq_endpoint *e, connection *c, label head)
{
    message *m = take_match(&c->posted, head.tag);
    if (m)
        return fit(e, m, head.size) ? m : NULL;
    m = new_message(e, (gsq_transfer){.tag = head.tag, .size = head.size}, head.size);
    if (m)
        m->transfer.data = m->kept;
    return m;
}

/* An early message's receive may have been posted while it arrived. */
static void end_arrival(gsq_endpoint *e, connection *c, message *m)
{
    if (m->transfer.owner) {
        finish(e, m);
        return;
    }
    message *receive = take_match(&c->posted, m->transfer.tag);
    if (receive)
        hand_over(e, m, receive);
    else
        append(&c->early, m);
}

/* ---- Frames ---- */

static void wait_for(gsq_endpoint *e, pthread_cond_t *condition, double end)
{
    struct timespec until = {.tv_sec = (time_t)end, .tv_nsec = (long)(fmod(end, 1) * 1e9)};
    pthread_cond_timedwait(condition, &e->lock, &until);
}

static bool is_filling(const connection *c)
{
    size_t bytes = 0;
    for (const message *m = c->queued; m && bytes < c->filling; m = m->next)
        bytes += m->transfer.size - m->done;
    return bytes < c->filling;
}

static void await_frame(gsq_endpoint *e, connection *c, size_t room)
{
    while (!c->queued && !c->has_left && !e->is_closed)
        pthread_cond_wait(&c->has_frame, &e->lock);
    if (!c->queued || c->queued->transfer.size < BULK_BYTES || e->is_idle)
        return;
    double end = gsq_now() + longest_filling;
    for (c->filling = room; is_filling(c) && !c->has_left && !e->is_closed && gsq_now() < end;)
        wait_for(e, &c->has_frame, end);
    c->filling = 0;
}

static void note_idleness(gsq_endpoint *e)
{
    for (connection *c = e->peers; !e->is_idle && c < e->peers + e->size; c++) {
        if (c->filling)
            pthread_cond_signal(&c->has_frame);
        c->filling = 0;
    }
    e->is_idle = true;
}

static size_t write_stream(connection *c, char *out, size_t room)
{
    size_t used = 0;
    for (message *m; (m = c->queued) && room - used > sizeof(label);) {
        if (!m->is_labelled) {
            memcpy(out + used, &(label){m->transfer.tag, (uint32_t)m->transfer.size},
                   sizeof(label));
            used += sizeof(label);
            m->is_labelled = true;
        }
        size_t n = gsq_min(m->transfer.size - m->done, room - used);
        if (n)
            memcpy(out + used, m->transfer.data + m->done, n);
        used += n;
        m->done += n;
        if (m->done == m->transfer.size) {
            unlink_from(&c->queued, m);
            append(&c->in_frame, m);
        }
    }
    return used;
}

/* False if the bytes are no such stream. */
static bool read_stream(gsq_endpoint *e, connection *c, const char *in, size_t size)
{
    for (const char *end = in + size; in < end && !e->is_closed;) {
        if (!c->arriving) {
            label head;
            if ((size_t)(end - in) < sizeof head)
                return false;
            memcpy(&head, in, sizeof head);
            in += sizeof head;
            if (head.size > GSQ_MAX_MESSAGE)
                return false;
            if (!(c->arriving = begin_arrival(e, c, head)))
                break;
        }
        message *m = c->arriving;
        size_t n = gsq_min(m->transfer.size - m->done, (size_t)(end - in));
        if (n)
            memcpy(m->transfer.data + m->done, in, n);
        in += n;
        m->done += n;
        if (m->done == m->transfer.size) {
            c->arriving = NULL;
            end_arrival(e, c, m);
        }
    }
    return true;
}

/* ---- For the library ---- */

gsq_status gsq_endpoint_claim(gsq_endpoint *e, int *rank, int *size)
{
    pthread_mutex_lock(&e->lock);
    bool was_claimed = e->is_claimed;
    e->is_claimed = true;
    pthread_mutex_unlock(&e->lock);
    *rank = e->rank;
    *size = e->size;
    return was_claimed ? GSQ_FAIL(GSQ_ERR_ARGUMENT, "the endpoint has already had a context")
                       : GSQ_OK;
}

double gsq_endpoint_timeout(const gsq_endpoint *e)
{
    return e->timeout;
}

int gsq_endpoint_new_id(gsq_endpoint *e)
{
    return ++e->ids;
}

/* What is sent to a peer that has left counts as sent, as it would a moment earlier. */
void gsq_endpoint_send(gsq_endpoint *e, gsq_transfer transfer)
{
    connection *c = &e->peers[transfer.peer];
    pthread_mutex_lock(&e->lock);
    if (transfer.size > GSQ_MAX_MESSAGE || transfer.peer == e->rank)
        close_now(e, "a message is too long, or is for its own sender");
    message *m = new_message(e, transfer, 0);
    if (m && c->has_left)
        finish(e, m);
    else if (m)
        append(&c->queued, m);
    e->is_idle = false;
    bool is_ready = !is_filling(c);
    pthread_mutex_unlock(&e->lock);
    if (is_ready)
        pthread_cond_signal(&c->has_frame);
}

void gsq_endpoint_receive(gsq_endpoint *e, gsq_transfer transfer)
{
    connection *c = &e->peers[transfer.peer];
    pthread_mutex_lock(&e->lock);
    message *m = new_message(e, transfer, 0);
    message *early = m ? take_match(&c->early, transfer.tag) : NULL;
    if (early)
        hand_over(e, early, m);
    else if (m)
        append(&c->posted, m);
    pthread_mutex_unlock(&e->lock);
}

bool gsq_endpoint_discard(gsq_endpoint *e, int peer, uint32_t tag)
{
    pthread_mutex_lock(&e->lock);
    message *m = take_match(&e->peers[peer].early, tag);
    pthread_mutex_unlock(&e->lock);
    bool found = m != NULL;
    free(m);
    return found;
}

static bool collect_finished(gsq_endpoint *e, gsq_transport *owner)
{
    size_t before = owner->active;
    for (message *m = e->finished, *next; m; m = next) {
        next = m->next;
        if (m->transfer.owner != owner)
            continue;
        --*m->transfer.pending;
        owner->active--;
        unlink_from(&e->finished, m);
        free(m);
    }
    return owner->active != before;
}

gsq_status gsq_endpoint_collect(gsq_endpoint *e, gsq_transport *owner, bool block, bool *moved)
{
    pthread_mutex_lock(&e->lock);
    bool any = collect_finished(e, owner);
    if (!any && !*moved) {
        note_idleness(e);
        if (!e->is_closed && waits_in_vain(e))
            close_now(e, "the other ranks did not arrive in time");
    }
    if (!any && block && owner->active && !e->is_closed) {
        wait_for(e, &e->changed, gsq_now() + longest_sleep);
        any = collect_finished(e, owner);
    }
    gsq_status status = e->is_closed ? GSQ_FAIL(GSQ_ERR_MPI, "%s", e->reason) : GSQ_OK;
    pthread_mutex_unlock(&e->lock);
    *moved |= any;
    return status;
}

void gsq_endpoint_sleep(gsq_endpoint *e, double seconds)
{
    pthread_mutex_lock(&e->lock);
    if (!e->finished && !e->is_closed)
        wait_for(e, &e->changed, gsq_now() + seconds);
    pthread_mutex_unlock(&e->lock);
}

/* ---- For the program ---- */

gsq_status gsq_endpoint_create(int rank, int size, gsq_endpoint **endpoint)
{
    if (!endpoint)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "gsq_endpoint_create got a NULL pointer");
    *endpoint = NULL;
    if (rank < 0 || rank >= size)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "there is no rank %d among %d", rank, size);
    gsq_endpoint *e = gsq_calloc(1, sizeof *e + (size_t)size * sizeof(connection));
    if (!e)
        return GSQ_ERR_MEMORY;
    *e = (gsq_endpoint){.rank = rank, .size = size, .deadline = INFINITY};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&e->changed, &monotonic);
    for (int peer = 0; peer < size; peer++)
        pthread_cond_init(&e->peers[peer].has_frame, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&e->lock, NULL);
    *endpoint = e;
    return GSQ_OK;
}

static gsq_status check_peer(const gsq_endpoint *e, int peer)
{
    if (!e)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the endpoint is NULL");
    if (peer < 0 || peer >= e->size || peer == e->rank)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "rank %d of %d has no peer %d", e->rank, e->size, peer);
    return GSQ_OK;
}

gsq_status gsq_endpoint_take(gsq_endpoint *e, int peer, void *frame, size_t capacity, size_t *size)
{
    GSQ_TRY(check_peer(e, peer));
    if (!frame || !size || capacity < GSQ_MIN_FRAME)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "gsq_endpoint_take needs %d bytes of room, and a size",
                        GSQ_MIN_FRAME);
    connection *c = &e->peers[peer];
    pthread_mutex_lock(&e->lock);
    finish_all(e, &c->in_frame);
    size_t room = gsq_min(capacity, GSQ_MAX_MESSAGE) - sizeof(frame_header);
    await_frame(e, c, room);
    frame_header header = {.is_last = c->has_left || e->is_closed};
    if (header.is_last)
        finish_all(e, &c->queued);
    header.size = (uint32_t)write_stream(c, (char *)frame + sizeof header, room);
    *size = c->was_told ? 0 : sizeof header + header.size;
    c->was_told = header.is_last;
    pthread_mutex_unlock(&e->lock);
    memcpy(frame, &header, sizeof header);
    return GSQ_OK;
}

gsq_status gsq_endpoint_deliver(gsq_endpoint *e, int peer, const void *frame, size_t size,
                                int *last)
{
    GSQ_TRY(check_peer(e, peer));
    frame_header header;
    if (!frame || !last || size < sizeof header)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "gsq_endpoint_deliver got no frame, or a NULL pointer");
    memcpy(&header, frame, sizeof header);
    pthread_mutex_lock(&e->lock);
    bool valid = header.size <= size - sizeof header && header.is_last <= 1 &&
                 read_stream(e, &e->peers[peer], (const char *)frame + sizeof header, header.size);
    if (!valid)
        close_now(e, "a frame was damaged on its way");
    else if (header.is_last)
        note_departure(e, peer, "it has closed its context, or has failed");
    pthread_mutex_unlock(&e->lock);
    *last = !valid || header.is_last;
    return valid ? GSQ_OK : GSQ_FAIL(GSQ_ERR_FORMAT, "the frame from rank %d is damaged", peer);
}

gsq_status gsq_endpoint_lose(gsq_endpoint *e, int peer, const char *reason)
{
    GSQ_TRY(check_peer(e, peer));
    connection *c = &e->peers[peer];
    pthread_mutex_lock(&e->lock);
    /* Peers that have left already may have done so because of this one. */
    if (!c->has_left && !e->is_closed && !e->has_lost_a_peer) {
        e->has_lost_a_peer = true;
        *e->reason = '\0';
    }
    note_departure(e, peer, reason ? reason : "its connection has broken");
    c->was_told = true;
    finish_all(e, &c->in_frame);
    finish_all(e, &c->queued);
    pthread_mutex_unlock(&e->lock);
    return GSQ_OK;
}

gsq_status gsq_endpoint_set_timeout(gsq_endpoint *e, double seconds)
{
    if (!e || e->is_claimed || !(seconds >= 0))
        return GSQ_FAIL(
            GSQ_ERR_ARGUMENT,
            "gsq_endpoint_set_timeout needs an endpoint that has had no context, and 0 s or more");
    e->timeout = seconds;
    return GSQ_OK;
}

gsq_status gsq_endpoint_close(gsq_endpoint *e, double seconds)
{
    if (!e || !(seconds >= 0))
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "gsq_endpoint_close needs an endpoint, and 0 s or more");
    pthread_mutex_lock(&e->lock);
    if (seconds > 0)
        e->deadline = fmin(e->deadline, gsq_now() + seconds);
    else
        close_now(e, "this rank has closed its connections");
    pthread_mutex_unlock(&e->lock);
    return GSQ_OK;
}

void gsq_endpoint_destroy(gsq_endpoint **endpoint)
{
    gsq_endpoint *e = endpoint ? *endpoint : NULL;
    if (!e)
        return;
    gsq_endpoint_close(e, 0);
    for (int peer = 0; peer < e->size; peer++)
        pthread_cond_destroy(&e->peers[peer].has_frame);
    pthread_cond_destroy(&e->changed);
    pthread_mutex_destroy(&e->lock);
    free(e);
    *endpoint = NULL;
}
