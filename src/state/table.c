#include "state/table.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/numbers.h"

gsq_entry *gsq_table_find(const gsq_table *table, const char *name)
{
    gsq_entry *entry;
    HASH_FIND_STR(table->head, name, entry);
    return entry;
}

size_t gsq_table_size(const gsq_table *table)
{
    return HASH_COUNT(table->head);
}

gsq_entry *gsq_table_at(gsq_table *table, size_t index)
{
    if (!table->cursor || table->cursor_index > index) {
        table->cursor = table->head;
        table->cursor_index = 0;
    }
    for (; table->cursor && table->cursor_index < index; table->cursor_index++)
        table->cursor = table->cursor->hh.next;
    return table->cursor;
}

gsq_status gsq_table_add(gsq_table *table, const char *name, gsq_entry **entry)
{
    size_t length = strlen(name);
    gsq_entry *added = gsq_calloc(1, sizeof *added + length + 1);
    if (!added)
        return GSQ_ERR_MEMORY;
    memcpy(added->name, name, length + 1);
    added->key = gsq_hash(name, length, 0);
    HASH_ADD_KEYPTR(hh, table->head, added->name, length, added);
    if (!added->hh.tbl) {
        free(added);
        return GSQ_FAIL(GSQ_ERR_MEMORY, "out of memory: cannot grow the table of names");
    }
    *entry = added;
    return GSQ_OK;
}

static void set_usage(gsq_table *table, gsq_entry *entry, gsq_usage usage)
{
    table->usage.state += usage.state - entry->usage.state;
    table->usage.memory += usage.memory - entry->usage.memory;
    table->usage.copy += usage.copy - entry->usage.copy;
    entry->usage = usage;
}

void gsq_entry_take_snapshot(gsq_entry *entry)
{
    entry->before = (gsq_snapshot){
        .shape = entry->shape,
        .state = entry->state,
        .parts = entry->parts,
        .last_codec = entry->last_codec,
        .adaptive = entry->adaptive,
        .within_budget = entry->tuner.within_budget,
        .error_squares = entry->counters.error_squares,
        .exact_squares = entry->counters.exact_squares,
    };
}

void gsq_entry_drop_snapshot(gsq_entry *entry, const gsq_state *kept)
{
    gsq_state_free_unshared(&entry->before.state, kept);
    entry->before.state = (gsq_state){0};
}

/* A name that was new stays known, with no state. */
void gsq_entry_swap_snapshot(gsq_entry *entry)
{
    gsq_snapshot before = entry->before;
    gsq_entry_take_snapshot(entry);
    entry->state = before.state;
    entry->adaptive = before.adaptive;
    entry->tuner.within_budget = before.within_budget;
    entry->counters.error_squares = before.error_squares;
    entry->counters.exact_squares = before.exact_squares;
    if (!before.last_codec)
        return;
    entry->shape = before.shape;
    entry->parts = before.parts;
    entry->last_codec = before.last_codec;
}

static void free_entry(gsq_entry *entry)
{
    gsq_entry_drop_snapshot(entry, &entry->state);
    gsq_state_free_unshared(&entry->state, &(gsq_state){0});
    free(entry);
}

void gsq_table_remove(gsq_table *table, gsq_entry *entry)
{
    HASH_DEL(table->head, entry);
    set_usage(table, entry, (gsq_usage){0});
    table->cursor = NULL;
    free_entry(entry);
}

void gsq_table_clear(gsq_table *table)
{
    gsq_entry *entry = table->head;
    HASH_CLEAR(hh, table->head);
    for (gsq_entry *next; entry; entry = next) {
        next = entry->hh.next;
        free_entry(entry);
    }
    *table = (gsq_table){0};
}

/* A part brings whole huge pages with it at both ends. */
gsq_usage gsq_entry_usage(const gsq_entry *entry, size_t arrays, size_t count, size_t parts,
                          size_t codec_bytes)
{
    enum { ALLOCATION = 2 * GSQ_CACHE_LINE };
    size_t array = count * sizeof(float);
    size_t touched = gsq_min(array, array / parts + 2 * (size_t)GSQ_HUGE_PAGE) + ALLOCATION;
    size_t record = sizeof *entry + entry->hh.keylen + ALLOCATION;
    return (gsq_usage){.state = arrays * array / parts + codec_bytes,
                       .memory = record + arrays * touched + codec_bytes};
}

static gsq_usage usage_of(const gsq_entry *entry, const gsq_state *state, size_t count,
                          size_t parts)
{
    size_t arrays = (size_t)(state->residual != NULL) + (state->velocity != NULL);
    return gsq_entry_usage(entry, arrays, count, parts, state->codec_state_size);
}

void gsq_table_account(gsq_table *table, gsq_entry *entry, size_t parts)
{
    const gsq_snapshot *before = &entry->before;
    gsq_usage usage = usage_of(entry, &entry->state, entry->shape.count, parts);
    if (gsq_state_has_arrays(&before->state))
        usage.copy = usage_of(entry, &before->state, before->shape.count, before->parts).state;
    usage.memory += usage.copy;
    entry->parts = parts;
    set_usage(table, entry, usage);
}
