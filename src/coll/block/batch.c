#include "coll/block/batch.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "coll/block/on_cpu.h"
#include "gpu/block.h"

/* One thread stays closest to its caches a round at a time. Several, or a GPU, need more work
 * than that to be worth waking, and take up to half the window, so that the other half can be on
 * the transport. */
bool gsq_turn_has_room(const gsq_task *task, const gsq_turn *t)
{
    const gsq_pipeline *p = task->self;
    bool wide = p->gpu || gsq_workers_count(task->compute->workers) > 1;
    size_t rounds = wide ? gsq_div_up(p->window, 2) : 1;
    return t->batch_count < rounds && t->pieces < GSQ_PIECES_A_TURN;
}

void gsq_turn_add(gsq_turn *t, const gsq_task *task, gsq_round *round, int level, size_t first,
                  size_t end)
{
    const gsq_pipeline *p = task->self;
    t->batches[t->batch_count++] =
        (gsq_batch){task, &p->grid, p->mode, p->slots, round, level, first, end};
    t->pieces += end - first;
}

static size_t piece_count(const gsq_pipeline *p, const gsq_round *round)
{
    return round->slices[p->cutter.slices].piece;
}

void gsq_turn_add_ready(gsq_turn *t, gsq_task *task, size_t from, size_t to, gsq_access_test ready)
{
    gsq_pipeline *p = task->self;
    for (size_t index = from; index < to && gsq_turn_has_room(task, t); index++) {
        gsq_round *round = gsq_round_at(p, index);
        size_t end = round->next_piece;
        size_t most = gsq_min(piece_count(p, round), end + GSQ_PIECES_A_TURN - t->pieces);
        for (const gsq_piece *piece = round->pieces + end; end < most; end++, piece++)
            if (!ready(&task->access, piece->item, piece->offset + piece->n))
                break;
        bool completes = end == piece_count(p, round);
        if (completes || end > round->next_piece)
            gsq_turn_add(t, task, round, 0, round->next_piece, end);
        if (!completes)
            return;
    }
}

static void work_piece(void *argument, size_t index, size_t worker)
{
    const gsq_turn *t = argument;
    const gsq_batch *batch = t->batches;
    for (; index >= batch->end - batch->first; batch++)
        index -= batch->end - batch->first;
    static const gsq_piece_task tasks[] = {[GSQ_STAGE_ENCODE] = gsq_piece_encode,
                                           [GSQ_STAGE_REDUCE] = gsq_piece_reduce,
                                           [GSQ_STAGE_DECODE] = gsq_piece_decode};
    if (!batch->round->pieces[batch->first + index].item->buffers.gpu)
        tasks[t->stage](batch, batch->first + index, worker);
}

#define EACH_PIECE(b, i, t)                                                                        \
    for (const gsq_batch *b = (t)->batches; b < (t)->batches + (t)->batch_count; b++)              \
        for (size_t i = b->first; i < b->end; i++)

/* Returns how many pieces that was. */
static size_t submit(gsq_gpu *gpu, gsq_turn *t)
{
    size_t pieces = t->tasks.sum_count = t->tasks.encoding_count = 0;
    EACH_PIECE (b, i, t) {
        if (b->round->pieces[i].item->buffers.gpu) {
            gsq_piece_add_tasks(b, i, t->stage, &t->tasks);
            pieces++;
        }
    }
    gsq_gpu_decode(gpu, t->tasks.sums, t->tasks.sum_count);
    gsq_gpu_encode(gpu, t->tasks.encodings, t->tasks.encoding_count);
    t->fence = pieces ? gsq_gpu_fence(gpu) : 0;
    return pieces;
}

static void conclude(gsq_turn *t, gsq_activity activity)
{
    double time = t->started, seconds = gsq_now() - time, elements = 0;
    EACH_PIECE (b, i, t)
        elements += (double)b->round->pieces[i].n;
    EACH_PIECE (b, i, t) {
        gsq_item *item = b->round->pieces[i].item;
        double share = seconds * (double)b->round->pieces[i].n / elements;
        gsq_item_note(item, activity, time, time + share);
        time += share;
        if (item->buffers.gpu)
            gsq_piece_conclude(b, i, t->stage);
    }
    t->fence = 0;
}

gsq_step gsq_turn_run(const gsq_task *task, gsq_turn *t, gsq_activity activity)
{
    const gsq_pipeline *p = task->self;
    if (!t->pieces)
        return GSQ_FINISHED;
    if (!t->fence) {
        t->started = gsq_now();
        if (!p->gpu || submit(p->gpu, t) < t->pieces)
            gsq_workers_run(task->compute->workers, t->pieces, work_piece, t);
        if (t->fence)
            return GSQ_WORKED;
    } else if (!gsq_gpu_passed(p->gpu, t->fence)) {
        return GSQ_WAITING;
    }
    conclude(t, activity);
    return GSQ_FINISHED;
}

bool gsq_batch_close(const gsq_pipeline *p, const gsq_batch *batch)
{
    bool complete = batch->end == piece_count(p, batch->round);
    batch->round->next_piece = complete ? 0 : batch->end;
    return complete;
}
