/* The state of the sparse collective, shared by its stages. collective.c explains the method. */
#ifndef GSQ_COLL_SPARSE_SPARSE_H
#define GSQ_COLL_SPARSE_SPARSE_H

#include "coll/sparse/alltoall.h"
#include "encode/sparse.h"

#include <stdatomic.h>

enum {
    GSQ_GATHER_RANKS = GSQ_SPARSE_MOST_LISTS, /* more ranks than this go through owners */
    GSQ_SPARSE_WINDOW = 4                     /* batches in flight */
};

/* An item whose part is not empty. */
typedef struct {
    gsq_item *item;
    gsq_selection selection;
    float *cleared; /* the output, if reading leaves it all zeros; else NULL */
    size_t range;   /* of the indices that travel: the part's, or one owner's */
    size_t quota;   /* the most entries that a rank sends to an owner */
    size_t share;   /* the most entries that a rank contributes to the result */
} gsq_sparse_part;

/* Consecutive parts that travel in the same messages. */
typedef struct {
    size_t end;                         /* one past its last part */
    size_t scatter_bytes, result_bytes; /* capacities, for each rank */
} gsq_sparse_batch;

/* The messages of a batch in flight. Without owners, only `results` is in use. */
typedef struct {
    gsq_buffer memory;
    gsq_mailbox outgoing, incoming, results;
    gsq_alltoall scattering, gathering; /* from `outgoing` to `incoming`, and within `results` */
    size_t sending;
} gsq_sparse_slot;

/* How far a stage has come. */
typedef struct {
    size_t batch, part, offset;
} gsq_sparse_cursor;

typedef struct {
    gsq_task *task;
    size_t rank, ranks;
    gsq_grid grid;
    bool owners;
    gsq_buffer part_memory, batch_memory;
    gsq_sparse_part *parts;
    gsq_sparse_batch *batches;
    size_t part_count, batch_count;

    gsq_sparse_slot slots[GSQ_SPARSE_WINDOW];
    size_t opened, closed;      /* batches that have taken a slot, and that have given it back */
    size_t scattered, gathered; /* batches whose entries have arrived, and whose results have */
    gsq_sparse_cursor reading, reducing, writing;

    gsq_buffer work;             /* the codec's, for the part being read */
    gsq_buffer lists;            /* not kept across advance(): room for two lists */
    gsq_buffer counts;           /* not kept either: a number for each rank */
    size_t list_capacity;        /* entries in each of those two */
    atomic_bool input_nonfinite; /* the part being read holds Inf or NaN */

    gsq_buffer sum_memory; /* behind the lists that add up to the part being written */
    gsq_entries sums[GSQ_GATHER_RANKS];
    size_t sum_count;
    atomic_bool sum_nonfinite;
} gsq_sparse;

/* The index-th of the lists with this capacity that lie in a buffer. */
static inline gsq_entries gsq_sparse_list(const gsq_buffer *buffer, size_t index, size_t capacity)
{
    size_t stride = gsq_round_up(capacity * GSQ_ENTRY_MEMORY, GSQ_CACHE_LINE);
    return gsq_entries_in((char *)buffer->data + index * stride, capacity);
}

/* plan.c */
bool gsq_sparse_pays(const gsq_item *item, int ranks);
gsq_status gsq_sparse_prepare(gsq_task *task);
void gsq_sparse_free_buffers(void *self);
/* Lays a batch's mailboxes out in memory, and returns their bytes. With NULL it only counts. */
size_t gsq_sparse_lay_out(const gsq_sparse *s, const gsq_sparse_batch *batch, gsq_sparse_slot *slot,
                          char *memory);

/* passes.c: each moves its cursor's offset on, as far as the channel allows, and returns
 * false if that is nowhere. After its last chunk, reading encodes the part's entries into the slot.
 */
bool gsq_sparse_read(gsq_sparse *s, gsq_sparse_slot *slot);
bool gsq_sparse_write(gsq_sparse *s, gsq_sparse_slot *slot);

/* owners.c: encodes a rank's chosen entries for their owners; turns what this owner got into its
 * result; and decodes all owners' results into s->sums. */
void gsq_owners_scatter(gsq_sparse *s, const gsq_sparse_part *part, gsq_entries chosen,
                        gsq_sparse_slot *slot);
void gsq_owners_reduce(gsq_sparse *s, const gsq_sparse_part *part, gsq_sparse_slot *slot);
void gsq_owners_collect(gsq_sparse *s, const gsq_sparse_part *part, gsq_sparse_slot *slot);

#endif
