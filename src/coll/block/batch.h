/* Choosing the pieces of a stage's next batch, and the beginning and end of the work on them. */
#ifndef GSQ_COLL_BLOCK_BATCH_H
#define GSQ_COLL_BLOCK_BATCH_H

#include "coll/block/pipeline.h"

/* Takes the next pieces that are ready for the batch's stage. Returns false if there is nothing. */
bool gsq_batch_fill(gsq_pipeline *p, gsq_batch *batch);

/* Launches the work on pieces in GPU memory, and lists the others in batch->on_cpu. */
void gsq_batch_start(gsq_batch *batch);

/* Returns false while the GPU is still at work. Otherwise takes its results, and divides the
 * batch's time among the items. */
bool gsq_batch_finish(gsq_batch *batch);

#endif
