/* The first step of a reduction: checks its arguments, and opens a transaction for each tensor. */
#ifndef GSQ_REDUCE_CHECK_H
#define GSQ_REDUCE_CHECK_H

#include "reduce/call.h"
#include "reduce/extents.h"
#include "state/transaction.h"

/* One for each tensor of the current call. The memory is kept from call to call. */
typedef struct {
    gsq_transaction *list;
    size_t count; /* opened so far */
    gsq_buffer memory;
    gsq_buffer limits, flags; /* of a reduce-scatter's shards */
    gsq_extents extents;
} gsq_transactions;

#define GSQ_EACH_TRANSACTION(txn, txns)                                                            \
    for (gsq_transaction *txn = (txns)->list; txn < (txns)->list + (txns)->count; txn++)

/* After a failure, those that were opened have yet to be cancelled. */
gsq_status gsq_transactions_open(gsq_transactions *txns, const gsq_call *call, gsq_store *store,
                                 const gsq_group *world);
void gsq_transactions_cancel(gsq_transactions *txns, gsq_store *store);
void gsq_transactions_free(gsq_transactions *txns);

#endif
