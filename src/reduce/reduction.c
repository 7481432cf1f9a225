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

static gsq_status plan(gsq_reduction *r)
{
    return gsq_plan_make(&r->plan, r->call, &r->txns, r->store, r->routes, r->placement);
}

static gsq_status check_and_plan(gsq_reduction *r)
{
    r->plan = (gsq_plan){0};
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

/* The proposal's number is the cost of the last step, or Inf for an input that threatens state. */
static void propose_plan(gsq_reduction *r, gsq_proposal *proposal)
{
    const gsq_transactions *txns = &r->txns;
    if (r->plan.is_inline)
        gsq_inline_pack(proposal, r->compute->kernels, txns->list, txns->count);
    else
        gsq_headroom_measure(proposal, r->compute->kernels, txns->list, txns->count,
                             r->world->size);
    if (r->plan.tuner)
        proposal->largest = r->plan.tuner->timed_cost;
    if (gsq_nonfinite_threatens_state(txns, r->store, r->compute->workers, r->call->gpu))
        proposal->largest = INFINITY;
}

static gsq_phase negotiate(gsq_reduction *r, gsq_status status)
{
    gsq_facts facts = gsq_call_facts(r->call);
    facts.derived =
        gsq_plan_hash(&r->txns, gsq_mix(r->exchange.answer_count, r->exchange.probe_count));
    r->negotiation.kernels = r->compute->kernels;
    gsq_negotiation_start(&r->negotiation, r->transport, r->world, status, facts);
    r->negotiation.proposal.backlog = r->backlog;
    if (status == GSQ_OK && r->plan.is_made)
        propose_plan(r, &r->negotiation.proposal);
    return GSQ_NEGOTIATING;
}

static gsq_phase begin(gsq_reduction *r)
{
    if (r->call->gpu)
        gsq_gpu_defer_frees(r->call->gpu, true);
    r->started = gsq_now();
    r->sent_before = r->transport->sent_bytes;
    return negotiate(r, check_and_plan(r));
}

/* ---- Run ---- */

/* From here on the call cannot be refused, so the entries take the state that it works on. */
static gsq_phase run(gsq_reduction *r)
{
    gsq_transactions *txns = &r->txns;
    gsq_proposal *proposal = &r->negotiation.proposal;
    if (!r->plan.is_inline)
        gsq_headroom_decide(proposal, r->routes, txns->list, txns->count);
    gsq_rollback_enter(r->store, txns->list, txns->count, r->compute->workers);
    GSQ_EACH_TRANSACTION (txn, txns)
        gsq_transaction_begin(txn, r->store);
    if (r->skipped)
        r->plan.tuner = NULL; /* its time says nothing of the others' */
    if (r->plan.tuner)
        gsq_tuner_observe(r->plan.tuner, r->plan.rungs, proposal->largest, r->plan.tuned_elements);
    r->negotiated = gsq_now();
    if (r->plan.is_inline)
        gsq_inline_unpack(proposal, r->compute->kernels, txns->list, txns->count,
                          r->transport->sent_bytes - r->sent_before);
    return GSQ_RUNNING;
}

static gsq_phase after_negotiation(gsq_reduction *r)
{
    if (r->negotiation.verdict != GSQ_OK || r->call->statement) {
        gsq_transactions_cancel(&r->txns, r->store);
        return GSQ_DONE;
    }
    if (r->call->gathers)
        return GSQ_GATHERING;
    if (isinf(r->negotiation.proposal.largest)) {
        gsq_transactions_cancel(&r->txns, r->store);
        r->skipped = true;
        return negotiate(r, check_and_plan(r));
    }
    if (r->plan.is_made)
        return run(r);
    gsq_stats_exchange_start(&r->exchange, r->transport, r->world);
    return GSQ_EXCHANGING_STATS;
}

/* ---- Commit ---- */

static void warn_of_saturation(gsq_reduction *r, const gsq_transaction *txn)
{
    if (!txn->saturated || r->world->rank != 0 || r->warned_of_saturation)
        return;
    r->warned_of_saturation = true;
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

static void count_call(gsq_reduction *r, double now)
{
    if (r->plan.tuner) {
        r->plan.tuner->timed_ceiling = r->plan.ceiling;
        r->plan.tuner->timed_cost = (now - r->negotiated) / (double)r->plan.tuned_elements;
    }
    r->totals->calls++;
    r->totals->sent_bytes += r->transport->sent_bytes - r->sent_before;
    if (r->call->terms)
        r->call->terms->sent_bytes = r->transport->sent_bytes - r->sent_before;
    if (r->is_follower)
        return;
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
        warn_of_saturation(r, txn);
    }
    return GSQ_COMMITTED;
}

/* Undoing a step reaches the entries of all its calls, so none of them may still be running. */
static gsq_phase conclude(gsq_reduction *r)
{
    gsq_transactions *txns = &r->txns;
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
    r->overflow = gsq_nonfinite_share(&r->txns, r->transport, r->world);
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
    case GSQ_RUNNING: return after_run(r);
    case GSQ_GATHERING: return after_gathering(r);
    case GSQ_SHARING_OVERFLOW: gsq_nonfinite_take_shared(&r->txns); return commit(r);
    case GSQ_COMMITTED: return conclude(r);
    default: return GSQ_DONE;
    }
}

void gsq_reduction_start(gsq_reduction *r, const gsq_call *call)
{
    r->call = call;
    r->txns.count = 0;
    r->skipped = false;
    r->backlog = 0;
    r->phase = GSQ_AWAITING_INPUT;
    r->pause_after = GSQ_DONE;
    r->is_paused = false;
}

void gsq_reduction_resume(gsq_reduction *r, gsq_phase pause_after)
{
    r->pause_after = pause_after;
    r->is_paused = false;
    r->phase = next_phase(r);
}

/* Planning may read the input, and must not block the caller until its stream has caught up. So the
 * wait is here, and not on the private stream. A fault of the caller's kernels then fails the call.
 */
static gsq_step await_input(const gsq_call *call)
{
    return !call->gpu || gsq_gpu_reached(call->gpu, call->input_ready) ? GSQ_FINISHED : GSQ_WAITING;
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

gsq_step gsq_reduction_advance(gsq_reduction *r)
{
    for (bool moved = false; !r->is_paused; moved = true) {
        gsq_step step = GSQ_FINISHED;
        switch (r->phase) {
        case GSQ_AWAITING_INPUT: step = await_input(r->call); break;
        case GSQ_NEGOTIATING: step = await_agreement(r); break;
        case GSQ_EXCHANGING_STATS: step = gsq_butterfly_advance(&r->exchange.butterfly); break;
        case GSQ_RUNNING:
            step = r->plan.is_inline ? GSQ_FINISHED : gsq_routes_advance(r->routes);
            break;
        case GSQ_GATHERING: step = gsq_task_advance(&r->routes->gather); break;
        case GSQ_SHARING_OVERFLOW: step = gsq_butterfly_advance(&r->overflow); break;
        case GSQ_COMMITTED: break;
        case GSQ_TRACING: step = gsq_trace_advance(r->trace); break;
        case GSQ_DONE: return GSQ_FINISHED;
        }
        if (step != GSQ_FINISHED)
            return moved ? GSQ_WORKED : step;
        if (!(r->is_paused = r->phase == r->pause_after))
            r->phase = next_phase(r);
    }
    return GSQ_FINISHED;
}

void gsq_reduction_abandon(gsq_reduction *r)
{
    if (r->call->gpu) { /* no kernel may write to the caller's memory afterwards */
        char cause[GSQ_ERROR_SIZE];
        snprintf(cause, sizeof cause, "%s", gsq_last_error());
        gsq_gpu_finish(r->call->gpu);
        gsq_error_set("%s", cause);
    }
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
}
