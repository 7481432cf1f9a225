#include "core/plan.h"

#include "base/numbers.h"
#include "base/tensor.h"
#include "core/context.h"
#include "core/ride.h"
#include "core/rollback.h"

/* Streaming would overwrite input that is still to be read, unless each result lands on its own. */
static gsq_status check_output(const gsq_tensor *tensor, const gsq_item *item)
{
    gsq_tensor output = {.name = tensor->name,
                         .data = item->output,
                         .dtype = item->dtype,
                         .ndim = 1,
                         .shape = {item->output_count}};
    size_t count, width = gsq_dtype_size(item->dtype);
    GSQ_TRY(gsq_tensor_check(&output, &count));
    uintptr_t in = (uintptr_t)item->input, out = (uintptr_t)item->output;
    bool overlap = count && out < in + item->count * width && in < out + count * width;
    if (overlap && out != in + item->output_begin * width)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT,
                        "the send and receive buffers of tensor '%.200s' overlap; use MPI_IN_PLACE",
                        tensor->name ? tensor->name : "(unnamed)");
    return GSQ_OK;
}

static gsq_status set_output(const gsq_call *call, gsq_item *item, int rank)
{
    item->output = call->recv;
    if (call->counts) {
        for (int before = 0; before < rank; before++)
            item->output_begin += call->counts[before];
        item->output_count = call->counts[rank];
        /* The shard is built where its input lies, and moved to the front at the end. */
        if (call->recv_holds_input && item->count)
            item->output = (char *)call->recv + item->output_begin * gsq_dtype_size(item->dtype);
    }
    return check_output(call->tensors, item);
}

typedef struct {
    uintptr_t begin, end;
    const char *name;
} extent;

static int by_address(const void *a, const void *b)
{
    uintptr_t first = ((const extent *)a)->begin, second = ((const extent *)b)->begin;
    return (first > second) - (first < second);
}

/* Tied weights listed under both their names would be summed twice. */
static gsq_status check_overlap(gsq_reduction *r)
{
    GSQ_TRY(gsq_buffer_reserve(&r->extents, r->claim_count, sizeof(extent)));
    extent *extents = r->extents.data;
    size_t n = 0;
    bool sorted = true;
    for (const gsq_claim *claim = r->claims; claim < r->claims + r->claim_count; claim++) {
        uintptr_t begin = (uintptr_t)claim->item.input;
        if (!claim->item.count)
            continue;
        sorted &= n == 0 || extents[n - 1].begin <= begin;
        extents[n++] =
            (extent){begin, begin + claim->item.count * gsq_dtype_size(claim->item.dtype),
                     claim->entry ? claim->entry->name : "(unnamed)"};
    }
    if (!sorted)
        qsort(extents, n, sizeof *extents, by_address);
    for (size_t i = 1; i < n; i++)
        if (extents[i].begin < extents[i - 1].end)
            return GSQ_FAIL(GSQ_ERR_ARGUMENT,
                            "tensors '%.200s' and '%.200s' share memory; list a tied weight once",
                            extents[i - 1].name, extents[i].name);
    return GSQ_OK;
}

static gsq_status open_claims(gsq_context *ctx)
{
    gsq_reduction *r = &ctx->reduction;
    const gsq_call *call = r->call;
    GSQ_TRY(gsq_buffer_reserve(&r->claim_memory, call->tensor_count, sizeof(gsq_claim)));
    r->claims = r->claim_memory.data;
    ctx->store.call++;
    for (size_t i = 0; i < call->tensor_count; i++) {
        gsq_claim *claim = &r->claims[i];
        GSQ_TRY(gsq_claim_open(claim, &ctx->store, &call->tensors[i], call->flat));
        r->claim_count++;
        claim->item.divisor = call->op == GSQ_MEAN ? (float)ctx->world.size : 1;
        claim->next.averaged = call->op == GSQ_MEAN;
        if (!claim->entry)
            claim->item.key = i;
    }
    return call->flat ? set_output(call, &r->claims->item, ctx->world.rank) : check_overlap(r);
}

gsq_status gsq_plan_open(gsq_context *ctx)
{
    gsq_reduction *r = &ctx->reduction;
    if (r->call->op != GSQ_SUM && r->call->op != GSQ_MEAN)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the operation %d is neither GSQ_SUM nor GSQ_MEAN",
                        (int)r->call->op);
    GSQ_TRY(open_claims(ctx));
    r->skipped = gsq_rollback_plan(&ctx->store, r->claims, r->claim_count, r->skipped);
    GSQ_TRY(gsq_placement_find(&ctx->placement, r->call, r->claims, r->claim_count));
    gsq_claims_clip(r->claims, r->claim_count, &ctx->store, gsq_engine_scratch(&ctx->engine, 0, 0));
    if (ctx->trace)
        GSQ_TRY(gsq_trace_reserve(ctx->trace, r->claim_count));

    r->survey.store = &ctx->store;
    r->survey.claims = r->claims;
    r->survey.claim_count = r->claim_count;
    r->survey.choosing = ctx->routes.has_network;
    r->survey.merged = ctx->routes.merged;
    r->survey.probing = gsq_options_context(ctx->store.options)->summary;
    return gsq_survey_prepare(&r->survey);
}

/* Only a whole call can be timed, so its auto tensors share the tuner of the first. */
static void consult_tuner(gsq_reduction *r)
{
    r->rungs = 1;
    r->tuned_elements = 0;
    for (gsq_claim *claim = r->claims; claim < r->claims + r->claim_count; claim++) {
        if (gsq_claim_policy(claim) != GSQ_POLICY_AUTO || !claim->within_budget)
            continue;
        if (!r->tuner)
            r->tuner = &claim->entry->tuner;
        r->rungs |= claim->within_budget;
        r->tuned_elements += claim->shape.count;
    }
    r->ceiling = r->tuner ? gsq_tuner_ceiling(r->tuner, r->rungs) : 0;
}

/* NULL leaves it to the tensor's rule. */
static const gsq_codec *policy_choice(const gsq_reduction *r, const gsq_claim *claim)
{
    switch (gsq_claim_policy(claim)) {
    case GSQ_POLICY_ADAPTIVE: return gsq_adaptive_codec(&claim->adaptive);
    case GSQ_POLICY_AUTO: return gsq_rung_codec(gsq_rung_below(claim->within_budget, r->ceiling));
    default: return NULL;
    }
}

gsq_status gsq_plan_complete(gsq_context *ctx)
{
    gsq_reduction *r = &ctx->reduction;
    size_t growth = 0;
    r->planned = true;
    consult_tuner(r);
    for (gsq_claim *claim = r->claims; claim < r->claims + r->claim_count; claim++) {
        gsq_claim_use(claim, &ctx->store, policy_choice(r, claim));
        if (!gsq_routes_pay(&ctx->routes, &claim->item))
            gsq_claim_use(claim, &ctx->store, &gsq_codec_none);
        gsq_placement_choose(&ctx->routes, r->call, claim);
        size_t parts = gsq_routes_parts(&ctx->routes, &claim->item);
        GSQ_TRY(gsq_claim_allocate(claim, &ctx->store, parts, &growth));
    }
    GSQ_TRY(gsq_placement_stage(&ctx->placement, r->call, r->claims, r->claim_count));
    r->riding = gsq_ride_fits(r->claims, r->claim_count);
    if (r->riding)
        return GSQ_OK;
    return gsq_routes_prepare(&ctx->routes, r->claims, r->claim_count, r->call->counts);
}
