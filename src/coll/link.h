/* What this rank has measured of its link to other hosts. It sizes the window of a collective and
 * says which hops are worth saving, and so changes timing and never a result. */
#ifndef GSQ_COLL_LINK_H
#define GSQ_COLL_LINK_H

#include "transport/transport.h"

typedef struct {
    double delay;            /* seconds one way; 0 unless the job spans machines */
    double bytes_per_second; /* the most that a call has reached */
    double least_window;     /* bytes, as the back end asks */
    bool is_direct;          /* negotiations skip the butterfly; only this is equal on all ranks */
} gsq_link;

/* Collective. Times a few negotiations among ranks on `machines` machines, and fails as they do. */
gsq_status gsq_link_measure(gsq_link *link, const gsq_group *world, int machines);

/* Takes in a finished collective. */
void gsq_link_observe(gsq_link *link, uint64_t sent_bytes, double seconds);

/* The bytes to keep in flight: a few times the bandwidth-delay product. */
double gsq_link_window(const gsq_link *link);

/* The most bytes that are worth copying in memory to save one delay. */
size_t gsq_link_copy_bytes(const gsq_link *link);

#endif
