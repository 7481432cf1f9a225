/* Whether to compress a sum, and under which name. Nothing here may depend on what only this rank
 * knows, except through the sample. */
#ifndef GSQ_DROPIN_COMPRESS_DECISION_H
#define GSQ_DROPIN_COMPRESS_DECISION_H

#include "dropin/compress/communicator.h"

typedef struct {
    gsq_outcome outcome;
    gsq_sum_record *record; /* valid until the next sum; NULL with GSQ_NO_MEMORY */
    bool brief;             /* with GSQ_FALLBACK: few sums are likely to need it */
} gsq_decision;

/* If not, the sum stays exact. Local. */
bool gsq_decision_needs_check(gsq_communicator *comm, const gsq_sum *sum);

/* Before a check: allocates all that the decision may need, so that a failure can travel with the
 * sample. Local; false without memory. */
bool gsq_decision_prepare(gsq_communicator *comm, const gsq_sum *sum);

/* Once for each sum. `total` is its sample, or NULL if it needs no check; this is then local. */
gsq_decision gsq_decide(gsq_communicator *comm, const gsq_sum *sum, const gsq_sample *total);

#endif
