/* Arrays that share one allocation. They are laid out twice: first with NULL memory, to count the
 * bytes, and then in the memory that was reserved for that count. */
#ifndef GSQ_COLL_ARENA_H
#define GSQ_COLL_ARENA_H

#include "base/memory.h"
#include "base/numbers.h"

typedef struct {
    char *memory;
    size_t used;
} gsq_arena;

/* Each array starts on a cache line. */
static inline void *gsq_arena_take(gsq_arena *arena, size_t bytes)
{
    void *start = arena->memory ? arena->memory + arena->used : NULL;
    arena->used += gsq_round_up(bytes, GSQ_CACHE_LINE);
    return start;
}

#endif
