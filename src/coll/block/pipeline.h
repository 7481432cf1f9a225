/* The state of a block collective: a window of rounds, each passing through the same stages. */
#ifndef GSQ_COLL_BLOCK_PIPELINE_H
#define GSQ_COLL_BLOCK_PIPELINE_H

#include "coll/block/on_gpu.h"
#include "coll/butterfly.h"

enum { GSQ_MAX_WINDOW = 8 };

/* MPI moves long messages only while it is polled, so a large round takes several turns. */
enum { GSQ_PIECES_A_TURN = 128 };

/* The pieces that a stage works on at once; see turn.h. */
typedef struct {
    gsq_stage stage;
    size_t batch_count, pieces;
    gsq_batch batches[GSQ_MAX_WINDOW]; /* of consecutive rounds */
    gsq_task_lists tasks;
    uint64_t fence; /* 0 unless the GPU is at work on it */
    double started;
} gsq_turn;

typedef struct {
    gsq_block_mode mode;
    gsq_grid grid;
    gsq_slots *slots; /* NULL if this call goes in messages */
    gsq_cutter cutter;
    gsq_round rounds[GSQ_MAX_WINDOW];
    size_t window;
    gsq_buffer units, memory;
    gsq_turn encoding, reducing[GSQ_MAX_LEVELS], decoding;

    gsq_gpu *gpu;          /* NULL if all of this call's items are in host memory */
    gsq_gpu_buffer pinned; /* with a GPU, the window lies here instead, and the turns' tasks */
    gsq_gpu_buffer kept_on_gpu;

    /* Rounds that have passed each stage. A stage takes rounds in order, so that messages with one
     * tag are posted in the same order everywhere. */
    struct {
        size_t encoded, reduced[GSQ_MAX_LEVELS], gathered[GSQ_MAX_LEVELS], decoded, retired;
    } done;

    /* Shards only: nothing comes back from the owners, so the flag needs its own exchange. */
    gsq_butterfly flags;
    bool nonfinite[2];
} gsq_pipeline;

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
void gsq_pipeline_destroy(void *self);

#endif
