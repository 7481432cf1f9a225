/* Small records between all ranks of a job that has a single host.
 *
 * In each exchange, every rank posts one record and reads those of the others. MPI would take
 * several times as long for a few KiB, which it copies through the kernel. A rank uses two places
 * in turn. That is enough, since it posts again only after all have posted, and so have read what
 * the place held before. */
#ifndef GSQ_SHM_RECORDS_H
#define GSQ_SHM_RECORDS_H

#include "base/memory.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum { GSQ_RECORD_RANKS = 16, GSQ_RECORD_BYTES = 17 << 10 }; /* at most */

/* The bytes start in the counter's cache line, which saves a miss. */
typedef struct {
    _Alignas(GSQ_CACHE_LINE) _Atomic uint32_t exchange; /* counts from 1, and wraps */
    uint32_t size;
    char bytes[GSQ_RECORD_BYTES];
} gsq_shared_record;

typedef struct {
    int rank, ranks; /* no ranks if the job has no shared records */
    uint32_t exchange;
    gsq_shared_record *pairs[GSQ_RECORD_RANKS];
} gsq_shared_records;

/* Where a rank writes its next record, once all have posted the last. */
void *gsq_shared_records_next(const gsq_shared_records *records, int rank);
/* Starts the next exchange with so many bytes from there. */
void gsq_shared_records_post(gsq_shared_records *records, size_t size);
bool gsq_shared_records_all_posted(const gsq_shared_records *records);
/* Where that rank's record lies, until this rank posts again. */
const void *gsq_shared_records_of(const gsq_shared_records *records, int rank);
/* Copies as many bytes as that rank has posted. */
void gsq_shared_records_read(const gsq_shared_records *records, int rank, void *record);

#endif
