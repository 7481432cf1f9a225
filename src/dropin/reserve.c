#include "dropin/reserve.h"

#include "base/memory.h"
#include "dropin/job.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static _Alignas(max_align_t) char blocks[GSQ_RESERVE_BLOCKS][GSQ_RESERVE_BLOCK_SIZE];
static atomic_bool taken[GSQ_RESERVE_BLOCKS];

void *gsq_reserve_take(size_t size)
{
    void *object = gsq_calloc(1, size);
    for (size_t i = 0; !object && i < GSQ_RESERVE_BLOCKS; i++)
        if (!atomic_exchange(&taken[i], true))
            object = memset(blocks[i], 0, size);
    if (!object)
        gsq_job_abort("out of memory, and the drop-in's reserve is used up");
    return object;
}

void gsq_reserve_free(void *object)
{
    uintptr_t offset = (uintptr_t)object - (uintptr_t)blocks;
    if (offset < sizeof blocks)
        taken[offset / GSQ_RESERVE_BLOCK_SIZE] = false;
    else
        free(object);
}
