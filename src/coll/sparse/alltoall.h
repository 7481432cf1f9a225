/* Delivers a mailbox's messages over the levels of a grid, so that a rank sends a few bundles and
 * not a message to every rank. The messages arrive unchanged. With one level they go directly. */
#ifndef GSQ_COLL_SPARSE_ALLTOALL_H
#define GSQ_COLL_SPARSE_ALLTOALL_H

#include "coll/sparse/mailbox.h"

typedef struct {
    gsq_task *task;
    const gsq_grid *grid;
    int tag; /* the first of GSQ_MAX_LEVELS */
    /* With two mailboxes, each rank gets the message that was put for it. With the same one twice,
     * all get each rank's own. This rank's message stays in `from`. */
    gsq_mailbox *from, *to;
    size_t *sending;

    gsq_mailbox outgoing[GSQ_MAX_LEVELS], incoming[GSQ_MAX_LEVELS]; /* bundles */
    int hops_done;
} gsq_alltoall;

/* Makes room for the bundles. */
void gsq_alltoall_lay_out(gsq_alltoall *alltoall, gsq_arena *arena);

/* The most that it has pending, once it is laid out. */
size_t gsq_alltoall_transfers(const gsq_alltoall *alltoall);

/* Exchanges that share a tag must make each of these calls in the same order on all ranks, and one
 * must finish before the next advances. Finishing leaves the messages ready to be taken. */
void gsq_alltoall_receive(gsq_alltoall *alltoall);
void gsq_alltoall_send(gsq_alltoall *alltoall);
gsq_step gsq_alltoall_advance(gsq_alltoall *alltoall);

#endif
