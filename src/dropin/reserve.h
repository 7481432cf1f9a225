/* Memory for the small objects that a rank needs before it can tell the others anything. It comes
 * from the heap, or when that fails from a static reserve. Thread-safe. */
#ifndef GSQ_DROPIN_RESERVE_H
#define GSQ_DROPIN_RESERVE_H

#include <stddef.h>

enum { GSQ_RESERVE_BLOCKS = 256, GSQ_RESERVE_BLOCK_SIZE = 512 };

/* Zeroed, and never NULL: with the reserve used up too, it aborts the job rather than hang it. */
#define GSQ_RESERVE_NEW(type)                                                                      \
    ((type *)gsq_reserve_take(sizeof(struct {                                                      \
        _Static_assert(sizeof(type) <= GSQ_RESERVE_BLOCK_SIZE, "it must fit a block");             \
        type object;                                                                               \
    })))

__attribute__((returns_nonnull)) void *gsq_reserve_take(size_t size);
void gsq_reserve_free(void *object);

#endif
