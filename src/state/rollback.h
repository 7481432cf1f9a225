/* A trainer skips a step in which any tensor is not finite, so such a step must leave no trace in
 * the state. A step is a run of calls: it ends when a name comes again, or when the caller ends it.
 *
 * A tensor's snapshot is the state that it had, and the step works on a copy. That is free for a
 * tensor with no arrays, and the others have one only under rollback=step. Without one, the caller
 * looks at the input first, and a tensor of a skipped step bypasses its state. No MPI. */
#ifndef GSQ_STATE_ROLLBACK_H
#define GSQ_STATE_ROLLBACK_H

#include "state/transaction.h"
#include "sys/workers.h"

/* Whether the call repeats a name, and so ends the step under way. */
bool gsq_rollback_ends_step(const gsq_store *store, const gsq_transaction *txns, size_t n);

/* Whether an earlier call has made this one's step a skipped one. */
bool gsq_rollback_is_skipped(const gsq_store *store, const gsq_transaction *txns, size_t n);

/* Sets the `protection` of a call's transactions, just opened, and changes nothing else. Returns
 * whether their step is skipped: for an earlier call, or because this one is known to be
 * `nonfinite`. */
bool gsq_rollback_plan(const gsq_store *store, gsq_transaction *txns, size_t n, bool nonfinite);

/* Whether Inf or NaN in this tensor means that the step is skipped. */
bool gsq_rollback_heeds(const gsq_transaction *txn);

/* Whether the call's inputs must be known to be finite before it runs. */
bool gsq_rollback_needs_look(const gsq_store *store, const gsq_transaction *txns, size_t n);

/* Fills the copy of the state that a step with a snapshot works on, unless that has been done. */
void gsq_rollback_copy_state(gsq_transaction *txn, gsq_workers *workers);

/* Before the transactions begin, once their parts are known. `workers` may be NULL. */
void gsq_rollback_enter(gsq_store *store, gsq_transaction *txns, size_t n, gsq_workers *workers);

/* After they are committed: undoes the step if one was not finite, or if it is `skipped` anyway. */
void gsq_rollback_leave(gsq_store *store, const gsq_transaction *txns, size_t n, bool skipped);

/* Undoes the step first if it was `skipped`. */
void gsq_rollback_end_step(gsq_store *store, bool skipped);

#endif
