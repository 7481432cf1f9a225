/* A message for, or from, each rank of a group: encoded lists in a row, one for each tensor. */
#ifndef GSQ_COMM_SPARSE_MAILBOX_H
#define GSQ_COMM_SPARSE_MAILBOX_H

#include "base/numbers.h"
#include "codecs/sparse/entries.h"
#include "comm/stream.h"

typedef struct {
    uint8_t *data;
    size_t capacity; /* of each message */
    size_t *used;    /* bytes of each that have been put or taken */
    size_t arriving; /* receives that have not finished */
} gsq_mailbox;

/* Bytes that a mailbox needs; a multiple of the cache line. */
size_t gsq_mailbox_size(size_t ranks, size_t capacity);
gsq_mailbox gsq_mailbox_in(void *memory, size_t ranks, size_t capacity);

/* Appends a list to a rank's message, and returns its length. */
size_t gsq_mailbox_put(gsq_mailbox *box, size_t rank, const gsq_entries *list);

/* Appends the next list of a rank's message to `list`. A damaged one counts as non-finite. */
void gsq_mailbox_take(gsq_mailbox *box, size_t rank, size_t limit, size_t range, gsq_entries *list);

/* The transfers that carry one message. Both ends know the capacity, so that decides. */
size_t gsq_mailbox_pieces(const gsq_stream *stream, size_t capacity);

/* Receives every other rank's message. */
void gsq_mailbox_receive(gsq_mailbox *box, gsq_stream *stream, int tag);

/* Sends every other rank its message, or this rank's. Then this rank's is ready to be taken. */
void gsq_mailbox_scatter(gsq_mailbox *box, gsq_stream *stream, int tag, size_t *pending);
void gsq_mailbox_share(gsq_mailbox *box, gsq_stream *stream, int tag, size_t *pending);

#endif
