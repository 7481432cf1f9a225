/* The state of a block collective: a window of rounds, each passing through the same stages. */
#ifndef GSQ_COLL_BLOCK_PIPELINE_H
#define GSQ_COLL_BLOCK_PIPELINE_H

#include "coll/block/partition.h"
#include "coll/grid.h"
#include "gpu/task.h"

enum {
    GSQ_USUAL_WINDOW = 8, /* rounds; a long link takes more */
    /* MPI moves long messages only while it is polled, so a large round takes several batches. */
    GSQ_BATCH_PIECES = 128
};

typedef enum {
    GSQ_BLOCK_SWAP,   /* one or two ranks: both encode everything and add both encodings */
    GSQ_BLOCK_OWNERS, /* reduce-scatter, then allgather */
    GSQ_BLOCK_SHARDS  /* reduce-scatter alone */
} gsq_block_mode;

typedef enum { GSQ_STAGE_ENCODE, GSQ_STAGE_REDUCE, GSQ_STAGE_DECODE } gsq_stage;

typedef struct gsq_round {
    size_t index; /* in the call */
    gsq_slice *slices;
    gsq_piece *pieces;
    char *encoded; /* this rank's values, for their owners */
    /* The peers' copies of this rank's range, nearest shift first. */
    char *incoming[GSQ_MAX_LEVELS];
    char *kept;        /* this rank's unencoded share of its range on level 0 */
    char *kept_on_gpu; /* the same for pieces in GPU memory */
    char *result;      /* the owners' sums; between two ranks, the other's values */
    /* Transfers pending. */
    size_t scattering[GSQ_MAX_LEVELS], gathering[GSQ_MAX_LEVELS], sending;
} gsq_round;

typedef struct gsq_pipeline gsq_pipeline;

/* The pieces that one stage works on between two polls of the transport. Threads finish theirs at
 * once. Those in GPU memory go in one launch, and the batch lasts until that ends. */
typedef struct {
    const gsq_pipeline *pipeline;
    gsq_stage stage;
    int level;                    /* of the grid: -1 to encode, past the last to decode */
    gsq_piece **pieces, **on_cpu; /* all in order, and those of them in host memory */
    size_t count, cpu_count;
    size_t rounds;                  /* that these pieces take to the end of the stage */
    size_t next_piece;              /* in the round after those, where the next batch goes on */
    gsq_gpu_task *sums, *encodings; /* in pinned memory; the sums run first */
    size_t sum_count, encoding_count;
    uint64_t fence; /* 0 unless the GPU is at work on it */
    double started;
} gsq_batch;

struct gsq_pipeline {
    const gsq_task *task;
    gsq_block_mode mode;
    gsq_grid grid;
    gsq_slots *slots;    /* NULL if this call goes in messages */
    size_t slot_sums_at; /* where a round's `result` starts in its slot */
    gsq_partition partition;
    gsq_round *rounds;
    size_t window;
    double started; /* gsq_now() at the first advance, or 0 */
    gsq_buffer units, cursors, stripes, memory;
    /* One for each stage, in order: encode, reduce on each level, decode. */
    gsq_batch batches[GSQ_MAX_LEVELS + 2];
    int batch_count;

    gsq_gpu *gpu;          /* NULL if all of this call's items are in host memory */
    gsq_gpu_buffer pinned; /* with a GPU, this takes the place of `memory` */
    gsq_gpu_buffer kept_on_gpu;

    /* Rounds that have passed each stage. A stage takes rounds in order, so that messages with one
     * tag are posted in the same order everywhere. */
    struct {
        size_t encoded, reduced[GSQ_MAX_LEVELS], gathered[GSQ_MAX_LEVELS], decoded, retired;
    } done;
};

static inline gsq_round *gsq_round_at(gsq_pipeline *p, size_t index)
{
    return &p->rounds[index % p->window];
}

/* On a grid, rounds are large, and no sum is made until level 0's copies have been added up. So the
 * sums take their place. */
static inline bool gsq_pipeline_reuses_incoming(const gsq_pipeline *p)
{
    return p->mode != GSQ_BLOCK_SWAP && p->grid.levels > 1;
}

/* Plans the rounds of task->items and allocates the window. */
gsq_status gsq_pipeline_prepare(gsq_task *task);
void gsq_pipeline_free_buffers(void *self);

#endif
