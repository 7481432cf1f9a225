#include "dropin/records.h"

#include "base/error.h"
#include "base/memory.h"
#include "dropin/job.h"

#include <utlist.h>

gsq_record *gsq_records_find(gsq_records *records, uint64_t key)
{
    gsq_record *record;
    HASH_FIND_BYHASHVALUE(hh, records->table, &key, sizeof key, (unsigned)key, record);
    if (record && record->next) {
        DL_DELETE(records->by_use, record);
        DL_APPEND(records->by_use, record);
    }
    return record;
}

/* If the context has broken down, the next sum on it says so. */
void gsq_record_clear_state(gsq_record *record, gsq_context *ctx)
{
    if (ctx && record->in_library)
        gsq_forget(ctx, record->name);
    record->in_library = false;
}

static void free_record(gsq_record *record)
{
    free(record->tenancy);
    free(record);
}

static void drop(gsq_records *records, gsq_context *ctx, gsq_record *record)
{
    gsq_record_clear_state(record, ctx);
    HASH_DEL(records->table, record);
    DL_DELETE(records->by_use, record);
    free_record(record);
}

gsq_record *gsq_records_add(gsq_records *records, gsq_context *ctx, uint64_t key, const char *name)
{
    if (HASH_COUNT(records->table) == GSQ_MOST_RECORDS)
        drop(records, ctx, records->by_use);
    size_t name_size = strlen(name) + 1;
    gsq_record *record = gsq_job_need(gsq_calloc(1, sizeof *record + name_size));
    record->key = key;
    memcpy(record->name, name, name_size);
    gsq_options_tensor(gsq_job.options, name, &record->settings);
    HASH_ADD_BYHASHVALUE(hh, records->table, key, sizeof key, (unsigned)key, record);
    if (!record->hh.tbl)
        gsq_job_abort("out of memory: cannot list another tensor");
    DL_APPEND(records->by_use, record);
    return record;
}

void gsq_records_doom_cycle(gsq_records *records, uint64_t cycle)
{
    for (gsq_record *record = records->by_use; record; record = record->next)
        record->doomed |= record->cycle == cycle;
    records->any_doomed = true;
}

void gsq_records_drop_doomed(gsq_records *records, gsq_context *ctx)
{
    if (!records->any_doomed)
        return;
    for (gsq_record *record = records->by_use, *next; record && records->table; record = next) {
        next = record->next;
        if (record->doomed)
            drop(records, ctx, record);
    }
    records->any_doomed = false;
}

void gsq_records_free(gsq_records *records)
{
    HASH_CLEAR(hh, records->table);
    for (gsq_record *record = records->by_use, *next; record; record = next) {
        next = record->next;
        free_record(record);
    }
}
