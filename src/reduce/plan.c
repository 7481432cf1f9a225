#include "reduce/plan.h"

#include "base/numbers.h"
#include "policy/adaptive.h"
#include "policy/tuner.h"
#include "reduce/inline_payload.h"

/* Only a whole call can be timed, so its auto tensors share the tuner of the first. */
static void consult_tuner(gsq_plan *plan, const gsq_transactions *txns)
{
    plan->rungs = 1;
    GSQ_EACH_TRANSACTION (txn, txns) {
        if (gsq_transaction_policy(txn) != GSQ_POLICY_AUTO || !txn->within_budget)
            continue;
        if (!plan->tuner)
            plan->tuner = &txn->entry->tuner;
        plan->rungs |= txn->within_budget;
        plan->tuned_elements += txn->shape.count;
    }
    plan->ceiling = plan->tuner ? gsq_tuner_ceiling(plan->tuner, plan->rungs) : 0;
}

/* NULL leaves it to the tensor's rule. */
static const gsq_codec *policy_choice(const gsq_plan *plan, const gsq_transaction *txn)
{
    switch (gsq_transaction_policy(txn)) {
    case GSQ_POLICY_ADAPTIVE: return gsq_adaptive_codec(&txn->adaptive);
    case GSQ_POLICY_AUTO: return gsq_rung_codec(gsq_rung_below(txn->within_budget, plan->ceiling));
    default: return NULL;
    }
}

static void choose_codec(const gsq_plan *plan, gsq_transaction *txn, const gsq_store *store,
                         const gsq_routes *routes)
{
    gsq_transaction_use(txn, store, policy_choice(plan, txn));
    if (!gsq_routes_pay(routes, &txn->item))
        gsq_transaction_use(txn, store, &gsq_codec_none);
}

gsq_status gsq_plan_make(gsq_plan *plan, const gsq_call *call, gsq_transactions *txns,
                         const gsq_store *store, gsq_routes *routes, gsq_placement *placement)
{
    *plan = (gsq_plan){.is_made = true};
    consult_tuner(plan, txns);
    GSQ_EACH_TRANSACTION (txn, txns) {
        if (gsq_transaction_is_compressible(txn))
            choose_codec(plan, txn, store, routes);
        gsq_placement_choose(routes, call, txn);
        GSQ_TRY(gsq_transaction_allocate(txn, store, gsq_routes_parts(routes, &txn->item),
                                         &plan->growth));
    }
    GSQ_TRY(gsq_placement_stage(placement, call, txns->list, txns->count));
    plan->is_inline = gsq_inline_fits(txns->list, txns->count);
    return plan->is_inline ? GSQ_OK : gsq_routes_prepare(routes, txns->list, txns->count);
}

uint64_t gsq_plan_hash(const gsq_transactions *txns, uint64_t seed)
{
    uint64_t hash = txns->count ? seed : 0;
    GSQ_EACH_TRANSACTION (txn, txns) {
        const gsq_item *item = &txn->item;
        hash = gsq_mix(hash, txn->next.step << 2 | !item->residual << 1 | !item->pre.velocity);
        hash += txn->protection;
        if (!gsq_item_is_exact(item))
            hash = gsq_hash(item->codec->name, strlen(item->codec->name), hash);
    }
    return hash;
}
