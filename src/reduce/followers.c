#include "reduce/followers.h"

#include "base/numbers.h"
#include "base/tensor.h"
#include "reduce/nonfinite.h"
#include "state/rollback.h"

#include <math.h>

enum {
    /* This bounds the pool's memory. A larger call leads, and loses less to its round trips. */
    MOST_ELEMENTS = 256 << 10,
    /* These bound the search for shared buffers. */
    MOST_TENSORS = 64,
    MOST_LEADING_TENSORS = 4096,
    TAGS = GSQ_TAG_TASKS + (GSQ_KINDS + 1) * GSQ_TASK_TAGS
};
_Static_assert((GSQ_MAX_FOLLOWERS + 1) * TAGS <= 32767, "MPI promises no more tags");

struct gsq_follower {
    gsq_transport transport;
    gsq_routes routes;
    gsq_reduction reduction;
};

/* 0 is the leader's. */
static gsq_reduction *reduction_at(const gsq_followers *f, size_t index)
{
    return index ? &f->pool[index - 1]->reduction : f->leader;
}

/* ---- The pool ---- */

void gsq_followers_init(gsq_followers *f, gsq_reduction *leader, gsq_hosts *hosts)
{
    /* A host's rings and the trace carry one call at a time. */
    bool possible = !hosts->shared && !leader->trace && leader->world->size > 1;
    *f = (gsq_followers){
        .leader = leader, .hosts = hosts, .limit = possible ? GSQ_MAX_FOLLOWERS : 0};
}

static bool grow_pool(gsq_followers *f)
{
    gsq_follower *added = gsq_calloc(1, sizeof *added);
    if (!added || gsq_transport_reserve(&added->transport, GSQ_BUTTERFLY_TRANSFERS) != GSQ_OK) {
        free(added);
        return false;
    }
    const gsq_reduction *leader = f->leader;
    const gsq_task *model = &leader->routes->factors;
    gsq_task common = {.transport = &added->transport,
                       .compute = leader->compute,
                       .segment = model->segment,
                       .fanout = model->fanout};
    gsq_routes_init(&added->routes, &common, leader->world, f->hosts);
    added->reduction = (gsq_reduction){.world = leader->world,
                                       .transport = &added->transport,
                                       .compute = leader->compute,
                                       .store = leader->store,
                                       .routes = &added->routes,
                                       .placement = leader->placement,
                                       .totals = leader->totals,
                                       .is_follower = true};
    f->pool[f->pooled++] = added;
    added->transport.first_tag = (int)f->pooled * TAGS;
    return true;
}

void gsq_followers_free(gsq_followers *f)
{
    for (size_t i = 0; i < f->pooled; i++) {
        gsq_reduction_free(&f->pool[i]->reduction);
        gsq_routes_free(&f->pool[i]->routes);
        gsq_transport_free(&f->pool[i]->transport);
        free(f->pool[i]);
    }
}

/* ---- Which calls may run together ---- */

/* A GPU's staging buffers serve one call at a time. */
static bool can_lead(const gsq_call *call)
{
    return call->status == GSQ_OK && !call->statement && !call->gpu && !call->gathers &&
           call->tensor_count <= MOST_LEADING_TENSORS;
}

/* The tensors have not been checked yet, so a double keeps any shape from overflowing. */
static bool can_follow(const gsq_call *call)
{
    if (!can_lead(call) || call->tensor_count > MOST_TENSORS)
        return false;
    double elements = 0;
    for (size_t i = 0; i < call->tensor_count; i++) {
        double count = 1;
        for (int d = 0; d < call->tensors[i].ndim && d < GSQ_MAX_DIMS; d++)
            count *= (double)call->tensors[i].shape[d];
        elements += fmax(count, 1);
    }
    return elements <= MOST_ELEMENTS;
}

/* How many of these this rank could run together. Without memory for followers it offers fewer. */
static size_t count_backlog(gsq_followers *f, const gsq_call *const *calls, size_t n)
{
    if (!n || !can_lead(calls[0]))
        return 0;
    size_t followers = 0;
    while (followers + 1 < n && followers < GSQ_MAX_FOLLOWERS && can_follow(calls[followers + 1]) &&
           (followers < f->pooled || grow_pool(f)))
        followers++;
    return followers + 1;
}

/* Whether it takes the shortest way, and leaves the timing of `auto` out of it. */
static bool is_ordinary(const gsq_reduction *r)
{
    return r->plan.is_made && !r->plan.tuner && !r->skipped;
}

static bool ends_step(const gsq_reduction *r)
{
    return !(r->call->terms && r->call->terms->is_stateless) &&
           gsq_rollback_ends_step(r->store, r->txns.list, r->txns.count);
}

static bool writes_to(const gsq_item_buffers *writer, const gsq_item_buffers *other)
{
    size_t written = writer->output_count * gsq_dtype_size(writer->dtype),
           width = gsq_dtype_size(other->dtype);
    return gsq_buffers_overlap(writer->output, written, other->input, other->count * width) ||
           gsq_buffers_overlap(writer->output, written, other->output, other->output_count * width);
}

static bool share_memory(const gsq_reduction *a, const gsq_reduction *b)
{
    GSQ_EACH_TRANSACTION (first, &a->txns)
        GSQ_EACH_TRANSACTION (second, &b->txns)
            if (writes_to(&first->item.buffers, &second->item.buffers) ||
                writes_to(&second->item.buffers, &first->item.buffers))
                return true;
    return false;
}

/* A plan holds only if the calls before it cannot change what it rests on: its input, the room for
 * new state, the step that it belongs to, and that this step is not skipped while its state is
 * unprotected. `cleared` counts the calls whose inputs are known to be safe. */
static bool is_independent(const gsq_followers *f, size_t index, size_t *cleared)
{
    const gsq_reduction *r = reduction_at(f, index);
    if (!is_ordinary(r) || r->plan.growth || (ends_step(r) && !ends_step(f->leader)))
        return false;
    for (size_t before = 0; before < index; before++)
        if (share_memory(reduction_at(f, before), r))
            return false;
    if (!gsq_rollback_needs_look(r->store, r->txns.list, r->txns.count))
        return true;
    for (; *cleared < index; ++*cleared)
        if (gsq_nonfinite_may_skip_step(&reduction_at(f, *cleared)->txns, r->store,
                                        r->compute->workers))
            return false;
    return true;
}

/* ---- In lock step ---- */

void gsq_followers_start(gsq_followers *f, const gsq_call *const *calls, size_t n)
{
    f->count = f->posted ? gsq_min(f->posted - 1, f->limit) : 0;
    f->posted = 0;
    if (f->limit)
        f->leader->backlog = count_backlog(f, calls + 1 + f->count, n - 1 - f->count);
    size_t cleared = 0;
    for (size_t i = 0; f->count && i <= f->count; i++) {
        gsq_reduction *r = reduction_at(f, i);
        if (i)
            gsq_reduction_start(r, calls[i]);
        gsq_reduction_resume(r, GSQ_NEGOTIATING);
        if (i && !is_independent(f, i, &cleared))
            r->negotiation.proposal.largest = INFINITY;
    }
}

static bool may_run(const gsq_reduction *r)
{
    return r->negotiation.verdict == GSQ_OK && !isinf(r->negotiation.proposal.largest) &&
           is_ordinary(r);
}

static void cancel_beyond(gsq_followers *f, size_t kept)
{
    for (; f->count > kept; f->count--)
        gsq_transactions_cancel(&reduction_at(f, f->count)->txns, f->leader->store);
}

static void after_negotiations(gsq_followers *f)
{
    size_t tried = f->count, kept = 0;
    while (may_run(f->leader) && kept < tried && may_run(reduction_at(f, kept + 1)))
        kept++;
    cancel_beyond(f, kept);
    f->posted = tried - kept;
    f->limit = kept < tried ? kept + 1 : gsq_min(gsq_max(f->limit, 4 * kept), GSQ_MAX_FOLLOWERS);
    for (size_t i = 0; i <= kept; i++)
        gsq_reduction_resume(reduction_at(f, i), kept ? GSQ_COMMITTED : GSQ_DONE);
}

/* The leader's backlog starts behind all that were tried, so it holds only if none was cancelled.
 * Its verdict has no say, since by now that may be the failure of this rank's GPU alone. */
static gsq_step finish(gsq_followers *f)
{
    if (!f->posted)
        f->posted = f->leader->negotiation.proposal.backlog;
    return GSQ_FINISHED;
}

gsq_step gsq_followers_advance(gsq_followers *f, gsq_step step)
{
    if (!f->count)
        return step == GSQ_FINISHED ? finish(f) : step;
    bool worked = step == GSQ_WORKED, finished = step == GSQ_FINISHED;
    for (size_t i = 1; i <= f->count; i++) {
        step = gsq_reduction_advance(reduction_at(f, i));
        worked |= step == GSQ_WORKED;
        finished &= step == GSQ_FINISHED;
    }
    if (!finished)
        return worked ? GSQ_WORKED : GSQ_WAITING;
    if (f->leader->phase == GSQ_NEGOTIATING) {
        after_negotiations(f);
        return GSQ_WORKED;
    }
    for (size_t i = 0; i <= f->count; i++)
        gsq_reduction_resume(reduction_at(f, i), GSQ_DONE);
    return finish(f);
}

gsq_status gsq_followers_poll(gsq_followers *f, bool *moved)
{
    for (size_t i = 0; i < f->count; i++)
        GSQ_TRY(gsq_transport_poll(&f->pool[i]->transport, false, moved));
    return GSQ_OK;
}

const gsq_reduction *gsq_followers_first_waiting(const gsq_followers *f)
{
    size_t index = 0;
    while (index < f->count && reduction_at(f, index)->is_paused)
        index++;
    return reduction_at(f, index);
}

bool gsq_followers_abandon(gsq_followers *f)
{
    bool released = true;
    for (; f->count; f->count--) {
        released &= gsq_transport_abandon(&f->pool[f->count - 1]->transport);
        gsq_reduction_abandon(reduction_at(f, f->count));
    }
    return released;
}
