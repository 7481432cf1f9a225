/* The pipelined allreduce for block codecs.
 *
 * Each slice of a round has an owner. Ranks send it their encoded copy; it adds them, encodes the
 * sum, and sends that to all, so traffic stays near twice the encoded size at any number of ranks.
 * Many ranks do this over the levels of a grid, which costs one more rounding a level and saves
 * most messages. Two ranks just swap. A window of rounds is in flight, so encoding, the transport
 * and decoding overlap, in scratch that does not grow with the model.
 */
#include "coll/block/batch.h"
#include "coll/block/exchange.h"

/* ---- Stages. Each returns whether it did anything. ---- */

/* Receives are posted for the whole window, so that a rank that is ahead never waits for one. */
static bool open_rounds(gsq_task *task)
{
    gsq_pipeline *p = task->self;
    size_t before = p->cutter.round;
    while (p->cutter.round < p->cutter.rounds && p->cutter.round < p->done.retired + p->window) {
        gsq_round *round = gsq_round_at(p, p->cutter.round);
        round->index = p->cutter.round;
        round->next_piece = 0;
        gsq_cutter_next(&p->cutter, round->slices, round->pieces);
        for (int level = 0; level < p->grid.levels; level++)
            gsq_exchange_expect_copies(task, round, level);
        if (!gsq_pipeline_reuses_incoming(p))
            gsq_exchange_expect_sums(task, round);
    }
    return p->cutter.round != before;
}

static bool encode(gsq_task *task)
{
    gsq_pipeline *p = task->self;
    gsq_turn *t = &p->encoding;
    if (gsq_turn_start(t, GSQ_STAGE_ENCODE))
        gsq_turn_add_ready(t, task, p->done.encoded, p->cutter.round, gsq_access_can_read);
    gsq_step step = gsq_turn_run(task, t, GSQ_ENCODING);
    if (step != GSQ_FINISHED)
        return step == GSQ_WORKED;
    for (const gsq_batch *b = t->batches; b < t->batches + t->batch_count; b++) {
        if (b->end > b->first) {
            const gsq_piece *last = &b->round->pieces[b->end - 1];
            gsq_access_did_read(&task->access, last->item, last->offset + last->n);
        }
        if (gsq_batch_close(p, b)) {
            gsq_exchange_send_copies(task, b->round, 0);
            p->done.encoded++;
        }
    }
    return t->batch_count != 0;
}

static void collect_flags(const gsq_batch *batch)
{
    for (size_t i = batch->first; i < batch->end; i++) {
        const gsq_piece *piece = &batch->round->pieces[i];
        piece->item->outcome.nonfinite |= gsq_piece_flagged(batch, piece);
    }
}

static void pass_sums_on(gsq_task *task, const gsq_batch *batch)
{
    gsq_pipeline *p = task->self;
    if (batch->level == 0 && gsq_pipeline_reuses_incoming(p))
        gsq_exchange_expect_sums(task, batch->round);
    if (batch->level + 1 < p->grid.levels)
        gsq_exchange_send_copies(task, batch->round, batch->level + 1);
    else if (p->mode == GSQ_BLOCK_OWNERS)
        gsq_exchange_send_sums(task, batch->round, batch->level);
    else
        collect_flags(batch);
}

static void add_arrived(gsq_task *task, gsq_turn *t, int level)
{
    gsq_pipeline *p = task->self;
    size_t available = level ? p->done.reduced[level - 1] : p->done.encoded;
    for (size_t next = p->done.reduced[level]; next < available && gsq_turn_has_room(task, t);
         next++) {
        gsq_round *round = gsq_round_at(p, next);
        if (!gsq_exchange_has_copies(task, round, level))
            return;
        gsq_slice_range own = gsq_grid_range(&p->grid, level, 0);
        if (p->mode == GSQ_BLOCK_SWAP) /* the copy is added while decoding */
            p->done.reduced[level]++;
        else
            gsq_turn_add(t, task, round, level, round->slices[own.first].piece,
                         round->slices[own.end].piece);
    }
}

static bool reduce(gsq_task *task, int level)
{
    gsq_pipeline *p = task->self;
    size_t before = p->done.reduced[level];
    gsq_turn *t = &p->reducing[level];
    if (gsq_turn_start(t, GSQ_STAGE_REDUCE))
        add_arrived(task, t, level);
    bool writes_output = p->mode == GSQ_BLOCK_SHARDS && level + 1 == p->grid.levels;
    gsq_step step = gsq_turn_run(task, t, writes_output ? GSQ_DECODING : GSQ_ENCODING);
    if (step != GSQ_FINISHED)
        return step == GSQ_WORKED;
    for (size_t i = 0; i < t->batch_count; i++)
        pass_sums_on(task, &t->batches[i]);
    p->done.reduced[level] += t->batch_count;
    return p->done.reduced[level] != before;
}

/* Once a level's sums are all here, they form this rank's range on the level above. */
static bool forward(gsq_task *task, int level)
{
    gsq_pipeline *p = task->self;
    bool last = level + 1 == p->grid.levels;
    size_t available = last ? p->done.reduced[level] : p->done.gathered[level + 1];
    size_t *next = &p->done.gathered[level], before = *next;
    for (; *next < available && gsq_exchange_has_sums(task, gsq_round_at(p, *next), level); ++*next)
        if (level && p->mode == GSQ_BLOCK_OWNERS)
            gsq_exchange_send_sums(task, gsq_round_at(p, *next), level - 1);
    return *next != before;
}

static bool decode(gsq_task *task)
{
    gsq_pipeline *p = task->self;
    gsq_turn *t = &p->decoding;
    if (gsq_turn_start(t, GSQ_STAGE_DECODE))
        gsq_turn_add_ready(t, task, p->done.decoded, p->done.gathered[0], gsq_access_can_write);
    gsq_step step = gsq_turn_run(task, t, GSQ_DECODING);
    if (step != GSQ_FINISHED)
        return step == GSQ_WORKED;
    for (const gsq_batch *b = t->batches; b < t->batches + t->batch_count; b++) {
        collect_flags(b);
        for (size_t i = b->first; i < b->end; i++) {
            const gsq_piece *piece = &b->round->pieces[i];
            gsq_access_did_write(&task->access, piece->item, piece->offset + piece->n);
        }
        if (gsq_batch_close(p, b))
            gsq_exchange_release(task, gsq_round_at(p, p->done.decoded++));
    }
    return t->batch_count != 0;
}

/* The owners of shards have written their output already. */
static bool skip_decoding(gsq_task *task)
{
    gsq_pipeline *p = task->self;
    size_t before = p->done.decoded;
    while (p->done.decoded < p->done.gathered[0])
        gsq_exchange_release(task, gsq_round_at(p, p->done.decoded++));
    return p->done.decoded != before;
}

static void retire(gsq_task *task)
{
    gsq_pipeline *p = task->self;
    while (p->done.retired < p->done.decoded &&
           gsq_exchange_is_over(task, gsq_round_at(p, p->done.retired)))
        p->done.retired++;
}

static gsq_step share_flag(gsq_task *task)
{
    gsq_pipeline *p = task->self;
    if (!p->flags.transport) {
        p->nonfinite[0] = task->items[0]->outcome.nonfinite;
        p->flags = gsq_butterfly_any(task->transport, &task->group, task->tag + GSQ_FLAG_TAG,
                                     p->nonfinite);
    }
    gsq_step step = gsq_butterfly_advance(&p->flags);
    if (step == GSQ_FINISHED)
        task->items[0]->outcome.nonfinite = p->nonfinite[0];
    return step;
}

static gsq_step advance(gsq_task *task)
{
    gsq_pipeline *p = task->self;
    retire(task);
    if (p->done.retired == p->cutter.rounds)
        return p->mode == GSQ_BLOCK_SHARDS ? share_flag(task) : GSQ_FINISHED;

    bool worked = open_rounds(task);
    worked |= encode(task);
    for (int level = 0; level < p->grid.levels; level++)
        worked |= reduce(task, level);
    for (int level = p->grid.levels - 1; level >= 0; level--)
        worked |= forward(task, level);
    worked |= p->mode == GSQ_BLOCK_SHARDS ? skip_decoding(task) : decode(task);
    return worked ? GSQ_WORKED : GSQ_WAITING;
}

const gsq_collective gsq_block_collective = {
    .gpu_obstacle = gsq_block_gpu_obstacle,
    .prepare = gsq_pipeline_prepare,
    .advance = advance,
    .destroy = gsq_pipeline_destroy,
};
