#include "reduce/extents.h"

#include "base/error.h"

#include <stdlib.h>

typedef struct {
    uintptr_t begin, end;
    const char *name;
} extent;

gsq_status gsq_extents_start(gsq_extents *extents, size_t most)
{
    extents->count = 0;
    extents->sorted = true;
    return gsq_buffer_reserve(&extents->memory, most, sizeof(extent));
}

void gsq_extents_add(gsq_extents *extents, const void *data, size_t bytes, const char *name)
{
    extent *list = extents->memory.data;
    uintptr_t begin = (uintptr_t)data;
    if (!bytes)
        return;
    extents->sorted &= !extents->count || list[extents->count - 1].begin <= begin;
    list[extents->count++] = (extent){begin, begin + bytes, name ? name : "(unnamed)"};
}

static int by_address(const void *a, const void *b)
{
    uintptr_t first = ((const extent *)a)->begin, second = ((const extent *)b)->begin;
    return (first > second) - (first < second);
}

gsq_status gsq_extents_check(gsq_extents *extents)
{
    extent *list = extents->memory.data;
    if (!extents->sorted)
        qsort(list, extents->count, sizeof *list, by_address);
    for (size_t i = 1; i < extents->count; i++)
        if (list[i].begin < list[i - 1].end)
            return GSQ_FAIL(GSQ_ERR_ARGUMENT,
                            "tensors '%.200s' and '%.200s' share memory; list a tied weight once",
                            list[i - 1].name, list[i].name);
    return GSQ_OK;
}
