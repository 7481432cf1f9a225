/* Whether a sum is checked at all. Its route follows from the decisions for the sums before it, but
 * can often be told while some of those are still open. It is the same either way, so ranks need
 * not agree on when they ask. All of this is local. */
#ifndef GSQ_DROPIN_COMPRESS_ROUTE_H
#define GSQ_DROPIN_COMPRESS_ROUTE_H

#include "dropin/compress/communicator.h"

typedef enum {
    GSQ_UNROUTED,
    GSQ_PASSED,    /* to MPI, by the trial */
    GSQ_UNCHECKED, /* to MPI, since its kind has long stayed exact */
    GSQ_CHECKED,
    GSQ_CHECKED_WITH_VOTE
} gsq_route;

/* The sums that have a route and no decision yet, as they bear on the next. */
typedef struct {
    const gsq_sum *next;
    size_t sums;
    gsq_check_schedule checks; /* of its kind, up to the first of those that is checked */
    size_t unknown;            /* sums of its kind from that one on */
} gsq_open_sums;

gsq_open_sums gsq_open_sums_before(const gsq_communicator *comm, const gsq_sum *next);
/* In their order. */
void gsq_open_sums_add(gsq_open_sums *open, const gsq_sum *sum, gsq_route route);

/* Once for each sum, in their order, unless it returns GSQ_UNROUTED: the route depends on an open
 * sum. */
gsq_route gsq_route_take(gsq_communicator *comm, const gsq_open_sums *open);

/* The same where no sum is open. */
gsq_route gsq_route_take_next(gsq_communicator *comm, const gsq_sum *sum);

#endif
