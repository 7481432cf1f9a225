/* The pipelined allreduce for block codecs.
 *
 * Each slice of a round has an owner. Ranks send it their encoded copy; it adds them, encodes the
 * sum, and sends that to all, so traffic stays near twice the encoded size at any number of ranks.
 * Many ranks do this over the levels of a grid, which costs one more rounding a level and saves
 * most messages. Two ranks just swap. A window of rounds is in flight, so encoding, sending and
 * decoding overlap, in scratch that does not grow with the model. A round passes through
 *
 *     open -> encode -> reduce, on each level -> gather, on each level -> decode -> retire
 *
 * and advance(), at the end of this file, moves each of these stages on by one batch.
 */
#include "base/clock.h"
#include "coll/block/batch.h"
#include "coll/block/exchange.h"
#include "coll/block/on_cpu.h"
#include "coll/block/on_gpu.h"
#include "coll/block/piece.h"

/* Receives are posted for the whole window, so that a rank that is ahead never waits for one. */
static bool open_rounds(gsq_pipeline *p)
{
    gsq_partition *partition = &p->partition;
    size_t before = partition->round;
    while (partition->round < partition->rounds && partition->round < p->done.retired + p->window) {
        gsq_round *round = gsq_round_at(p, partition->round);
        round->index = partition->round;
        gsq_partition_next(partition, round->slices, round->pieces);
        for (size_t i = 0; i < round->slices[partition->slices].piece; i++)
            round->pieces[i].round = round;
        for (int level = 0; level < p->grid.levels; level++)
            gsq_exchange_expect_copies(p, round, level);
        if (!gsq_pipeline_reuses_incoming(p))
            gsq_exchange_expect_sums(p, round);
    }
    return partition->round != before;
}

static void after_encoding(gsq_pipeline *p, const gsq_batch *batch)
{
    if (batch->count) {
        const gsq_piece *last = batch->pieces[batch->count - 1];
        gsq_channel_did_read(p->task->channel, last->item, last->offset + last->n);
    }
    for (size_t i = 0; i < batch->rounds; i++)
        gsq_exchange_send_copies(p, gsq_round_at(p, p->done.encoded++), 0);
}

static void after_reducing(gsq_pipeline *p, const gsq_batch *batch)
{
    int level = batch->level;
    bool last = level + 1 == p->grid.levels;
    for (size_t i = 0; last && p->mode == GSQ_BLOCK_SHARDS && i < batch->count; i++)
        batch->pieces[i]->item->outcome.nonfinite |= gsq_piece_flagged(p, batch->pieces[i]);
    for (size_t i = 0; i < batch->rounds; i++) {
        gsq_round *round = gsq_round_at(p, p->done.reduced[level]++);
        if (level == 0 && gsq_pipeline_reuses_incoming(p))
            gsq_exchange_expect_sums(p, round);
        if (!last)
            gsq_exchange_send_copies(p, round, level + 1);
        else if (p->mode == GSQ_BLOCK_OWNERS)
            gsq_exchange_send_sums(p, round, level);
    }
}

/* Once a level's sums are all here, they form this rank's range on the level above. */
static bool gather(gsq_pipeline *p)
{
    bool worked = false;
    size_t available = p->done.reduced[p->grid.levels - 1];
    for (int level = p->grid.levels - 1; level >= 0; available = p->done.gathered[level--]) {
        size_t *next = &p->done.gathered[level];
        for (; *next < available && gsq_exchange_has_sums(p, gsq_round_at(p, *next), level);
             ++*next) {
            if (level && p->mode == GSQ_BLOCK_OWNERS)
                gsq_exchange_send_sums(p, gsq_round_at(p, *next), level - 1);
            worked = true;
        }
    }
    return worked;
}

static void after_decoding(gsq_pipeline *p, const gsq_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        const gsq_piece *piece = batch->pieces[i];
        piece->item->outcome.nonfinite |= gsq_piece_flagged(p, piece);
        gsq_channel_did_write(p->task->channel, piece->item, piece->offset + piece->n);
    }
    for (size_t i = 0; i < batch->rounds; i++)
        gsq_exchange_release(p, gsq_round_at(p, p->done.decoded++));
}

static void retire(gsq_pipeline *p)
{
    while (p->done.retired < p->done.decoded &&
           gsq_exchange_is_over(p, gsq_round_at(p, p->done.retired)))
        p->done.retired++;
}

static gsq_step finish(gsq_pipeline *p)
{
    const gsq_task *task = p->task;
    if (!task->link)
        return GSQ_FINISHED;
    uint64_t sent_bytes = 0;
    for (size_t i = 0; i < task->item_count; i++)
        sent_bytes += task->items[i]->outcome.sent_bytes;
    gsq_link_observe(task->link, sent_bytes, gsq_now() - p->started);
    return GSQ_FINISHED;
}

static const struct {
    gsq_work_fn work; /* on one piece in host memory */
    void (*after)(gsq_pipeline *p, const gsq_batch *batch);
} stages[] = {
    [GSQ_STAGE_ENCODE] = {gsq_piece_encode, after_encoding},
    [GSQ_STAGE_REDUCE] = {gsq_piece_reduce, after_reducing},
    [GSQ_STAGE_DECODE] = {gsq_piece_decode, after_decoding},
};

static gsq_step advance(gsq_task *task)
{
    gsq_pipeline *p = task->self;
    if (task->link && p->started == 0)
        p->started = gsq_now();
    retire(p);
    if (p->done.retired == p->partition.rounds)
        return finish(p);

    bool worked = open_rounds(p);
    for (gsq_batch *batch = p->batches; batch < p->batches + p->batch_count; batch++) {
        gsq_output_mode output = GSQ_OUTPUT_WRITTEN;
        if (batch->stage == GSQ_STAGE_DECODE) {
            worked |= gather(p);
            output = task->output;
        }
        if (!batch->fence) {
            if (output == GSQ_OUTPUT_DEFERRED || !gsq_batch_fill(p, batch))
                continue;
            gsq_batch_start(batch);
            if (output != GSQ_OUTPUT_DROPPED)
                gsq_workers_run(task->compute->workers, batch->cpu_count, stages[batch->stage].work,
                                batch);
            worked = true;
        }
        if (gsq_batch_finish(batch)) {
            stages[batch->stage].after(p, batch);
            worked = true;
        }
    }
    return worked ? GSQ_WORKED : GSQ_WAITING;
}

const gsq_collective gsq_block_collective = {
    .state_size = sizeof(gsq_pipeline),
    .gpu_obstacle = gsq_block_gpu_obstacle,
    .prepare = gsq_pipeline_prepare,
    .advance = advance,
    .free_buffers = gsq_pipeline_free_buffers,
};
