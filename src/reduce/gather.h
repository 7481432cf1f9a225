/* An all-gather's steps on this rank alone. It keeps no state, so it opens no transaction, and
 * neither ends a training step nor skips one. */
#ifndef GSQ_REDUCE_GATHER_H
#define GSQ_REDUCE_GATHER_H

#include "reduce/extents.h"
#include "reduce/placement.h"

#include <gradsqueeze.h>

/* The memory is kept from call to call. */
typedef struct {
    gsq_buffer tensors, items, limits;
    gsq_extents extents;
} gsq_gather;

/* What the rules give a name, which may be NULL, for tensors of at least *min_size elements. */
const gsq_codec *gsq_gather_codec(const gsq_store *store, const char *name, size_t *min_size);

/* Checks the call, chooses its codecs, stages what lies on a GPU, and prepares the task. */
gsq_status gsq_gather_prepare(gsq_gather *gather, const gsq_call *call, const gsq_store *store,
                              gsq_task *task, gsq_placement *placement);

/* Once the task has finished: counts the bytes, and takes staged results to the GPU. */
gsq_status gsq_gather_deliver(const gsq_gather *gather, const gsq_call *call, gsq_stats *totals);

void gsq_gather_free(gsq_gather *gather);

#endif
