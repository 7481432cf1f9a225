#include "coll/link.h"

#include "base/clock.h"
#include "coll/negotiation.h"

#include <math.h>

/* Whether the hops that a direct negotiation saves outweigh its further copies of a full payload,
 * even on a slow link. Each rank of a machine sends those to each rank of another. */
static bool pays_to_go_directly(const gsq_link *link, int ranks, int machines)
{
    static const double slow_bytes_per_second = 25e6;
    double hops = ceil(log2(machines));
    double per_machine = (double)ranks / machines;
    double copies = per_machine * (per_machine * (machines - 1) - hops);
    return (hops - 1) * link->delay > copies * GSQ_PAYLOAD_BYTES / slow_bytes_per_second;
}

static gsq_status choose_negotiation(gsq_link *link, const gsq_group *world, int machines)
{
    if (machines == 1 || world->size < 3 || world->size > GSQ_DIRECT_RANKS)
        return GSQ_OK;
    int64_t pays = pays_to_go_directly(link, world->size, machines);
    GSQ_TRY(world->backend->fold(world, GSQ_FOLD_MIN, &pays, 1));
    link->is_direct = pays;
    return GSQ_OK;
}

/* A rank that is late for one exchange finds its peer's message waiting, and makes that peer late
 * for the next. So exchanges are timed in pairs, and the fastest pair is the least disturbed. */
gsq_status gsq_link_measure(gsq_link *link, const gsq_group *world, int machines)
{
    enum { PAIRS = 3, GIGABIT = 125000000 };
    *link = (gsq_link){.bytes_per_second = GIGABIT,
                       .least_window = (double)world->backend->least_window};
    for (int pair = 0; machines > 1 && pair < PAIRS; pair++) {
        double start = gsq_now();
        GSQ_TRY(gsq_negotiate(world, GSQ_OK, ""));
        GSQ_TRY(gsq_negotiate(world, GSQ_OK, ""));
        double delay = (gsq_now() - start) / 2 / floor(log2(machines));
        link->delay = pair ? fmin(link->delay, delay) : delay;
    }
    return choose_negotiation(link, world, machines);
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
    return fmax(MARGIN * link->bytes_per_second * link->delay, link->least_window);
}

size_t gsq_link_copy_bytes(const gsq_link *link)
{
    static const double slow_memcpy = 5e9, most_bytes = 60 << 20;
    return (size_t)fmin(link->delay * slow_memcpy, most_bytes);
}
