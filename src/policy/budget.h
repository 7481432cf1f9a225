/* codec=auto: which codecs would keep a tensor within its error budget. No MPI. */
#ifndef GSQ_POLICY_BUDGET_H
#define GSQ_POLICY_BUDGET_H

#include "policy/tuner.h"
#include "state/transaction.h"

/* Of the input and of each rung's error on it, as estimated from a sample. Ranks add them. */
typedef struct {
    double input, error[GSQ_RUNGS];
} gsq_squares;

bool gsq_budget_is_due(const gsq_transaction *txn);

/* A sparse codec selects from the sum of `merged` ranks' inputs. Each scratch holds GSQ_CHUNK
 * doubles. */
gsq_squares gsq_budget_measure(gsq_transaction *txn, const gsq_store *store, int merged,
                               void *scratch, void *more_scratch);

/* Sets txn->within_budget, for a collective that rounds each value `roundings` times. */
void gsq_budget_update(gsq_transaction *txn, const gsq_store *store, const gsq_squares *squares,
                       int roundings);

#endif
