/* A sweep takes some tensors through one pass of their linear codecs, a bounded batch of work at a
 * time, which the workers share. The results do not depend on their number. */
#ifndef GSQ_COLL_LINEAR_SWEEP_H
#define GSQ_COLL_LINEAR_SWEEP_H

#include "coll/task.h"
#include "encode/linear.h"

typedef struct {
    gsq_item *item;
    gsq_linear_step step;
} gsq_linear_tensor;

typedef struct {
    gsq_linear_pass pass;
    gsq_linear_tensor *next, *end;
    size_t slab; /* the first of `next` that is still to do */
} gsq_linear_sweep;

/* Makes room for the jobs of any batch. */
gsq_status gsq_linear_sweep_reserve(const gsq_compute *compute, gsq_buffer *jobs);

/* Runs one batch. The sums that the pass needs must have arrived for all the sweep's tensors. */
void gsq_linear_sweep_advance(gsq_linear_sweep *sweep, const gsq_compute *compute,
                              gsq_buffer *jobs);

#endif
