#include "quant/table.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdbool.h>
#include <stdlib.h>

void *gsq_name_table_find(const gsq_name_table *table, const char *name)
{
    gsq_named *entry;
    HASH_FIND_STR(table->index, name, entry);
    return entry;
}

static bool make_room(gsq_name_table *table)
{
    if (table->count < table->capacity)
        return true;
    size_t capacity = 2 * table->capacity + 16;
    gsq_named **entries = gsq_calloc(capacity, sizeof(gsq_named *));
    if (!entries)
        return false;
    for (size_t i = 0; i < table->count; i++)
        entries[i] = table->entries[i];
    free(table->entries);
    table->entries = entries;
    table->capacity = capacity;
    return true;
}

void *gsq_name_table_get(gsq_name_table *table, const char *name, size_t size)
{
    gsq_named *entry = gsq_name_table_find(table, name);
    size_t length = strlen(name);
    if (entry || !make_room(table) || !(entry = gsq_calloc(size + length + 1, 1)))
        return entry;
    entry->name = memcpy((char *)entry + size, name, length + 1);
    HASH_ADD_KEYPTR(hh, table->index, entry->name, length, entry);
    if (!entry->hh.tbl) {
        free(entry);
        gsq_error_set("out of memory: cannot add the name '%.200s'", name);
        return NULL;
    }
    return table->entries[table->count++] = entry;
}

static void free_entry(gsq_named *entry)
{
    free(entry->owned[0]);
    free(entry->owned[1]);
    free(entry);
}

void gsq_name_table_clear(gsq_name_table *table, const char *name)
{
    if (!name) {
        HASH_CLEAR(hh, table->index);
        for (size_t i = 0; i < table->count; i++)
            free_entry(table->entries[i]);
        free(table->entries);
        *table = (gsq_name_table){0};
        return;
    }
    gsq_named *entry = gsq_name_table_find(table, name);
    if (!entry || !table->index)
        return;
    size_t kept = 0;
    for (size_t i = 0; i < table->count; i++)
        if (table->entries[i] != entry)
            table->entries[kept++] = table->entries[i];
    table->count = kept;
    HASH_DEL(table->index, entry);
    free_entry(entry);
}
