/* What the drop-in remembers of the tensors on one communicator. Every rank holds the same. */
#ifndef GSQ_DROPIN_COMPRESS_RECORDS_H
#define GSQ_DROPIN_COMPRESS_RECORDS_H

#include "base/numbers.h"
#include "dropin/inference/check_schedule.h"
#include "dropin/inference/cycle.h"
#include "dropin/inference/drift.h"
#include "options/options.h"

enum { GSQ_MOST_RECORDS = 4096, GSQ_RECORD_NAME_SIZE = GSQ_HINT_SIZE + 64 };

enum { GSQ_RECORDS_PER_SUM = 2 }; /* it adds at most its kind, and its hint or its position */

typedef struct gsq_sum_record {
    uint64_t key;
    uint64_t cycle; /* that it is a position of, or 0 */
    gsq_tensor_settings settings;
    bool expired;
    bool in_library; /* the context knows its name */
    uint64_t steps;  /* calls to the library under that name */
    gsq_identity identity;

    /* In the record that stands for all sums of one type and count: */
    gsq_check_schedule checks;
    gsq_outcome verdict; /* of the latest check that kept a sum exact */
    bool seen_parallel;
    gsq_drift_history drift;
    uint64_t fallbacks; /* sums that have had the fallback codec */
    struct {
        bool hinted, known; /* it had a hint; the context knew its name */
        bool unidentified;
    } last_gradient;

    struct gsq_sum_record *next_in_bucket;
    struct gsq_sum_record *prev, *next; /* least recently used first */
    char name[GSQ_RECORD_NAME_SIZE];
} gsq_sum_record;

/* Starts as {0}. */
typedef struct {
    gsq_sum_record **buckets, *by_use;
    size_t count;
    gsq_sum_record *spares; /* a list, like the next */
    size_t spare_count;
    gsq_sum_record *dropped; /* whose names the context has yet to forget */
    bool any_expired;
} gsq_records;

/* A sum's kind is its type and count. */
static inline uint64_t gsq_kind_key(const gsq_sum *sum)
{
    return gsq_mix(sum->count, sum->dtype);
}

/* NULL if there is none. Only the first counts as a use, so only it must be alike on all ranks. */
gsq_sum_record *gsq_records_find(gsq_records *records, uint64_t key);
gsq_sum_record *gsq_records_peek(const gsq_records *records, uint64_t key);

/* Allocates all that so many sums may add. Local; false without memory. */
bool gsq_records_prepare(gsq_records *records, size_t sums);

/* Takes a spare. Past GSQ_MOST_RECORDS, the least recently used one goes. */
gsq_sum_record *gsq_records_add(gsq_records *records, uint64_t key, const char *name);

void gsq_records_expire_cycle(gsq_records *records, uint64_t cycle);
void gsq_records_drop_expired(gsq_records *records);

/* The functions that take a context, which may be NULL, are collective on it. It must have no call
 * under way. */

void gsq_records_forget_dropped(gsq_records *records, gsq_context *ctx);
void gsq_sum_record_clear_state(gsq_sum_record *record, gsq_context *ctx);

/* MPI takes this tensor's sum, which is not finite, so the library must hear that the trainer will
 * skip the step. `record` may be NULL. */
void gsq_sum_record_skip_step(const gsq_sum_record *record, gsq_context *ctx);

void gsq_records_free(gsq_records *records);

#endif
