/* A network that delivers in hops, so that a test can count a call's dependent messages. While it
 * is open, what the library sends arrives only after every rank has done all that it could. */
#ifndef GSQ_TESTS_REDUCE_HOPS_H
#define GSQ_TESTS_REDUCE_HOPS_H

#include "support/job.h"

/* Before the requests are posted, on a context with progress=caller. */
void hops_open(void);

/* Collective. Finishes the requests, and closes the network, in which no message may be left.
 * Returns the hops that the slowest rank took. `statuses` may be NULL if all must succeed. */
int hops_finish(gsq_request **requests, int count, gsq_status *statuses);

#endif
