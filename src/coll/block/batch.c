#include "coll/block/batch.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "coll/block/exchange.h"
#include "coll/block/on_gpu.h"
#include "gpu/block.h"

/* One thread stays closest to its caches a round at a time. Several, or a GPU, need more work than
 * that to be worth waking. They take up to half the window, so the other half can be in transit. */
static bool has_room(const gsq_pipeline *p, const gsq_batch *batch)
{
    bool wide = p->gpu || gsq_workers_count(p->task->compute->workers) > 1;
    size_t rounds = wide ? gsq_div_up(gsq_min(p->window, GSQ_USUAL_WINDOW), 2) : 1;
    return batch->rounds < rounds && batch->count < GSQ_BATCH_PIECES;
}

/* The next pieces of rounds [from, to), as far as the channel is ready for them. */
static void add_ready(gsq_pipeline *p, gsq_batch *batch, size_t from, size_t to,
                      gsq_channel_test ready)
{
    while (from + batch->rounds < to && has_room(p, batch)) {
        gsq_round *round = gsq_round_at(p, from + batch->rounds);
        for (; batch->next_piece < round->slices[p->partition.slices].piece; batch->next_piece++) {
            gsq_piece *piece = &round->pieces[batch->next_piece];
            if (batch->count == GSQ_BATCH_PIECES ||
                !ready(p->task->channel, piece->item, piece->offset + piece->n))
                return;
            batch->pieces[batch->count++] = piece;
        }
        batch->next_piece = 0;
        batch->rounds++;
    }
}

/* This rank's range in rounds [from, to), as far as the peers' copies have arrived. */
static void add_arrived(gsq_pipeline *p, gsq_batch *batch, size_t from, size_t to)
{
    for (; from + batch->rounds < to && has_room(p, batch); batch->rounds++) {
        gsq_round *round = gsq_round_at(p, from + batch->rounds);
        if (!gsq_exchange_has_copies(p, round, batch->level))
            return;
        if (p->mode == GSQ_BLOCK_SWAP) /* the copy is added while decoding */
            continue;
        gsq_slice_range own = gsq_grid_range(&p->grid, batch->level, 0);
        for (size_t i = round->slices[own.first].piece; i < round->slices[own.end].piece; i++)
            batch->pieces[batch->count++] = &round->pieces[i];
    }
}

bool gsq_batch_fill(gsq_pipeline *p, gsq_batch *batch)
{
    int level = batch->level;
    batch->count = batch->rounds = 0;
    if (batch->stage == GSQ_STAGE_ENCODE)
        add_ready(p, batch, p->done.encoded, p->partition.round, gsq_channel_can_read);
    else if (batch->stage == GSQ_STAGE_REDUCE)
        add_arrived(p, batch, p->done.reduced[level],
                    level ? p->done.reduced[level - 1] : p->done.encoded);
    else if (p->mode == GSQ_BLOCK_SHARDS && !p->task->channel) /* the output is written already */
        batch->rounds = p->done.gathered[0] - p->done.decoded;
    else
        add_ready(p, batch, p->done.decoded, p->done.gathered[0], gsq_channel_can_write);
    return batch->count || batch->rounds;
}

void gsq_batch_start(gsq_batch *batch)
{
    gsq_gpu *gpu = batch->pipeline->gpu;
    batch->started = batch->count ? gsq_now() : 0;
    batch->cpu_count = batch->sum_count = batch->encoding_count = 0;
    for (size_t i = 0; i < batch->count; i++) {
        if (batch->pieces[i]->item->buffers.gpu)
            gsq_piece_add_gpu_tasks(batch, batch->pieces[i]);
        else
            batch->on_cpu[batch->cpu_count++] = batch->pieces[i];
    }
    if (batch->cpu_count == batch->count)
        return;
    gsq_gpu_decode(gpu, batch->sums, batch->sum_count);
    gsq_gpu_encode(gpu, batch->encodings, batch->encoding_count);
    batch->fence = gsq_gpu_fence(gpu);
}

static gsq_activity activity_of(const gsq_batch *batch)
{
    const gsq_pipeline *p = batch->pipeline;
    bool writes_shards = p->mode == GSQ_BLOCK_SHARDS && batch->level + 1 == p->grid.levels;
    return batch->stage == GSQ_STAGE_DECODE || writes_shards ? GSQ_DECODING : GSQ_ENCODING;
}

bool gsq_batch_finish(gsq_batch *batch)
{
    if (!batch->count)
        return true;
    if (batch->fence && !gsq_gpu_passed(batch->pipeline->gpu, batch->fence))
        return false;
    batch->fence = 0;
    double time = batch->started, seconds = gsq_now() - time, elements = 0;
    for (size_t i = 0; i < batch->count; i++)
        elements += (double)batch->pieces[i]->n;
    for (size_t i = 0; i < batch->count; i++) {
        const gsq_piece *piece = batch->pieces[i];
        double share = seconds * (double)piece->n / elements;
        gsq_item_note(piece->item, activity_of(batch), time, time + share);
        time += share;
        if (piece->item->buffers.gpu)
            gsq_piece_take_gpu_results(batch, piece);
    }
    return true;
}
