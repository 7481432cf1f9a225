/* A turn: the pieces of one stage that are worked on between two polls of the transport. The
 * threads finish theirs at once. Those in GPU memory go in one launch, and the turn lasts until
 * that ends.
 */
#ifndef GSQ_COLL_BLOCK_BATCH_H
#define GSQ_COLL_BLOCK_BATCH_H

#include "coll/block/pipeline.h"

/* False while the last turn is still under way. Most turns of a waiting rank stay empty, so this
 * leaves the batches alone. */
static inline bool gsq_turn_start(gsq_turn *t, gsq_stage stage)
{
    if (t->fence)
        return false;
    t->stage = stage;
    t->batch_count = t->pieces = 0;
    return true;
}

bool gsq_turn_has_room(const gsq_task *task, const gsq_turn *t);
void gsq_turn_add(gsq_turn *t, const gsq_task *task, gsq_round *round, int level, size_t first,
                  size_t end);

/* Adds the next pieces of rounds [from, to), as far as the tensor access is ready for them. */
void gsq_turn_add_ready(gsq_turn *t, gsq_task *task, size_t from, size_t to, gsq_access_test ready);

/* Starts the turn's work, or looks how far it is. Once finished, it has shared its time among the
 * items. GSQ_WORKED means that it has just gone to the GPU. */
gsq_step gsq_turn_run(const gsq_task *task, gsq_turn *t, gsq_activity activity);

/* After a turn of ready pieces. Returns whether this batch took its round through the stage. */
bool gsq_batch_close(const gsq_pipeline *p, const gsq_batch *batch);

#endif
