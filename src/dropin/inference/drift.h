/* Ranks that average their weights seldom, or only in part, let them drift until they are no more
 * parallel than the gradients of large batches. But weights come back as they were, and gradients
 * turn from step to step. This watches such sums of one type and count. */
#ifndef GSQ_DROPIN_INFERENCE_DRIFT_H
#define GSQ_DROPIN_INFERENCE_DRIFT_H

#include "dropin/inference/sample.h"

/* Sums that must all be new before any counts as a gradient: as many equal layers may take turns.
 */
enum { GSQ_DRIFT_PATIENCE = 32 };

/* Starts as {0}. */
typedef struct {
    int8_t latest[GSQ_SAMPLE_PLACES], anchor[GSQ_SAMPLE_PLACES]; /* directions */
    uint64_t sums;
    bool came_back;
} gsq_drift_history;

/* For a sum that passes for a gradient otherwise: whether it has to stay exact. */
bool gsq_drift_suspected(gsq_drift_history *seen, const gsq_sample *total, int ranks);

#endif
