/* Chooses each tensor's codec and collective, and allocates for them. It may fail on one rank
 * alone, so it sends nothing and changes no state. */
#ifndef GSQ_REDUCE_PLAN_H
#define GSQ_REDUCE_PLAN_H

#include "reduce/check.h"
#include "reduce/placement.h"

/* All zero until it is made. */
typedef struct {
    bool is_made;
    bool is_inline; /* the negotiation carries the tensors, and no collective runs */
    size_t growth;  /* bytes of new state */
    /* codec=auto: the tuner in charge, and what it was asked. NULL without auto tensors. */
    gsq_tuner *tuner;
    gsq_rungs rungs;
    int ceiling;
    size_t tuned_elements;
} gsq_plan;

gsq_status gsq_plan_make(gsq_plan *plan, const gsq_call *call, gsq_transactions *txns,
                         const gsq_store *store, gsq_routes *routes, gsq_placement *placement);

/* Of what was chosen, which is equal on all ranks. Others would run other collectives, and hang. */
uint64_t gsq_plan_hash(const gsq_transactions *txns, uint64_t seed);

#endif
