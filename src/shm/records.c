#include "shm/records.h"

#include <string.h>

static gsq_shared_record *record_of(const gsq_shared_records *records, int rank)
{
    return &records->pairs[rank][records->exchange % 2];
}

void gsq_shared_records_post(gsq_shared_records *records, const void *record, size_t size)
{
    records->exchange++;
    gsq_shared_record *shared = record_of(records, records->rank);
    memcpy(shared->bytes, record, size);
    shared->size = size;
    atomic_store_explicit(&shared->exchange, records->exchange, memory_order_release);
}

bool gsq_shared_records_all_posted(const gsq_shared_records *records)
{
    for (int rank = 0; rank < records->ranks; rank++)
        if (atomic_load_explicit(&record_of(records, rank)->exchange, memory_order_acquire) !=
            records->exchange)
            return false;
    return true;
}

void gsq_shared_records_read(const gsq_shared_records *records, int rank, void *record)
{
    const gsq_shared_record *shared = record_of(records, rank);
    memcpy(record, shared->bytes, shared->size);
}
