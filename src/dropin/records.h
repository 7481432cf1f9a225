/* What the drop-in remembers of the tensors on one communicator. Every rank holds the same. */
#ifndef GSQ_DROPIN_RECORDS_H
#define GSQ_DROPIN_RECORDS_H

#include "base/hash.h"
#include "dropin/checks.h"
#include "dropin/cycle.h"
#include "options/options.h"

enum { GSQ_MOST_RECORDS = 4096 };

typedef struct gsq_record {
    uint64_t key;
    uint64_t cycle; /* that it is a position of, or 0 */
    gsq_tensor_settings settings;
    bool doomed;
    bool in_library; /* the context knows its name */
    gsq_tenancy *tenancy;

    /* In the record that stands for all sums of one type and count: */
    gsq_checks checks;
    gsq_outcome verdict; /* of the latest check that kept a sum exact */
    bool seen_parallel;

    UT_hash_handle hh;
    struct gsq_record *prev, *next; /* least recently used first */
    char name[];
} gsq_record;

/* Starts as {0}. */
typedef struct {
    gsq_record *table, *by_use;
    bool any_doomed;
} gsq_records;

/* NULL if there is none. */
gsq_record *gsq_records_find(gsq_records *records, uint64_t key);

void gsq_records_doom_cycle(gsq_records *records, uint64_t cycle);

/* The functions that take a context, which may be NULL, are collective on it. */

/* Past GSQ_MOST_RECORDS, the least recently used one goes. */
gsq_record *gsq_records_add(gsq_records *records, gsq_context *ctx, uint64_t key, const char *name);
void gsq_records_drop_doomed(gsq_records *records, gsq_context *ctx);
void gsq_record_clear_state(gsq_record *record, gsq_context *ctx);

void gsq_records_free(gsq_records *records);

#endif
