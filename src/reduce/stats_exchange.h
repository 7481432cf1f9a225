/* An exchange before a reduction, in the steps that need one: the ranks pool what adaptive and auto
 * choose from, and sum a few sampled elements exactly, to measure the error of the result. */
#ifndef GSQ_REDUCE_STATS_EXCHANGE_H
#define GSQ_REDUCE_STATS_EXCHANGE_H

#include "coll/butterfly.h"
#include "coll/routes.h"
#include "reduce/check.h"

typedef struct {
    const gsq_transactions *txns;
    const gsq_store *store;
    const gsq_routes *routes;
    const gsq_compute *compute;
    gsq_buffer answers; /* this rank's, then as many for a peer's */
    size_t answer_count, probe_count;
    gsq_butterfly butterfly;
} gsq_stats_exchange;

/* Decides what to ask, and allocates. */
gsq_status gsq_stats_exchange_prepare(gsq_stats_exchange *exchange, const gsq_transactions *txns,
                                      const gsq_store *store, const gsq_routes *routes,
                                      const gsq_compute *compute);

static inline bool gsq_stats_exchange_is_needed(const gsq_stats_exchange *exchange)
{
    return exchange->answer_count || exchange->probe_count;
}

/* Looks at the inputs, and starts exchange->butterfly. */
void gsq_stats_exchange_start(gsq_stats_exchange *exchange, gsq_transport *transport,
                              const gsq_group *group);

/* Once that has finished: puts the findings into the transactions. */
void gsq_stats_exchange_conclude(gsq_stats_exchange *exchange);

/* After the reduction: compares its results with the exact sums. */
void gsq_stats_exchange_count_errors(const gsq_stats_exchange *exchange);

#endif
