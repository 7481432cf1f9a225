/* Finds buffers of one call that share memory. */
#ifndef GSQ_REDUCE_EXTENTS_H
#define GSQ_REDUCE_EXTENTS_H

#include "base/memory.h"

#include <stdbool.h>

/* The memory is kept from call to call. */
typedef struct {
    gsq_buffer memory;
    size_t count;
    bool sorted;
} gsq_extents;

/* Empties the list, and makes room for `most`. */
gsq_status gsq_extents_start(gsq_extents *extents, size_t most);

/* `name` is the tensor's, or NULL. */
void gsq_extents_add(gsq_extents *extents, const void *data, size_t bytes, const char *name);

/* Fails if any two overlap. */
gsq_status gsq_extents_check(gsq_extents *extents);

#endif
