/* Allreduce of a small record by recursive doubling: log2(ranks) exchanges, and two more if the
 * count is no power of two. Unlike MPI's, it promises the same bytes on every rank.
 *
 * A few ranks can instead send their records directly to each other, which is one hop. Each then
 * merges them in the order of the butterfly, so the result is the same. On a single host they do
 * that in shared memory. */
#ifndef GSQ_COLL_BUTTERFLY_H
#define GSQ_COLL_BUTTERFLY_H

#include "shm/records.h"
#include "transport/transport.h"

enum {
    GSQ_BUTTERFLY_TRANSFERS = 2,
    GSQ_DIRECT_RANKS = 16, /* at most */
    GSQ_DIRECT_TRANSFERS = 2 * (GSQ_DIRECT_RANKS - 1)
};

_Static_assert((int)GSQ_RECORD_RANKS <= GSQ_DIRECT_RANKS, "shared records need the inbox");

typedef struct gsq_butterfly gsq_butterfly;

/* Merges `incoming` into `record`. It must give the same bytes with the two swapped. */
typedef void (*gsq_combine)(const gsq_butterfly *butterfly);

struct gsq_butterfly {
    gsq_transport *transport;
    const gsq_group *group;
    int tag;
    void *record, *incoming; /* both hold `capacity` bytes; the result replaces the record */
    size_t size, capacity;   /* ranks may send different sizes, up to the capacity they share */
    char *inbox; /* NULL, or `capacity` bytes for each rank to go directly; alike on all ranks */
    gsq_shared_records
        *shared_records; /* NULL, or all ranks use them; more than 2 also need the inbox */
    size_t placed;       /* bytes at the end of the record that lie in the shared one already */
    gsq_combine combine;
    const void *user; /* for combine */
    /* Zero at the start. */
    int round;
    size_t pending;
    bool received;
};

gsq_step gsq_butterfly_advance(gsq_butterfly *butterfly);

/* Whether any rank has set `flags[0]`, where the answer lands. `flags[1]` is room for a peer's. */
gsq_butterfly gsq_butterfly_any(gsq_transport *transport, const gsq_group *group, int tag,
                                bool flags[2]);

/* Combines records in which each byte is set by at most one rank, or is a flag. */
void gsq_combine_or(const gsq_butterfly *butterfly);

#endif
