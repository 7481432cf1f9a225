/* The statistics of gradsqueeze.h, from a context's counters and its state. */
#ifndef GSQ_OBSERVE_STATS_H
#define GSQ_OBSERVE_STATS_H

#include "state/transaction.h"

#include <gradsqueeze.h>

/* Adds a finished tensor's size, and what a plain ring among `ranks` would have sent for it. */
void gsq_stats_count_bytes(gsq_stats *totals, const gsq_transaction *txn, int ranks, bool is_shard);

/* The totals, with the fields that the store counts. */
gsq_stats gsq_stats_complete(const gsq_stats *totals, const gsq_store *store);

/* Entries whose first call may yet be refused are the table's last, and do not count. */
static inline bool gsq_stats_has_entry(const gsq_entry *entry)
{
    return entry && entry->last_codec;
}

gsq_tensor_stats gsq_stats_of_entry(const gsq_store *store, const gsq_entry *entry);

#endif
