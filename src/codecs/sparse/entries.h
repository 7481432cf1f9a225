/* Lists of (index, value) pairs, and their encoding. docs/sparse.md gives the layout. */
#ifndef GSQ_CODECS_SPARSE_ENTRIES_H
#define GSQ_CODECS_SPARSE_ENTRIES_H

#include "kernels/lane.h"

#include <stddef.h>

typedef struct {
    size_t count;
    size_t *indices;
    float *values;
    bool nonfinite; /* the tensor had Inf or NaN; its entries do not matter */
} gsq_entries;

/* Bytes that an entry takes in a list. */
enum { GSQ_ENTRY_MEMORY = sizeof(size_t) + sizeof(float) };

/* A walk through a list misses the cache at every element; it prefetches this many ahead. */
enum { GSQ_ENTRIES_AHEAD = 48 };

/* An empty list in capacity x GSQ_ENTRY_MEMORY bytes, aligned for size_t. */
static inline gsq_entries gsq_entries_in(void *memory, size_t capacity)
{
    size_t *indices = memory;
    return (gsq_entries){.indices = indices, .values = (void *)(indices + capacity)};
}

static inline void gsq_entries_push(gsq_entries *list, size_t index, float value)
{
    list->indices[list->count] = index;
    list->values[list->count++] = value;
}

/* What a finite value travels as: the nearest finite bfloat16, ties to even. */
static inline float gsq_entry_round(float value)
{
    uint32_t bits = (uint32_t)gsq_to_bf16(value) << 16;
    return gsq_bits_float((bits & GSQ_MAGNITUDE_MASK) == GSQ_INF_BITS ? bits - 0x10000 : bits);
}

/* The most bytes that `count` entries with indices below `range` encode to. */
size_t gsq_entries_bound(size_t count, size_t range);

/* Indices must rise, and values be rounded and not zero. Returns the number of bytes. */
size_t gsq_entries_encode(const gsq_entries *list, void *bytes);

/* Reads one encoded list from the start of `size` untrusted bytes, and appends it to `list`.
 * Returns its length in bytes, or 0, leaving the list's count as it was, unless it is whole and has
 * at most `limit` entries, all finite and below `range`. */
size_t gsq_entries_decode(const void *bytes, size_t size, size_t limit, size_t range,
                          gsq_entries *list);

/* The stretch of a list with indices in [offset, offset + n). Lower indices must come before it,
 * and higher ones after it. */
gsq_entries gsq_entries_within(const gsq_entries *list, size_t offset, size_t n);

/* Adds that stretch to out[0, n), in the list's order. Returns whether the sums are finite. */
bool gsq_entries_scatter(const gsq_entries *list, size_t offset, size_t n, float *out);

/* Stable sort by index >> shift, for indices below `range`. May swap the arrays with spare's. */
void gsq_entries_sort(gsq_entries *list, gsq_entries *spare, unsigned shift, size_t range);

#endif
