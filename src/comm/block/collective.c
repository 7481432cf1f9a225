/* The pipelined allreduce for block codecs.
 *
 * Each slice of a round has an owner. Ranks send it their encoded copy; it adds them, encodes the
 * sum, and sends that to all, so traffic stays near twice the encoded size at any number of ranks.
 * Many ranks do this over the levels of a grid, which costs one more rounding a level and saves
 * most messages. Two ranks just swap. A window of rounds is in flight, so encoding, the wire and
 * decoding overlap, in scratch that does not grow with the model.
 */
#include "comm/block/exchange.h"
#include "comm/block/turn.h"

/* ---- Stages. Each returns whether it did anything. ---- */

/* Receives are posted for the whole window, so that a rank that is ahead never waits for one. */
static bool open_rounds(gsq_stream *stream)
{
    gsq_pipeline *p = stream->self;
    size_t before = p->cutter.round;
    while (p->cutter.round < p->cutter.rounds && p->cutter.round < p->done.retired + p->window) {
        gsq_round *round = gsq_round_at(p, p->cutter.round);
        round->index = p->cutter.round;
        round->next_piece = 0;
        gsq_cutter_next(&p->cutter, round->slices, round->pieces);
        for (int level = 0; level < p->grid.levels; level++)
            gsq_exchange_expect_copies(stream, round, level);
        if (!gsq_pipeline_reuses_incoming(p))
            gsq_exchange_expect_sums(stream, round);
    }
    return p->cutter.round != before;
}

static bool encode(gsq_stream *stream)
{
    gsq_pipeline *p = stream->self;
    gsq_turn *t = &p->encoding;
    if (gsq_turn_start(t, GSQ_STAGE_ENCODE))
        gsq_turn_add_ready(t, stream, p->done.encoded, p->cutter.round, gsq_port_can_read);
    gsq_step step = gsq_turn_run(stream, t, GSQ_ENCODING);
    if (step != GSQ_FINISHED)
        return step == GSQ_WORKED;
    for (const gsq_batch *b = t->batches; b < t->batches + t->batch_count; b++) {
        if (b->end > b->first) {
            const gsq_piece *last = &b->round->pieces[b->end - 1];
            gsq_port_did_read(&stream->port, last->item, last->offset + last->n);
        }
        if (gsq_batch_close(p, b)) {
            gsq_exchange_send_copies(stream, b->round, 0);
            p->done.encoded++;
        }
    }
    return t->batch_count != 0;
}

static void collect_flags(const gsq_batch *batch)
{
    for (size_t i = batch->first; i < batch->end; i++) {
        const gsq_piece *piece = &batch->round->pieces[i];
        piece->item->nonfinite |= gsq_piece_flagged(batch, piece);
    }
}

static void pass_sums_on(gsq_stream *stream, const gsq_batch *batch)
{
    gsq_pipeline *p = stream->self;
    if (batch->level == 0 && gsq_pipeline_reuses_incoming(p))
        gsq_exchange_expect_sums(stream, batch->round);
    if (batch->level + 1 < p->grid.levels)
        gsq_exchange_send_copies(stream, batch->round, batch->level + 1);
    else if (p->mode == GSQ_BLOCK_OWNERS)
        gsq_exchange_send_sums(stream, batch->round, batch->level);
    else
        collect_flags(batch);
}

static void add_arrived(gsq_stream *stream, gsq_turn *t, int level)
{
    gsq_pipeline *p = stream->self;
    size_t available = level ? p->done.reduced[level - 1] : p->done.encoded;
    for (size_t next = p->done.reduced[level]; next < available && gsq_turn_has_room(stream, t);
         next++) {
        gsq_round *round = gsq_round_at(p, next);
        if (!gsq_exchange_has_copies(stream, round, level))
            return;
        gsq_range own = gsq_grid_range(&p->grid, level, 0);
        if (p->mode == GSQ_BLOCK_SWAP) /* the copy is added while decoding */
            p->done.reduced[level]++;
        else
            gsq_turn_add(t, stream, round, level, round->slices[own.first].piece,
                         round->slices[own.end].piece);
    }
}

static bool reduce(gsq_stream *stream, int level)
{
    gsq_pipeline *p = stream->self;
    size_t before = p->done.reduced[level];
    gsq_turn *t = &p->reducing[level];
    if (gsq_turn_start(t, GSQ_STAGE_REDUCE))
        add_arrived(stream, t, level);
    bool writes_output = p->mode == GSQ_BLOCK_SHARDS && level + 1 == p->grid.levels;
    gsq_step step = gsq_turn_run(stream, t, writes_output ? GSQ_DECODING : GSQ_ENCODING);
    if (step != GSQ_FINISHED)
        return step == GSQ_WORKED;
    for (size_t i = 0; i < t->batch_count; i++)
        pass_sums_on(stream, &t->batches[i]);
    p->done.reduced[level] += t->batch_count;
    return p->done.reduced[level] != before;
}

/* Once a level's sums are all here, they form this rank's range on the level above. */
static bool forward(gsq_stream *stream, int level)
{
    gsq_pipeline *p = stream->self;
    bool last = level + 1 == p->grid.levels;
    size_t available = last ? p->done.reduced[level] : p->done.gathered[level + 1];
    size_t *next = &p->done.gathered[level], before = *next;
    for (; *next < available && gsq_exchange_has_sums(stream, gsq_round_at(p, *next), level);
         ++*next)
        if (level && p->mode == GSQ_BLOCK_OWNERS)
            gsq_exchange_send_sums(stream, gsq_round_at(p, *next), level - 1);
    return *next != before;
}

static bool decode(gsq_stream *stream)
{
    gsq_pipeline *p = stream->self;
    gsq_turn *t = &p->decoding;
    if (gsq_turn_start(t, GSQ_STAGE_DECODE))
        gsq_turn_add_ready(t, stream, p->done.decoded, p->done.gathered[0], gsq_port_can_write);
    gsq_step step = gsq_turn_run(stream, t, GSQ_DECODING);
    if (step != GSQ_FINISHED)
        return step == GSQ_WORKED;
    for (const gsq_batch *b = t->batches; b < t->batches + t->batch_count; b++) {
        collect_flags(b);
        for (size_t i = b->first; i < b->end; i++) {
            const gsq_piece *piece = &b->round->pieces[i];
            gsq_port_did_write(&stream->port, piece->item, piece->offset + piece->n);
        }
        if (gsq_batch_close(p, b))
            gsq_exchange_release(stream, gsq_round_at(p, p->done.decoded++));
    }
    return t->batch_count != 0;
}

/* The owners of shards have written their output already. */
static bool skip_decoding(gsq_stream *stream)
{
    gsq_pipeline *p = stream->self;
    size_t before = p->done.decoded;
    while (p->done.decoded < p->done.gathered[0])
        gsq_exchange_release(stream, gsq_round_at(p, p->done.decoded++));
    return p->done.decoded != before;
}

static void retire(gsq_stream *stream)
{
    gsq_pipeline *p = stream->self;
    while (p->done.retired < p->done.decoded &&
           gsq_exchange_is_over(stream, gsq_round_at(p, p->done.retired)))
        p->done.retired++;
}

static gsq_step share_flag(gsq_stream *stream)
{
    gsq_pipeline *p = stream->self;
    if (!p->flags.engine) {
        p->nonfinite[0] = stream->items[0]->nonfinite;
        p->flags = (gsq_butterfly){
            .engine = stream->engine,
            .group = &stream->group,
            .tag = stream->tag + GSQ_FLAG_TAG,
            .record = &p->nonfinite[0],
            .incoming = &p->nonfinite[1],
            .size = sizeof(bool),
            .capacity = sizeof(bool),
            .combine = gsq_combine_or,
        };
    }
    gsq_step step = gsq_butterfly_advance(&p->flags);
    if (step == GSQ_FINISHED)
        stream->items[0]->nonfinite = p->nonfinite[0];
    return step;
}

static gsq_step advance(gsq_stream *stream)
{
    gsq_pipeline *p = stream->self;
    retire(stream);
    if (p->done.retired == p->cutter.rounds)
        return p->mode == GSQ_BLOCK_SHARDS ? share_flag(stream) : GSQ_FINISHED;

    bool worked = open_rounds(stream);
    worked |= encode(stream);
    for (int level = 0; level < p->grid.levels; level++)
        worked |= reduce(stream, level);
    for (int level = p->grid.levels - 1; level >= 0; level--)
        worked |= forward(stream, level);
    worked |= p->mode == GSQ_BLOCK_SHARDS ? skip_decoding(stream) : decode(stream);
    return worked ? GSQ_WORKED : GSQ_WAITING;
}

const gsq_collective gsq_block_collective = {
    .gpu_obstacle = gsq_block_gpu_obstacle,
    .prepare = gsq_pipeline_prepare,
    .advance = advance,
    .destroy = gsq_pipeline_destroy,
};
