#include "core/reduction.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/tensor.h"
#include "core/context.h"
#include "core/finite.h"
#include "core/headroom.h"
#include "core/plan.h"
#include "core/ride.h"
#include "core/rollback.h"

#include <math.h>

/* Ranks whose state had drifted apart would run different collectives, and hang. */
static uint64_t hash_plan(const gsq_reduction *r)
{
    if (!r->claim_count)
        return 0;
    uint64_t hash = gsq_mix(r->survey.answer_count, r->survey.probe_count);
    for (const gsq_claim *claim = r->claims; claim < r->claims + r->claim_count; claim++) {
        const gsq_item *item = &claim->item;
        hash = gsq_mix(hash, claim->next.step << 2 | !item->residual << 1 | !item->velocity);
        hash += claim->protection;
        if (!gsq_item_is_exact(item))
            hash = gsq_hash(item->codec->name, strlen(item->codec->name), hash);
    }
    return hash;
}

/* A failure is reported when the results are delivered. */
static void await_gpu(const gsq_context *ctx)
{
    if (ctx->engine.gpu)
        gsq_gpu_finish(ctx->engine.gpu);
}

static bool threatens_state(const gsq_context *ctx)
{
    const gsq_reduction *r = &ctx->reduction;
    if (!r->planned || !gsq_rollback_needs_look(&ctx->store, r->claims, r->claim_count))
        return false;
    float probe = 0;
    for (size_t i = r->claim_count; isfinite(probe) && i-- > 0;)
        if (gsq_rollback_heeds(&r->claims[i]))
            gsq_probe_input(&r->claims[i].item, ctx->engine.workers, &probe);
    await_gpu(ctx);
    return !isfinite(probe);
}

/* The ballot's number is the cost of the last step, or Inf for an input that threatens state. */
static void vote(gsq_context *ctx, gsq_status status)
{
    gsq_reduction *r = &ctx->reduction;
    gsq_ballot *ballot = &r->agreement.ballot;
    gsq_facts facts = gsq_call_facts(r->call);
    facts.derived = hash_plan(r);
    r->phase = GSQ_VOTING;
    gsq_agreement_start(&r->agreement, &ctx->engine, &ctx->world, status, facts);
    if (status == GSQ_OK && r->riding)
        gsq_ride_board(ballot, ctx->engine.kernels, r->claims, r->claim_count);
    else if (status == GSQ_OK && r->planned)
        gsq_headroom_measure(ballot, ctx->engine.kernels, r->claims, r->claim_count,
                             ctx->world.size);
    if (status == GSQ_OK && r->tuner)
        ballot->largest = r->tuner->timed_cost;
    if (status == GSQ_OK && threatens_state(ctx))
        ballot->largest = INFINITY;
}

static gsq_status prepare(gsq_context *ctx, const gsq_call *call)
{
    ctx->reduction.planned = ctx->reduction.riding = false;
    ctx->reduction.tuner = NULL;
    if (call->status != GSQ_OK)
        return GSQ_FAIL(call->status, "%s", call->problem);
    if (call->statement)
        return GSQ_OK;
    GSQ_TRY(gsq_plan_open(ctx));
    return gsq_survey_is_needed(&ctx->reduction.survey) ? GSQ_OK : gsq_plan_complete(ctx);
}

static void open_vote(gsq_context *ctx)
{
    gsq_reduction *r = &ctx->reduction;
    r->started = gsq_now();
    r->sent_before = ctx->engine.wire.sent_bytes;
    vote(ctx, prepare(ctx, r->call));
}

void gsq_reduction_start(gsq_context *ctx, const gsq_call *call)
{
    gsq_reduction *r = &ctx->reduction;
    r->call = call;
    r->claim_count = 0;
    r->skipped = false;
    r->phase = GSQ_AWAITING_INPUT;
    if (!(ctx->engine.gpu = call->gpu))
        open_vote(ctx);
}

/* Planning may read the input, and must not block the caller until its stream has caught up. So the
 * wait is here, and not on the private stream. A fault of the caller's kernels then fails the vote.
 */
static gsq_step await_input(gsq_context *ctx)
{
    const gsq_call *call = ctx->reduction.call;
    if (!gsq_gpu_reached(call->gpu, call->input_ready))
        return GSQ_WAITING;
    gsq_gpu_defer_frees(call->gpu, true);
    open_vote(ctx);
    return GSQ_WORKED;
}

static void cancel_claims(gsq_context *ctx)
{
    gsq_reduction *r = &ctx->reduction;
    while (r->claim_count)
        gsq_claim_cancel(&r->claims[--r->claim_count], &ctx->store);
}

static void commit(gsq_context *ctx)
{
    gsq_reduction *r = &ctx->reduction;
    if (!r->riding)
        gsq_headroom_decide(&r->agreement.ballot, &ctx->routes, r->claims, r->claim_count);
    gsq_rollback_enter(&ctx->store, r->claims, r->claim_count, ctx->engine.workers);
    for (size_t i = 0; i < r->claim_count; i++)
        gsq_claim_commit(&r->claims[i], &ctx->store);
    if (r->skipped)
        r->tuner = NULL; /* its time says nothing of the others' */
    if (r->tuner)
        gsq_tuner_observe(r->tuner, r->rungs, r->agreement.ballot.largest, r->tuned_elements);
    r->agreed = gsq_now();
    r->phase = GSQ_RUNNING;
}

/* The Inf or NaN may lie in another rank's shard, and a loss scaler on this one must see it too.
 * And a compressed tensor that was summed exactly to spare its state still gives NaN, as ever. */
static bool needs_nan(const gsq_context *ctx, const gsq_claim *claim)
{
    if (!claim->entry || !claim->item.nonfinite)
        return false;
    return ctx->reduction.call->counts ||
           (claim->protection == GSQ_BYPASS && claim->entry->last_codec != &gsq_codec_none);
}

static void fill_with_nan(const gsq_context *ctx, const gsq_item *item)
{
    void *nans = gsq_engine_scratch(&ctx->engine, 0, 0);
    if (item->gpu)
        gsq_values_fill_gpu_nan(item, item->output_begin, item->output_count);
    for (size_t at = 0; !item->gpu && at < item->output_count; at += GSQ_CHUNK) {
        size_t n = gsq_min(GSQ_CHUNK, item->output_count - at);
        gsq_values_fill_nan(item, n, nans);
        gsq_values_store(ctx->engine.kernels, item, item->output_begin + at, n, nans);
    }
}

/* The other ranks have gone on, so a failure of the GPU is this rank's alone. */
static void deliver(gsq_reduction *r)
{
    r->agreement.verdict = gsq_placement_deliver(r->call, r->claims, r->claim_count);
    if (r->agreement.verdict != GSQ_OK)
        snprintf(r->agreement.message, sizeof r->agreement.message, "%s", gsq_last_error());
}

static void count_traffic(gsq_context *ctx, const gsq_claim *claim)
{
    uint64_t bytes = claim->item.count * gsq_dtype_size(claim->item.dtype);
    uint64_t half = bytes - bytes / (uint64_t)ctx->world.size;
    uint64_t plain = ctx->reduction.call->counts ? half : 2 * half;
    ctx->totals.input_bytes += bytes;
    ctx->totals.plain_bytes += plain;
    if (claim->entry)
        claim->entry->tally.plain_bytes += plain;
}

static void warn_of_saturation(gsq_context *ctx, const gsq_claim *claim)
{
    if (ctx->world.rank != 0 || ctx->reduction.warned_of_saturation)
        return;
    ctx->reduction.warned_of_saturation = true;
    gsq_warn("the result of tensor '%.200s' has outgrown f16, and was limited to 65504; lower the "
             "loss scale, or reduce in f32 or bf16",
             claim->entry->name);
}

static void settle(gsq_context *ctx)
{
    gsq_reduction *r = &ctx->reduction;
    double now = r->riding ? r->agreed : gsq_now();
    gsq_survey_tally_errors(&r->survey);
    for (size_t i = 0; i < r->claim_count; i++) {
        if (needs_nan(ctx, &r->claims[i]))
            fill_with_nan(ctx, &r->claims[i].item);
        gsq_claim_settle(&r->claims[i], &ctx->store);
        count_traffic(ctx, &r->claims[i]);
        if (r->claims[i].saturated)
            warn_of_saturation(ctx, &r->claims[i]);
    }
    gsq_rollback_leave(&ctx->store, r->claims, r->claim_count, r->skipped);
    if (r->call->gpu || r->call->counts)
        deliver(r);
    if (r->call->gpu)
        now = gsq_now();
    if (r->tuner) {
        r->tuner->timed_ceiling = r->ceiling;
        r->tuner->timed_cost = (now - r->agreed) / (double)r->tuned_elements;
    }
    ctx->totals.calls++;
    ctx->totals.sent_bytes += ctx->engine.wire.sent_bytes - r->sent_before;
    ctx->totals.seconds += now - r->started;
}

static gsq_step finish(gsq_context *ctx)
{
    gsq_reduction *r = &ctx->reduction;
    settle(ctx);
    if (!ctx->trace)
        return GSQ_FINISHED;
    gsq_trace_start(ctx->trace, r->claims, r->claim_count, r->started, r->agreed);
    r->phase = GSQ_TRACING;
    return GSQ_WORKED;
}

/* A collective flags neither a sum that F16 cannot hold, nor that of two swapped encodings. Reading
 * the result again pays only where there is state that could be restored. */
static bool may_hide_overflow(const gsq_context *ctx, const gsq_claim *claim)
{
    const gsq_item *item = &claim->item;
    return claim->protection == GSQ_SNAPSHOT && ctx->store.has_had_arrays &&
           gsq_rollback_mode_of(&ctx->store) == GSQ_ROLLBACK_STEP &&
           (item->dtype == GSQ_F16 || (item->codec->block && ctx->routes.hosts == 2));
}

static gsq_step look_for_overflow(gsq_context *ctx)
{
    gsq_reduction *r = &ctx->reduction;
    for (gsq_claim *claim = r->claims; claim < r->claims + r->claim_count; claim++)
        if (!claim->item.nonfinite && may_hide_overflow(ctx, claim))
            gsq_probe_output(&claim->item, ctx->engine.workers, &claim->output_probe);
    await_gpu(ctx);
    for (gsq_claim *claim = r->claims; claim < r->claims + r->claim_count; claim++)
        if (!isfinite(claim->output_probe))
            claim->item.nonfinite = true;
    if (!r->call->counts || !may_hide_overflow(ctx, r->claims))
        return finish(ctx);
    r->overflowed[0] = r->claims->item.nonfinite;
    r->comparison = (gsq_butterfly){.engine = &ctx->engine,
                                    .group = &ctx->world,
                                    .tag = GSQ_TAG_SURVEY,
                                    .record = &r->overflowed[0],
                                    .incoming = &r->overflowed[1],
                                    .size = sizeof(bool),
                                    .capacity = sizeof(bool),
                                    .combine = gsq_combine_or};
    r->phase = GSQ_COMPARING;
    return GSQ_WORKED;
}

static gsq_step advance_comparison(gsq_context *ctx)
{
    gsq_reduction *r = &ctx->reduction;
    gsq_step step = gsq_butterfly_advance(&r->comparison);
    if (step != GSQ_FINISHED)
        return step;
    r->claims->item.nonfinite = r->overflowed[0];
    return finish(ctx);
}

static gsq_step advance_run(gsq_context *ctx)
{
    gsq_reduction *r = &ctx->reduction;
    if (r->riding) {
        gsq_ride_alight(&r->agreement.ballot, ctx->engine.kernels, r->claims, r->claim_count,
                        ctx->engine.wire.sent_bytes - r->sent_before);
    } else {
        gsq_step step = gsq_routes_advance(&ctx->routes);
        if (step != GSQ_FINISHED)
            return step;
    }
    return look_for_overflow(ctx);
}

static gsq_step advance_vote(gsq_context *ctx)
{
    gsq_reduction *r = &ctx->reduction;
    gsq_step step = gsq_agreement_advance(&r->agreement);
    if (step != GSQ_FINISHED || r->call->statement)
        return step;
    if (r->agreement.verdict != GSQ_OK) {
        cancel_claims(ctx);
        return GSQ_FINISHED;
    }
    if (isinf(r->agreement.ballot.largest)) {
        cancel_claims(ctx);
        r->skipped = true;
        vote(ctx, prepare(ctx, r->call));
        return GSQ_WORKED;
    }
    if (r->planned) {
        commit(ctx);
        return advance_run(ctx);
    }
    gsq_survey_start(&r->survey, &ctx->engine, &ctx->world);
    r->phase = GSQ_SURVEYING;
    return GSQ_WORKED;
}

static gsq_step advance_survey(gsq_context *ctx)
{
    gsq_reduction *r = &ctx->reduction;
    gsq_step step = gsq_butterfly_advance(&r->survey.butterfly);
    if (step != GSQ_FINISHED)
        return step;
    gsq_survey_conclude(&r->survey, ctx->routes.roundings);
    vote(ctx, gsq_plan_complete(ctx));
    return GSQ_WORKED;
}

gsq_step gsq_reduction_advance(gsq_context *ctx)
{
    switch (ctx->reduction.phase) {
    case GSQ_AWAITING_INPUT: return await_input(ctx);
    case GSQ_VOTING: return advance_vote(ctx);
    case GSQ_SURVEYING: return advance_survey(ctx);
    case GSQ_RUNNING: return advance_run(ctx);
    case GSQ_COMPARING: return advance_comparison(ctx);
    case GSQ_TRACING: return gsq_trace_advance(ctx->trace);
    }
    return GSQ_FINISHED;
}

void gsq_reduction_abandon(gsq_context *ctx)
{
    if (ctx->engine.gpu) { /* no kernel may write to the caller's memory afterwards */
        char cause[GSQ_ERROR_SIZE];
        snprintf(cause, sizeof cause, "%s", gsq_last_error());
        gsq_gpu_finish(ctx->engine.gpu);
        gsq_error_set("%s", cause);
    }
    if (ctx->reduction.phase < GSQ_RUNNING)
        cancel_claims(ctx);
}

void gsq_reduction_describe(const gsq_reduction *reduction, char *text, size_t size)
{
    size_t index = 0;
    while (reduction->phase == GSQ_RUNNING && index + 1 < reduction->claim_count &&
           reduction->claims[index].item.spans[GSQ_DECODING].first)
        index++;
    gsq_call_describe(reduction->call, index, text, size);
}

void gsq_reduction_free(gsq_reduction *reduction)
{
    gsq_buffer_free(&reduction->claim_memory);
    gsq_buffer_free(&reduction->extents);
    gsq_buffer_free(&reduction->survey.answers);
}
