/* What became of the sums that rank 0 took part in, printed at MPI_Finalize. Thread-safe. */
#ifndef GSQ_DROPIN_COMPRESS_REPORT_H
#define GSQ_DROPIN_COMPRESS_REPORT_H

#include "dropin/job.h"
#include "dropin/sum.h"

typedef struct {
    const char *name; /* or NULL */
    uint64_t key;     /* stands for the name */
    gsq_outcome outcome;
    int ranks;
    double seconds; /* in all */
    /* If it was compressed: */
    const char *codec;
    uint64_t sent_bytes;
    double compressed_seconds;
    double exact_seconds; /* under report=only, which takes it both ways */
} gsq_report_entry;

static inline bool gsq_report_wanted(void)
{
    return gsq_job.rank == 0 &&
           (gsq_job.settings->report != GSQ_REPORT_OFF || gsq_job.settings->report_file);
}

/* At the start, so that a bad path costs no run and the program may change its directory. The path
 * may be NULL. */
gsq_status gsq_report_open_file(const char *path);

/* Past a fixed number of lines, the rest share one for each outcome. */
void gsq_report_add(const gsq_sum *sum, const gsq_report_entry *entry);

/* Calls that were no candidates. */
void gsq_report_small_sum(void);
void gsq_report_other_call(void);

void gsq_report_finish(void);

#endif
