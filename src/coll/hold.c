#include "coll/hold.h"

#include <string.h>

gsq_status gsq_hold_reserve(gsq_hold *hold, gsq_transport *transport)
{
    hold->transport = transport;
    return gsq_buffer_reserve(&hold->postings, transport->capacity, sizeof(gsq_posting));
}

void gsq_hold_free(gsq_hold *hold)
{
    gsq_buffer_free(&hold->postings);
}

/* A held transfer is pending, so there are never more than the transport has room for. */
static bool intercept(void *self, const gsq_posting *posting)
{
    gsq_hold *hold = self;
    if (posting->tag < GSQ_TAG_TASKS)
        return false;
    hold->holds_sends |= posting->is_send && posting->size > GSQ_STRAY_BYTES;
    if (posting->is_send && !hold->holds_sends) {
        hold->sent[posting->peer][posting->tag]++;
        return false;
    }
    ((gsq_posting *)hold->postings.data)[hold->count++] = *posting;
    ++*posting->pending;
    return true;
}

void gsq_hold_begin(gsq_hold *hold)
{
    hold->transport->intercept = intercept;
    hold->transport->interceptor = hold;
}

static bool is_holding(const gsq_hold *hold)
{
    return hold->transport && hold->transport->intercept;
}

void gsq_hold_drop(gsq_hold *hold)
{
    if (!is_holding(hold))
        return;
    const gsq_posting *postings = hold->postings.data;
    for (size_t i = 0; i < hold->count; i++)
        --*postings[i].pending;
    hold->count = 0;
    hold->holds_sends = false;
    hold->transport->intercept = NULL;
}

static void forget_sends(gsq_hold *hold, const gsq_group *world)
{
    memset(hold->sent, 0, (size_t)world->size * sizeof *hold->sent);
}

void gsq_hold_release(gsq_hold *hold, const gsq_group *world)
{
    if (!is_holding(hold))
        return;
    const gsq_posting *p = hold->postings.data, *end = p + hold->count;
    gsq_hold_drop(hold);
    forget_sends(hold, world);
    for (; p < end; p++) {
        if (p->is_send)
            gsq_transport_send(hold->transport, p->group, p->peer, p->tag, p->data, p->size,
                               p->pending);
        else
            gsq_transport_receive(hold->transport, p->group, p->peer, p->tag, (void *)p->data,
                                  p->size, p->pending);
    }
}

/* ---- Strays ---- */

static int source_of(const gsq_strays *strays, const gsq_group *world)
{
    return (world->rank + world->size - strays->shift) % world->size;
}

static bool receive_stray(gsq_strays *strays, gsq_transport *transport, const gsq_group *world)
{
    for (int tag = GSQ_TAG_TASKS; tag < GSQ_CALL_TAGS; tag++) {
        if (!strays->expected[tag])
            continue;
        strays->expected[tag]--;
        gsq_transport_receive(transport, world, source_of(strays, world), tag, strays->bin,
                              sizeof strays->bin, &strays->pending);
        return true;
    }
    return false;
}

static void exchange_counts(gsq_strays *strays, const gsq_hold *hold, gsq_transport *transport,
                            const gsq_group *world)
{
    int target = (world->rank + strays->shift) % world->size;
    gsq_transport_receive(transport, world, source_of(strays, world), GSQ_TAG_STRAYS,
                          strays->expected, sizeof strays->expected, &strays->pending);
    gsq_transport_send(transport, world, target, GSQ_TAG_STRAYS, hold->sent[target],
                       sizeof hold->sent[target], &strays->pending);
}

/* One peer and one message at a time, which is slow but needs no memory. */
gsq_step gsq_strays_discard(gsq_strays *strays, gsq_hold *hold, gsq_transport *transport,
                            const gsq_group *world)
{
    if (strays->pending)
        return GSQ_WAITING;
    if (receive_stray(strays, transport, world))
        return GSQ_WORKED;
    if (strays->shift + 1 < world->size) {
        strays->shift++;
        exchange_counts(strays, hold, transport, world);
        return GSQ_WORKED;
    }
    if (transport->active) /* this rank's own strays still use the collectives' scratch */
        return GSQ_WAITING;
    strays->shift = 0;
    forget_sends(hold, world);
    return GSQ_FINISHED;
}
