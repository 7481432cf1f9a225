/* State by tensor name, in order of first use. */
#ifndef GSQ_QUANT_TABLE_H
#define GSQ_QUANT_TABLE_H

#include "base/hash.h"

#include <gradsqueeze/types.h>

/* The first member of every entry. */
typedef struct {
    const char *name;
    void *owned[2]; /* arrays that are freed with the entry */
    UT_hash_handle hh;
} gsq_named;

/* Starts as {0}. */
typedef struct {
    gsq_named *index, **entries;
    size_t count, capacity;
} gsq_name_table;

void *gsq_name_table_find(const gsq_name_table *table, const char *name);

/* Finds an entry, or adds a zeroed one of `size` bytes. NULL without memory. */
void *gsq_name_table_get(gsq_name_table *table, const char *name, size_t size);

/* Removes one name, or all if it is NULL. */
void gsq_name_table_clear(gsq_name_table *table, const char *name);

#endif
