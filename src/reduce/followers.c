#include "reduce/followers.h"

#include "base/numbers.h"
#include "base/tensor.h"
#include "state/rollback.h"

#include <math.h>

/* A follower's load is 4 bytes for each element, and its backup. Its memory grows with that. */
enum {
    MOST_LOAD = 64 << 20,           /* of those under way */
    MOST_KEPT_LOAD = 2 * MOST_LOAD, /* that the pool keeps memory for */
    /* Followers may take this much even on a short link, where a larger one would gain little. */
    SMALL_LOAD = 1 << 20,
    SMALL_BACKUP = 256 << 10,
    MOST_PAIRS = 1 << 19 /* of tensors, in the search for shared buffers */
};
_Static_assert((GSQ_MAX_FOLLOWERS + 1) * GSQ_CALL_TAGS <= 32767, "MPI promises no more tags");

struct gsq_follower {
    gsq_transport transport;
    gsq_routes routes;
    gsq_reduction reduction;
    bool is_taken;
    size_t load, kept_load;
};

/* 0 is the leader's. */
static gsq_reduction *reduction_at(const gsq_followers *f, size_t index)
{
    return index ? &f->active[index - 1]->reduction : f->leader;
}

const gsq_reduction *gsq_followers_last(const gsq_followers *f)
{
    return reduction_at(f, f->count);
}

/* A request has ended here before another takes its tags, so their messages stay in order. */
static void start_at(const gsq_followers *f, size_t index, gsq_reduction *r, const gsq_call *call)
{
    r->transport->first_tag =
        (int)((f->sequence + index) % (GSQ_MAX_FOLLOWERS + 1)) * GSQ_CALL_TAGS;
    gsq_reduction_start(r, call);
}

/* ---- The pool ---- */

void gsq_followers_init(gsq_followers *f, gsq_reduction *own, gsq_hosts *hosts)
{
    /* A host's rings and the trace carry one call at a time. */
    bool possible = !hosts->shared && !own->trace && own->world->size > 1;
    *f = (gsq_followers){
        .leader = own, .own = own, .hosts = hosts, .limit = possible ? GSQ_MAX_FOLLOWERS : 0};
}

static void free_follower(gsq_follower *follower)
{
    gsq_reduction_free(&follower->reduction);
    gsq_routes_free(&follower->routes);
    gsq_transport_free(&follower->transport);
    free(follower);
}

static gsq_follower *make_follower(const gsq_followers *f)
{
    gsq_follower *made = gsq_calloc(1, sizeof *made);
    if (!made)
        return NULL;
    const gsq_reduction *own = f->own;
    const gsq_task *model = &own->routes->tasks[GSQ_BLOCK];
    gsq_task common = {.transport = &made->transport,
                       .compute = own->compute,
                       .link = model->link,
                       .segment = model->segment,
                       .fanout = model->fanout};
    gsq_routes_init(&made->routes, &common, own->world, f->hosts);
    gsq_reduction *r = &made->reduction;
    r->world = own->world;
    r->transport = &made->transport;
    r->compute = own->compute;
    r->store = own->store;
    r->routes = &made->routes;
    r->placement = own->placement;
    r->link = own->link;
    r->strays = own->strays;
    r->totals = own->totals;
    if (gsq_reduction_init(r) == GSQ_OK)
        return made;
    free_follower(made);
    return NULL;
}

/* NULL without memory. */
static gsq_follower *find_spare(gsq_followers *f)
{
    for (size_t i = 0; i < f->pooled; i++)
        if (!f->pool[i]->is_taken)
            return f->pool[i];
    gsq_follower *made = make_follower(f);
    if (made)
        f->pool[f->pooled++] = made;
    return made;
}

static void give_back(gsq_followers *f, gsq_follower *follower)
{
    size_t kept = 0, index = 0;
    follower->is_taken = false;
    follower->kept_load = gsq_max(follower->kept_load, follower->load);
    for (size_t i = 0; i < f->pooled; i++) {
        kept += f->pool[i]->kept_load;
        index = f->pool[i] == follower ? i : index;
    }
    if (kept <= MOST_KEPT_LOAD || follower->transport.left_buffers)
        return;
    f->pool[index] = f->pool[--f->pooled];
    free_follower(follower);
}

void gsq_followers_free(gsq_followers *f)
{
    for (size_t i = 0; i < f->pooled; i++)
        free_follower(f->pool[i]);
}

/* ---- Which calls may run ahead ---- */

/* A GPU's staging buffers serve one call at a time. */
static bool is_plain(const gsq_call *call)
{
    return call->status == GSQ_OK && !call->statement && !call->gpu && !call->gathers;
}

/* The tensors have not been checked yet, so a double keeps any shape from overflowing. */
static double load_of(const gsq_call *call)
{
    double elements = 0;
    for (size_t i = 0; i < call->tensor_count; i++) {
        double count = 1;
        for (int d = 0; d < call->tensors[i].ndim && d < GSQ_MAX_DIMS; d++)
            count *= (double)call->tensors[i].shape[d];
        elements += fmax(count, 1);
    }
    return elements * sizeof(float);
}

/* A follower saves one delay, which is worth having for a call that takes up to some tens. */
static size_t room_for_load(const gsq_followers *f)
{
    enum { WINDOWS = 16 };
    size_t room = MOST_LOAD;
    for (size_t i = 0; i < f->count; i++)
        room -= gsq_min(room, f->active[i]->load);
    return (size_t)fmin((double)room, SMALL_LOAD + WINDOWS * gsq_link_window(f->own->link));
}

/* A shard that is built in its input moves to the front at the end, so all of that input counts. */
static bool writes_to(const gsq_call *call, const gsq_item_buffers *writer,
                      const gsq_item_buffers *other)
{
    const void *target = call->recv_holds_input ? writer->input : writer->output;
    size_t count = call->recv_holds_input ? writer->count : writer->output_count;
    size_t written = count * gsq_dtype_size(writer->dtype), width = gsq_dtype_size(other->dtype);
    return gsq_buffers_overlap(target, written, other->input, other->count * width) ||
           gsq_buffers_overlap(target, written, other->output, other->output_count * width);
}

static bool share_memory(const gsq_reduction *a, const gsq_reduction *b)
{
    GSQ_EACH_TRANSACTION (first, &a->txns)
        GSQ_EACH_TRANSACTION (second, &b->txns)
            if (writes_to(a->call, &first->item.buffers, &second->item.buffers) ||
                writes_to(b->call, &second->item.buffers, &first->item.buffers))
                return true;
    return false;
}

static bool ends_step(const gsq_reduction *r)
{
    return gsq_rollback_ends_step(r->store, r->txns.list, r->txns.count);
}

/* Inf or NaN in such a call would undo the step under way, and so change all its entries. */
static bool joins_step(const gsq_reduction *r)
{
    bool is_named = false;
    GSQ_EACH_TRANSACTION (txn, &r->txns)
        is_named |= txn->entry != NULL;
    return is_named && (r->phase >= GSQ_RUNNING || !ends_step(r));
}

/* Whether undoing the step under way would change what the call's plan rests on. A stateless call
 * needs only that its entries stay, which they do unless that step is their first. */
static bool rests_on_step(const gsq_reduction *r)
{
    bool is_safe = r->call->terms && r->call->terms->is_stateless;
    GSQ_EACH_TRANSACTION (txn, &r->txns)
        is_safe &= !txn->entry || !txn->entry->restorable || txn->entry->before.last_codec;
    return !is_safe && ends_step(r);
}

/* No earlier call may touch its buffers or its entries. */
static bool is_independent(const gsq_followers *f, const gsq_reduction *r)
{
    bool is_in_step = rests_on_step(r);
    size_t pairs = 0;
    for (size_t i = 0; i <= f->count; i++) {
        const gsq_reduction *earlier = reduction_at(f, i);
        pairs += earlier->txns.count * r->txns.count;
        if (earlier->txns.count != earlier->call->tensor_count || pairs > MOST_PAIRS ||
            share_memory(earlier, r) || (is_in_step && joins_step(earlier)))
            return false;
    }
    return true;
}

/* ---- Running ---- */

void gsq_followers_start_leader(gsq_followers *f, const gsq_call *call)
{
    start_at(f, 0, f->own, call);
}

bool gsq_followers_end_leader(gsq_followers *f)
{
    if (f->promoted)
        give_back(f, f->promoted);
    f->sequence++;
    f->is_blocked = false;
    f->promoted = f->count ? f->active[0] : NULL;
    f->leader = f->promoted ? &f->promoted->reduction : f->own;
    if (!f->promoted)
        return false;
    f->count--;
    for (size_t i = 0; i < f->count; i++)
        f->active[i] = f->active[i + 1];
    gsq_reduction_take_turn(f->leader);
    return true;
}

/* Returns whether it did anything. */
static bool advance_until_waiting(gsq_follower *follower)
{
    bool worked = false;
    while (gsq_reduction_advance(&follower->reduction) == GSQ_WORKED)
        worked = true;
    return worked;
}

/* Returns a follower that has planned the call, or NULL. */
static gsq_follower *plan_ahead(gsq_followers *f, const gsq_call *call)
{
    size_t room = room_for_load(f);
    if (!is_plain(f->leader->call) || !is_plain(call) || load_of(call) > (double)room)
        return NULL;
    gsq_follower *follower = find_spare(f);
    if (!follower)
        return NULL;
    gsq_reduction *r = &follower->reduction;
    size_t load = (size_t)load_of(call);
    size_t most_backup = gsq_max(SMALL_BACKUP, gsq_link_copy_bytes(r->link));
    start_at(f, f->count + 1, r, call);
    bool possible = gsq_reduction_plan_ahead(r, gsq_min(most_backup, room - load));
    follower->load = load + r->speculation.backup.capacity;
    if (possible && is_independent(f, r))
        return follower;
    gsq_reduction_abandon(r);
    give_back(f, follower);
    return NULL;
}

bool gsq_followers_add(gsq_followers *f, const gsq_call *call)
{
    gsq_follower *follower = plan_ahead(f, call);
    f->is_blocked = !follower;
    if (!follower)
        return false;
    follower->is_taken = true;
    f->active[f->count++] = follower;
    gsq_reduction_run_ahead(&follower->reduction);
    advance_until_waiting(follower);
    return true;
}

gsq_status gsq_followers_advance(gsq_followers *f, bool *moved)
{
    for (size_t i = 0; i < f->count; i++) {
        GSQ_TRY(gsq_transport_poll(&f->active[i]->transport, false, moved));
        *moved |= advance_until_waiting(f->active[i]);
    }
    return GSQ_OK;
}

bool gsq_followers_abandon(gsq_followers *f)
{
    bool released = true;
    for (; f->count; f->count--) {
        released &= gsq_transport_abandon(&f->active[f->count - 1]->transport);
        gsq_reduction_abandon(reduction_at(f, f->count));
    }
    return released;
}
