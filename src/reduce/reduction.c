#include "reduce/reduction.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "observe/stats.h"
#include "policy/tuner.h"
#include "reduce/headroom.h"
#include "reduce/inline_payload.h"
#include "reduce/nonfinite.h"
#include "state/rollback.h"

#include <math.h>

/* The flags of a proposal. */
enum {
    SENDS_EARLY = 1, /* a refusal may leave strays */
    TENTATIVE = 2    /* planned before earlier calls had ended, so a refusal proves nothing */
};

/* The steps stand in the order of a call. Each returns the phase that it has started. */

/* ---- Check and plan, on this rank alone ---- */

static gsq_status check(gsq_reduction *r)
{
    gsq_transactions *txns = &r->txns;
    GSQ_TRY(gsq_transactions_open(txns, r->call, r->store, r->world));
    r->skipped = gsq_rollback_plan(r->store, txns->list, txns->count, r->skipped);
    GSQ_TRY(gsq_placement_find(r->placement, r->call, txns->list, txns->count));
    gsq_transactions_clip(txns->list, txns->count, r->store, gsq_compute_scratch(r->compute, 0, 0));
    if (r->trace)
        GSQ_TRY(gsq_trace_reserve(r->trace, txns->count));
    return gsq_stats_exchange_prepare(&r->exchange, txns, r->store, r->routes, r->compute);
}

/* Early sends need a negotiation to be beside, and a way to take them back. The rings of a host and
 * the kernels of a GPU have none. */
static gsq_status plan_speculation(gsq_reduction *r)
{
    bool has_peers = r->world->size > 1, can_hold = r->world->size <= GSQ_HOLD_RANKS;
    if (r->plan.is_inline || r->call->gpu || r->routes->tasks[GSQ_EXACT].channel || !has_peers ||
        (!can_hold && !r->is_ahead))
        return GSQ_OK;
    size_t most_backup = r->is_ahead ? r->most_backup : gsq_link_copy_bytes(r->link);
    r->can_speculate =
        gsq_speculation_prepare(&r->speculation, r->call, &r->txns, r->routes, most_backup);
    r->sends_early = r->can_speculate && can_hold;
    return r->sends_early ? gsq_hold_reserve(&r->hold, r->transport) : GSQ_OK;
}

static gsq_status plan(gsq_reduction *r)
{
    GSQ_TRY(gsq_plan_make(&r->plan, r->call, &r->txns, r->store, r->routes, r->placement));
    return plan_speculation(r);
}

/* The room for new state depends on the calls before it. */
static bool can_run_ahead(const gsq_reduction *r)
{
    return !r->plan.growth && (r->plan.is_inline || r->can_speculate);
}

static gsq_status check_and_plan(gsq_reduction *r)
{
    r->plan = (gsq_plan){0};
    r->can_speculate = r->sends_early = false;
    r->speculated = 0;
    r->overflow.transport = NULL;
    if (r->call->status != GSQ_OK)
        return GSQ_FAIL(r->call->status, "%s", r->call->problem);
    if (r->call->statement)
        return GSQ_OK;
    if (r->call->gathers)
        return gsq_gather_prepare(&r->gather, r->call, r->store, &r->routes->gather, r->placement);
    GSQ_TRY(check(r));
    return gsq_stats_exchange_is_needed(&r->exchange) ? GSQ_OK : plan(r);
}

/* ---- Negotiate ---- */

/* The proposal's number is the cost of the last step. Inf asks for a new plan: an input threatens
 * state, or a tentative plan is of no use. */
static void propose_plan(gsq_reduction *r, gsq_proposal *proposal)
{
    const gsq_transactions *txns = &r->txns;
    if (r->plan.is_inline)
        gsq_inline_pack(&r->negotiation, txns->list, txns->count);
    else
        gsq_headroom_measure(proposal, r->compute->kernels, txns->list, txns->count,
                             r->world->size);
    if (r->plan.tuner)
        proposal->largest = r->plan.tuner->timed_cost;
    if (r->is_stale || (r->is_ahead && !can_run_ahead(r)) ||
        gsq_nonfinite_threatens_state(txns, r->store, r->compute->workers, r->call->gpu))
        proposal->largest = INFINITY;
}

static gsq_phase negotiate(gsq_reduction *r, gsq_status status)
{
    gsq_proposal *proposal = &r->negotiation.proposal;
    gsq_facts facts = gsq_call_facts(r->call);
    facts.derived = r->skipped + gsq_plan_hash(&r->txns, gsq_mix(r->exchange.answer_count,
                                                                 r->exchange.probe_count));
    r->negotiation.kernels = r->compute->kernels;
    r->negotiation.inbox =
        r->link->is_direct || r->negotiation.shared_records ? r->inbox.data : NULL;
    gsq_negotiation_start(&r->negotiation, r->transport, r->world, status, facts);
    if (status == GSQ_OK && r->plan.is_made)
        propose_plan(r, proposal);
    r->sends_early &= status == GSQ_OK && !isinf(proposal->largest);
    proposal->flags =
        (r->sends_early ? SENDS_EARLY : 0) | (r->is_ahead || r->is_stale ? TENTATIVE : 0);
    return GSQ_NEGOTIATING;
}

static gsq_phase begin(gsq_reduction *r)
{
    if (r->call->gpu)
        gsq_gpu_defer_frees(r->call->gpu, true);
    r->started = gsq_now();
    return negotiate(r, check_and_plan(r));
}

/* For a call that is now the first on all ranks. */
static gsq_phase begin_again(gsq_reduction *r, bool nonfinite)
{
    gsq_transactions_cancel(&r->txns, r->store);
    r->was_ahead = r->is_stale = false;
    r->skipped = nonfinite;
    return negotiate(r, check_and_plan(r));
}

/* A call that the drop-in has started on a prediction also needs its confirmation. */
static gsq_step await_agreement(gsq_reduction *r)
{
    gsq_step step = gsq_negotiation_advance(&r->negotiation);
    if (step != GSQ_FINISHED || r->negotiation.verdict != GSQ_OK || !r->call->terms)
        return step;
    if (r->call->terms->confirmation == GSQ_WITHDRAWN) {
        r->negotiation.verdict = GSQ_ERR_ARGUMENT;
        snprintf(r->negotiation.message, sizeof r->negotiation.message, "the call was withdrawn");
    }
    return r->call->terms->confirmation == GSQ_UNCONFIRMED ? GSQ_WAITING : GSQ_FINISHED;
}

/* ---- The collectives ---- */

static void start_sharing_overflow(gsq_reduction *r)
{
    r->overflow = gsq_nonfinite_share(&r->txns, r->transport, r->world);
    if (r->overflow.capacity > sizeof(gsq_proposal))
        return;
    r->overflow.inbox = r->negotiation.inbox;
    r->overflow.shared_records = r->negotiation.shared_records;
}

/* Unless its result has to be read again first, a reduce-scatter can do this while it is ahead. */
static bool shares_overflow_at_once(const gsq_reduction *r)
{
    return r->call->shards && !r->plan.is_inline &&
           gsq_store_rollback_mode(r->store) != GSQ_ROLLBACK_STEP;
}

static gsq_step advance_collectives(gsq_reduction *r)
{
    gsq_step step = r->plan.is_inline ? GSQ_FINISHED : gsq_routes_advance(r->routes);
    if (step != GSQ_FINISHED || r->phase == GSQ_NEGOTIATING || !shares_overflow_at_once(r))
        return step;
    if (!r->overflow.transport)
        start_sharing_overflow(r);
    return gsq_butterfly_advance(&r->overflow);
}

/* ---- Speculate ---- */

/* It never finishes, since the call has yet to count. */
static gsq_step speculate(gsq_reduction *r)
{
    double start = r->plan.tuner ? gsq_now() : 0;
    gsq_speculation_begin(&r->speculation, r->compute->workers);
    if (advance_collectives(r) != GSQ_WORKED)
        return GSQ_WAITING;
    if (r->plan.tuner)
        r->speculated += gsq_now() - start;
    return GSQ_WORKED;
}

static gsq_step negotiate_and_send(gsq_reduction *r)
{
    gsq_step step = await_agreement(r);
    if (step != GSQ_WAITING || !r->sends_early || r->negotiation.explaining)
        return step;
    gsq_hold_begin(&r->hold);
    return speculate(r);
}

static void undo_speculation(gsq_reduction *r)
{
    gsq_hold_drop(&r->hold);
    gsq_speculation_undo(&r->speculation);
}

static gsq_step discard_strays(gsq_reduction *r)
{
    if (r->is_ahead)
        return GSQ_WAITING;
    return r->negotiation.proposal.flags & SENDS_EARLY
               ? gsq_strays_discard(r->strays, &r->hold, r->transport, r->world)
               : GSQ_FINISHED;
}

static gsq_phase after_refusal(gsq_reduction *r)
{
    bool is_withdrawn = r->negotiation.verdict != GSQ_OK && !r->negotiation.explaining;
    if (r->negotiation.proposal.flags & TENTATIVE && !is_withdrawn)
        return begin_again(r, false);
    if (r->negotiation.verdict == GSQ_OK)
        return begin_again(r, true);
    gsq_transactions_cancel(&r->txns, r->store);
    return GSQ_DONE;
}

static gsq_step run_ahead(gsq_reduction *r)
{
    if (!r->is_ahead)
        return GSQ_FINISHED;
    return r->plan.is_inline ? GSQ_WAITING : speculate(r);
}

/* The ranks agreed on the plan, so all find it stale. Some may be in the middle of running it. */
static gsq_phase run_stale(gsq_reduction *r)
{
    if (r->plan.is_inline)
        return begin_again(r, false);
    gsq_speculation_begin(&r->speculation, r->compute->workers);
    gsq_speculation_drop_output(&r->speculation);
    return GSQ_RUNNING_STALE;
}

/* ---- Run ---- */

/* From here on the call cannot be refused, so the entries take the state that it works on. */
static gsq_phase run(gsq_reduction *r)
{
    gsq_transactions *txns = &r->txns;
    gsq_proposal *proposal = &r->negotiation.proposal;
    gsq_speculation_keep(&r->speculation);
    gsq_rollback_enter(r->store, txns->list, txns->count, r->compute->workers);
    GSQ_EACH_TRANSACTION (txn, txns)
        gsq_transaction_begin(txn, r->store);
    if (r->skipped)
        r->plan.tuner = NULL; /* its time says nothing of the others' */
    if (r->plan.tuner)
        gsq_tuner_observe(r->plan.tuner, r->plan.rungs, proposal->largest, r->plan.tuned_elements);
    r->negotiated = gsq_now();
    if (r->plan.is_inline)
        gsq_inline_unpack(&r->negotiation, txns->list, txns->count,
                          r->transport->sent_bytes - r->sent_before);
    return GSQ_RUNNING;
}

static gsq_phase gather(gsq_reduction *r)
{
    r->negotiated = gsq_now();
    return GSQ_GATHERING;
}

static gsq_phase after_negotiation(gsq_reduction *r)
{
    const gsq_proposal *proposal = &r->negotiation.proposal;
    if (r->negotiation.verdict != GSQ_OK || isinf(proposal->largest)) {
        undo_speculation(r);
        return GSQ_DISCARDING;
    }
    if (r->call->statement)
        return GSQ_DONE;
    if (r->call->gathers)
        return gather(r);
    if (!r->plan.is_made) {
        gsq_stats_exchange_start(&r->exchange, r->transport, r->world);
        return GSQ_EXCHANGING_STATS;
    }
    if (!r->plan.is_inline)
        gsq_headroom_decide(proposal, r->routes, r->txns.list, r->txns.count);
    gsq_hold_release(&r->hold, r->world);
    return r->is_ahead || r->is_stale ? GSQ_RUNNING_AHEAD : run(r);
}

/* ---- Commit ---- */

static void warn_of_saturation(gsq_store *store, const gsq_transaction *txn)
{
    if (!txn->saturated || store->rank != 0 || store->warned_of_saturation)
        return;
    store->warned_of_saturation = true;
    gsq_warn("the result of tensor '%.200s' has outgrown f16, and was limited to 65504; lower the "
             "loss scale, or reduce in f32 or bf16",
             txn->entry->name);
}

/* The other ranks have gone on, so a failure of the GPU is this rank's alone. */
static void deliver(gsq_reduction *r)
{
    r->negotiation.verdict = r->call->gathers
                                 ? gsq_gather_deliver(&r->gather, r->call, r->totals)
                                 : gsq_placement_deliver(r->call, r->txns.list, r->txns.count);
    if (r->negotiation.verdict != GSQ_OK)
        snprintf(r->negotiation.message, sizeof r->negotiation.message, "%s", gsq_last_error());
}

/* What the call added to its step, for `auto`. The wait for the verdict is mostly a wait for late
 * ranks, so the link's delay stands in for it, unless the call shared that with an earlier one. A
 * call that its negotiation carries has nothing else to time. */
static double seconds_taken(const gsq_reduction *r, double now)
{
    if (r->plan.is_inline)
        return now - r->started;
    return (r->was_ahead ? 0 : r->link->delay) + r->speculated + (now - r->negotiated);
}

static void count_call(gsq_reduction *r, double now)
{
    if (r->plan.tuner) {
        r->plan.tuner->timed_ceiling = r->plan.ceiling;
        r->plan.tuner->timed_cost = seconds_taken(r, now) / (double)r->plan.tuned_elements;
    }
    r->totals->calls++;
    r->totals->sent_bytes += r->transport->sent_bytes - r->sent_before;
    if (r->call->terms)
        r->call->terms->sent_bytes = r->transport->sent_bytes - r->sent_before;
    r->totals->seconds += now - r->started;
    r->totals->wait_seconds += r->negotiated - r->started;
}

static gsq_phase commit(gsq_reduction *r)
{
    gsq_transactions *txns = &r->txns;
    bool is_shard = r->call->shards != NULL;
    gsq_stats_exchange_count_errors(&r->exchange);
    GSQ_EACH_TRANSACTION (txn, txns) {
        gsq_nonfinite_fill(txn, is_shard, r->compute);
        gsq_transaction_commit(txn, r->store);
        gsq_stats_count_bytes(r->totals, txn, r->world->size, is_shard);
        warn_of_saturation(r->store, txn);
    }
    gsq_rollback_leave(r->store, txns->list, txns->count, r->skipped);
    if (r->call->gpu || r->call->shards)
        deliver(r);
    count_call(r, r->plan.is_inline && !r->call->gpu ? r->negotiated : gsq_now());
    if (!r->trace)
        return GSQ_DONE;
    gsq_trace_start(r->trace, txns->list, txns->count, r->store->step.id, r->started,
                    r->negotiated);
    return GSQ_TRACING;
}

static gsq_phase after_gathering(gsq_reduction *r)
{
    deliver(r);
    count_call(r, gsq_now());
    return GSQ_DONE;
}

static gsq_phase after_run(gsq_reduction *r)
{
    bool possible = gsq_nonfinite_find_overflow(&r->txns, r->store, r->routes->hosts,
                                                r->compute->workers, r->call->gpu);
    if (!r->call->shards || (r->plan.is_inline && !possible))
        return commit(r);
    if (!shares_overflow_at_once(r))
        start_sharing_overflow(r);
    return GSQ_SHARING_OVERFLOW;
}

/* ---- The state machine ---- */

/* Takes the step that follows the phase which has just finished. */
static gsq_phase next_phase(gsq_reduction *r)
{
    switch (r->phase) {
    case GSQ_AWAITING_INPUT: return begin(r);
    case GSQ_NEGOTIATING: return after_negotiation(r);
    case GSQ_EXCHANGING_STATS:
        gsq_stats_exchange_conclude(&r->exchange);
        return negotiate(r, plan(r));
    case GSQ_DISCARDING: return after_refusal(r);
    case GSQ_RUNNING_AHEAD: return r->is_stale ? run_stale(r) : run(r);
    case GSQ_RUNNING_STALE: undo_speculation(r); return begin_again(r, false);
    case GSQ_RUNNING: return after_run(r);
    case GSQ_GATHERING: return after_gathering(r);
    case GSQ_SHARING_OVERFLOW: gsq_nonfinite_take_shared(&r->txns); return commit(r);
    default: return GSQ_DONE;
    }
}

gsq_status gsq_reduction_init(gsq_reduction *r)
{
    int ranks = r->world->size;
    if (ranks > 2 && ranks <= GSQ_DIRECT_RANKS)
        GSQ_TRY(gsq_buffer_reserve(&r->inbox, (size_t)ranks, sizeof(gsq_proposal)));
    return gsq_transport_reserve(r->transport, GSQ_DIRECT_TRANSFERS);
}

void gsq_reduction_start(gsq_reduction *r, const gsq_call *call)
{
    r->call = call;
    r->txns.count = 0;
    r->skipped = r->is_ahead = r->was_ahead = r->is_stale = false;
    r->sent_before = r->transport->sent_bytes;
    r->phase = GSQ_AWAITING_INPUT;
}

/* New names must enter the table in the order of their calls. */
bool gsq_reduction_plan_ahead(gsq_reduction *r, size_t most_backup)
{
    r->is_ahead = r->was_ahead = true;
    r->most_backup = most_backup;
    if (check_and_plan(r) != GSQ_OK)
        return false;
    GSQ_EACH_TRANSACTION (txn, &r->txns)
        if (txn->afresh)
            return false;
    return !r->plan.is_made || can_run_ahead(r);
}

void gsq_reduction_run_ahead(gsq_reduction *r)
{
    r->phase = negotiate(r, GSQ_OK);
}

void gsq_reduction_take_turn(gsq_reduction *r)
{
    r->is_ahead = false;
    r->is_stale = r->skipped != gsq_rollback_is_skipped(r->store, r->txns.list, r->txns.count);
    r->started = gsq_now();
}

/* Planning may read the input, and must not block the caller until its stream has caught up. So the
 * wait is here, and not on the private stream. A fault of the caller's kernels then fails the call.
 */
static gsq_step await_input(const gsq_call *call)
{
    return !call->gpu || gsq_gpu_reached(call->gpu, call->input_ready) ? GSQ_FINISHED : GSQ_WAITING;
}

gsq_step gsq_reduction_advance(gsq_reduction *r)
{
    for (bool moved = false;; moved = true) {
        gsq_step step = GSQ_FINISHED;
        switch (r->phase) {
        case GSQ_AWAITING_INPUT: step = await_input(r->call); break;
        case GSQ_NEGOTIATING: step = negotiate_and_send(r); break;
        case GSQ_EXCHANGING_STATS: step = gsq_butterfly_advance(&r->exchange.butterfly); break;
        case GSQ_DISCARDING: step = discard_strays(r); break;
        case GSQ_RUNNING_AHEAD: step = run_ahead(r); break;
        case GSQ_RUNNING_STALE:
        case GSQ_RUNNING: step = advance_collectives(r); break;
        case GSQ_GATHERING: step = gsq_task_advance(&r->routes->gather); break;
        case GSQ_SHARING_OVERFLOW: step = gsq_butterfly_advance(&r->overflow); break;
        case GSQ_TRACING: step = gsq_trace_advance(r->trace); break;
        case GSQ_DONE: return GSQ_FINISHED;
        }
        if (step != GSQ_FINISHED)
            return moved ? GSQ_WORKED : step;
        r->phase = next_phase(r);
    }
}

void gsq_reduction_abandon(gsq_reduction *r)
{
    if (r->call->gpu) { /* no kernel may write to the caller's memory afterwards */
        char cause[GSQ_ERROR_SIZE];
        snprintf(cause, sizeof cause, "%s", gsq_last_error());
        gsq_gpu_finish(r->call->gpu);
        gsq_error_set("%s", cause);
    }
    undo_speculation(r);
    if (r->phase < GSQ_RUNNING)
        gsq_transactions_cancel(&r->txns, r->store);
}

void gsq_reduction_describe(const gsq_reduction *r, char *text, size_t size)
{
    size_t index = 0;
    while (r->phase == GSQ_RUNNING && index + 1 < r->txns.count &&
           r->txns.list[index].item.outcome.spans[GSQ_DECODING].first)
        index++;
    gsq_call_describe(r->call, index, text, size);
}

void gsq_reduction_free(gsq_reduction *r)
{
    gsq_transactions_free(&r->txns);
    gsq_gather_free(&r->gather);
    gsq_buffer_free(&r->exchange.answers);
    gsq_buffer_free(&r->inbox);
    gsq_buffer_free(&r->speculation.backup);
    gsq_hold_free(&r->hold);
}
