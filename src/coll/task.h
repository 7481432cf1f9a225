/* A task takes the items of one kind through their collective. The tasks of a call advance
 * alternately, each with its own tags, so one's computation overlaps another's messages. */
#ifndef GSQ_COLL_TASK_H
#define GSQ_COLL_TASK_H

#include "coll/link.h"
#include "coll/rank_map.h"
#include "shm/channel.h"
#include "shm/slots.h"
#include "tensor/compute.h"
#include "transport/transport.h"

enum { GSQ_TASK_TAGS = 16 };

typedef struct gsq_task gsq_task;

/* What the last stage of the block collective does; see reduce/speculation.h. */
typedef enum { GSQ_OUTPUT_WRITTEN, GSQ_OUTPUT_DEFERRED, GSQ_OUTPUT_DROPPED } gsq_output_mode;

typedef struct {
    size_t state_size; /* of task->self, which starts as zeros and is kept between calls */
    /* Optional. Whether it beats an exact sum for this whole tensor among `ranks`. */
    bool (*pays)(const gsq_item *item, int ranks);
    /* Optional. NULL if it can work on the item in GPU memory, or else why not, as a phrase for the
     * summary. The item has a built-in codec and its view, but no state yet. */
    const char *(*gpu_obstacle)(const gsq_task *task, const gsq_item *item, bool momentum);
    /* Allocates all that the call needs, and sets task->transfers. The call may yet be refused, so
     * this sends nothing and writes neither the caller's buffers nor any state. */
    gsq_status (*prepare)(gsq_task *task);
    /* Does a bounded amount of work, about a message's worth, and never waits or allocates. */
    gsq_step (*advance)(gsq_task *task);
    /* Optional. Frees what the state holds. */
    void (*free_buffers)(void *self);
} gsq_collective;

struct gsq_task {
    const gsq_collective *collective;
    void *self;
    gsq_transport *transport;
    const gsq_compute *compute;
    gsq_link *link;         /* NULL keeps the window at its usual size */
    size_t segment, fanout; /* the options, equal on all ranks */
    gsq_group group;        /* the ranks that hold the same parts: one of each host, or all */
    int tag;                /* the first of GSQ_TASK_TAGS */
    gsq_channel *channel;   /* to the other ranks of this host, or NULL */
    gsq_access access;
    gsq_slots *slots; /* block collective: stands in for messages on a single host */
    gsq_item **items; /* none has count 0, but a part may be empty */
    size_t item_count;
    size_t transfers;        /* the most that are pending at once */
    bool shards;             /* block collective: each rank needs only its shard of the items */
    const gsq_rank_map *map; /* NULL if there is one host, or every rank is one */
    /* Linear collective only. It has no channel: every rank works on whole tensors, and sums their
     * factors over all ranks by preparing and advancing this task. */
    gsq_task *sums;
    gsq_output_mode output;
    bool finished;
};

extern const gsq_collective gsq_block_collective;
extern const gsq_collective gsq_gather_collective;
extern const gsq_collective gsq_local_collective;
extern const gsq_collective gsq_sparse_collective;
extern const gsq_collective gsq_linear_collective;

/* Readies a task for these items. It allocates only for a larger call than any before, so
 * preparing again for one of several lists that were each prepared once cannot fail. */
gsq_status gsq_task_prepare(gsq_task *task, gsq_item **items, size_t item_count);
gsq_step gsq_task_advance(gsq_task *task);
void gsq_task_destroy(gsq_task *task);

#endif
