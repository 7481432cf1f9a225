#include "dropin/compress/records.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "core/context.h"
#include "dropin/job.h"
#include "state/rollback.h"

#include <stdio.h>
#include <stdlib.h>
#include <utlist.h>

/* Keys are hashes, and their number is bounded, so the table never has to grow. */
static gsq_sum_record **bucket(const gsq_records *records, uint64_t key)
{
    return &records->buckets[key % GSQ_MOST_RECORDS];
}

gsq_sum_record *gsq_records_peek(const gsq_records *records, uint64_t key)
{
    gsq_sum_record *record = NULL;
    if (records->buckets)
        LL_SEARCH_SCALAR2(*bucket(records, key), record, key, key, next_in_bucket);
    return record;
}

gsq_sum_record *gsq_records_find(gsq_records *records, uint64_t key)
{
    gsq_sum_record *record = gsq_records_peek(records, key);
    if (record && record->next) {
        DL_DELETE(records->by_use, record);
        DL_APPEND(records->by_use, record);
    }
    return record;
}

bool gsq_records_prepare(gsq_records *records, size_t sums)
{
    for (; records->spare_count < GSQ_RECORDS_PER_SUM * sums; records->spare_count++) {
        gsq_sum_record *spare = gsq_calloc(1, sizeof *spare);
        if (!spare)
            return false;
        LL_PREPEND(records->spares, spare);
    }
    if (!records->buckets)
        records->buckets =
            (gsq_sum_record **)gsq_calloc(GSQ_MOST_RECORDS, sizeof(gsq_sum_record *));
    return records->buckets != NULL;
}

/* If the context has broken down, the next sum on it says so. */
void gsq_sum_record_clear_state(gsq_sum_record *record, gsq_context *ctx)
{
    if (ctx && record->in_library)
        gsq_forget(ctx, record->name);
    record->in_library = false;
    record->steps = 0;
}

void gsq_sum_record_skip_step(const gsq_sum_record *record, gsq_context *ctx)
{
    gsq_store *store = ctx && record && record->in_library ? &ctx->store : NULL;
    gsq_entry *entry = store ? gsq_table_find(&store->table, record->name) : NULL;
    if (!entry)
        return;
    if (entry->step_id == store->step.id)
        gsq_store_end_step(store);
    entry->step_id = store->step.id;
    entry->restorable = false; /* its snapshot is of the step before */
    gsq_rollback_leave(store, NULL, 0, true);
}

static void drop(gsq_records *records, gsq_sum_record *record)
{
    LL_DELETE2(*bucket(records, record->key), record, next_in_bucket);
    DL_DELETE(records->by_use, record);
    records->count--;
    if (record->in_library)
        LL_PREPEND(records->dropped, record);
    else
        free(record);
}

void gsq_records_forget_dropped(gsq_records *records, gsq_context *ctx)
{
    for (gsq_sum_record *record; (record = records->dropped); free(record)) {
        records->dropped = record->next;
        gsq_sum_record_clear_state(record, ctx);
    }
}

gsq_sum_record *gsq_records_add(gsq_records *records, uint64_t key, const char *name)
{
    if (records->count == GSQ_MOST_RECORDS)
        drop(records, records->by_use);
    gsq_sum_record *record = records->spares;
    records->spares = record->next;
    records->spare_count--;
    record->key = key;
    snprintf(record->name, sizeof record->name, "%s", name);
    gsq_options_tensor(gsq_job.options, name, &record->settings);
    LL_PREPEND2(*bucket(records, key), record, next_in_bucket);
    DL_APPEND(records->by_use, record);
    records->count++;
    return record;
}

void gsq_records_expire_cycle(gsq_records *records, uint64_t cycle)
{
    for (gsq_sum_record *record = records->by_use; record; record = record->next)
        record->expired |= record->cycle == cycle;
    records->any_expired = true;
}

void gsq_records_drop_expired(gsq_records *records)
{
    if (!records->any_expired)
        return;
    for (gsq_sum_record *record = records->by_use, *next; record && records->by_use;
         record = next) {
        next = record->next;
        if (record->expired)
            drop(records, record);
    }
    records->any_expired = false;
}

static void free_list(gsq_sum_record *record)
{
    for (gsq_sum_record *next; record; record = next) {
        next = record->next;
        free(record);
    }
}

void gsq_records_free(gsq_records *records)
{
    free_list(records->by_use);
    free_list(records->spares);
    free_list(records->dropped);
    free((void *)records->buckets);
}
