#include "coll/link.h"

#include "base/clock.h"
#include "coll/negotiation.h"

#include <math.h>

/* A rank that is late for one exchange finds its peer's message waiting, and makes that peer late
 * for the next. So exchanges are timed in pairs, and the fastest pair is the least disturbed. */
gsq_status gsq_link_measure(gsq_link *link, const gsq_group *world, int machines)
{
    enum { PAIRS = 3, GIGABIT = 125000000 };
    *link = (gsq_link){.bytes_per_second = GIGABIT};
    for (int pair = 0; machines > 1 && pair < PAIRS; pair++) {
        double start = gsq_now();
        GSQ_TRY(gsq_negotiate(world, GSQ_OK, ""));
        GSQ_TRY(gsq_negotiate(world, GSQ_OK, ""));
        double delay = (gsq_now() - start) / 2 / floor(log2(machines));
        link->delay = pair ? fmin(link->delay, delay) : delay;
    }
    return GSQ_OK;
}

void gsq_link_observe(gsq_link *link, uint64_t sent_bytes, double seconds)
{
    /* A shorter call shows only how fast MPI takes messages in. */
    if (link->delay && seconds > 2 * link->delay)
        link->bytes_per_second = fmax(link->bytes_per_second, (double)sent_bytes / seconds);
}

/* As in TCP's tuning of buffers, the margin lets a call that the window limits show a higher rate.
 */
double gsq_link_window(const gsq_link *link)
{
    enum { MARGIN = 4 };
    return MARGIN * link->bytes_per_second * link->delay;
}
