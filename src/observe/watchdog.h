/* Notices that a rank has waited too long, and finds out for whom.
 *
 * Shortly before a deadline the waiting rank pings all others. Every rank that is itself waiting
 * in the library answers, so the silent ones are those that have not arrived. Until then it sends
 * nothing. Higher ranks start a little later, and leave a warning to a lower one that has pinged
 * them, so a long pause on one rank does not connect every pair. */
#ifndef GSQ_OBSERVE_WATCHDOG_H
#define GSQ_OBSERVE_WATCHDOG_H

#include "transport/transport.h"

typedef struct {
    const gsq_group *group;
    double stall, timeout; /* seconds; 0 is never */
    double poll_interval;  /* seconds between two looks for signals */
    bool *answered;        /* for each rank */
    /* gsq_now() when the wait began, the pings went out, and signals were last received; 0 is not
     * yet. */
    double since, pinged, polled;
    unsigned warnings;      /* during this wait */
    bool lower_rank_pinged; /* since the last warning */
    int64_t balance;        /* signals sent, less those received */
} gsq_watchdog;

typedef enum {
    GSQ_WATCHDOG_QUIET,
    GSQ_WATCHDOG_STALLED,
    GSQ_WATCHDOG_TIMED_OUT
} gsq_watchdog_event;

gsq_status gsq_watchdog_init(gsq_watchdog *watchdog, const gsq_group *group, double stall,
                             double timeout);
/* Collective, once no rank waits any more. Receives the last signals; false if MPI fails. */
bool gsq_watchdog_drain(gsq_watchdog *watchdog);
void gsq_watchdog_free(gsq_watchdog *watchdog);

static inline void gsq_watchdog_moved(gsq_watchdog *watchdog)
{
    watchdog->since = 0;
}

/* Call whenever there is nothing to do. Of the ranks that wait, the lowest reports a stall. */
gsq_watchdog_event gsq_watchdog_idle(gsq_watchdog *watchdog, double now);

/* After an event: "ranks 2, 5-7 have not arrived". */
void gsq_watchdog_describe(const gsq_watchdog *watchdog, char *text, size_t size);

#endif
