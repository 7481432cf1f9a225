#include "shm/records.h"

#include <string.h>

static gsq_shared_record *record_of(const gsq_shared_records *records, int rank)
{
    return &records->pairs[rank][records->exchange % 2];
}

void *gsq_shared_records_next(const gsq_shared_records *records, int rank)
{
    return records->pairs[rank][(records->exchange + 1) % 2].bytes;
}

void gsq_shared_records_post(gsq_shared_records *records, size_t size)
{
    records->exchange++;
    gsq_shared_record *shared = record_of(records, records->rank);
    shared->size = (uint32_t)size;
    atomic_store_explicit(&shared->exchange, records->exchange, memory_order_release);
}

/* A peer that is on time posts within a microsecond, and looking again from here is quicker than
 * from the caller's loop. */
bool gsq_shared_records_all_posted(const gsq_shared_records *records)
{
    enum { MOST_LOOKS = 256 };
    int rank = 0;
    for (int looks = 0; rank < records->ranks && looks < MOST_LOOKS; looks++)
        if (atomic_load_explicit(&record_of(records, rank)->exchange, memory_order_acquire) ==
            records->exchange)
            rank++;
    return rank == records->ranks;
}

const void *gsq_shared_records_of(const gsq_shared_records *records, int rank)
{
    return record_of(records, rank)->bytes;
}

void gsq_shared_records_read(const gsq_shared_records *records, int rank, void *record)
{
    const gsq_shared_record *shared = record_of(records, rank);
    memcpy(record, shared->bytes, shared->size);
}
