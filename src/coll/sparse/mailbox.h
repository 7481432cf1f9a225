/* A message for, or from, each of some peers: encoded lists in a row, one for each tensor. */
#ifndef GSQ_COLL_SPARSE_MAILBOX_H
#define GSQ_COLL_SPARSE_MAILBOX_H

#include "codecs/sparse/entries.h"
#include "coll/arena.h"
#include "coll/grid.h"
#include "coll/task.h"

typedef struct {
    gsq_level peers; /* a level of a grid, or all ranks as one level */
    uint8_t *data;
    size_t capacity; /* of each message */
    size_t *used;    /* bytes of each that have been put or taken */
    size_t arriving; /* receives that have not finished */
} gsq_mailbox;

gsq_mailbox gsq_mailbox_make(gsq_arena *arena, gsq_level peers, size_t capacity);

static inline uint8_t *gsq_mailbox_message(const gsq_mailbox *box, size_t index)
{
    return box->data + index * box->capacity;
}

/* Goes back to the start of every message. */
void gsq_mailbox_rewind(gsq_mailbox *box);

/* Appends a list to a rank's message, and returns its length. */
size_t gsq_mailbox_put(gsq_mailbox *box, size_t rank, const gsq_entries *list);

/* Appends the next list of a rank's message to `list`. A damaged one counts as non-finite. */
void gsq_mailbox_take(gsq_mailbox *box, size_t rank, size_t limit, size_t range, gsq_entries *list);

/* The sends and receives of one exchange. Both ends know the capacity, so that decides. */
size_t gsq_mailbox_transfers(const gsq_mailbox *box, const gsq_task *task);

/* Receives every other peer's message. */
void gsq_mailbox_receive(gsq_mailbox *box, gsq_task *task, int tag);

/* Sends every other peer its message, or this rank's if that is `for_all`. */
void gsq_mailbox_send(const gsq_mailbox *box, bool for_all, gsq_task *task, int tag,
                      size_t *pending);

#endif
