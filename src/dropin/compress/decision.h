/* Whether to compress a sum, and under which name. Nothing here may depend on what only this rank
 * knows, except through the sample. */
#ifndef GSQ_DROPIN_COMPRESS_DECISION_H
#define GSQ_DROPIN_COMPRESS_DECISION_H

#include "dropin/compress/communicator.h"

typedef struct {
    gsq_outcome outcome;
    gsq_sum_record *record; /* valid until the next sum; NULL with GSQ_NO_MEMORY */
    bool brief;             /* with GSQ_FALLBACK: few sums are likely to need it */
    /* What has yet to be done to the library's state, before the sum: */
    gsq_sum_record *replaced; /* another tensor has taken its position */
    gsq_sum_record *skipped;  /* its sum is not finite */
} gsq_decision;

#define GSQ_NO_PREDICTION GSQ_OUTCOMES

bool gsq_needs_state(const gsq_tensor_settings *settings);

/* Before a check: allocates all that its decision and so many open ones before it may need, so that
 * a failure can travel with the sample. Local; false without memory. */
bool gsq_decision_prepare(gsq_communicator *comm, const gsq_sum *sum, size_t open);

/* What the next check is likely to decide, or GSQ_NO_PREDICTION. It changes nothing. The outcome is
 * the same on all ranks, but a hint's record may differ or be NULL. An exact outcome is so likely
 * that the sum may stay exact whatever the check shows. */
gsq_decision gsq_decision_predict(const gsq_communicator *comm, const gsq_sum *sum);

/* One of these for each sum. They are local. `total` is its sample, or NULL if it needs no check.
 */
gsq_decision gsq_decide(gsq_communicator *comm, const gsq_sum *sum, const gsq_sample *total);
gsq_decision gsq_decide_on_passed(gsq_communicator *comm, const gsq_sum *sum);

/* If the first is true, the second must follow, once the context has no call under way. That one is
 * collective. */
bool gsq_decision_changes_state(const gsq_communicator *comm, const gsq_decision *decision);
void gsq_decision_change_state(gsq_communicator *comm, gsq_decision *decision);

#endif
