/* The exact sum within one host. The tensor access already adds the host's ranks and hands them the
 * result, so each local owner only passes its part through: one read and one write of the caller's
 * memory. */
#include "base/clock.h"
#include "base/numbers.h"
#include "coll/task.h"
#include "shm/channel.h"

#include <stdlib.h>

typedef struct {
    size_t item, offset;
} local_state;

static gsq_status prepare(gsq_task *task)
{
    if (!task->self && !(task->self = gsq_calloc(1, sizeof(local_state))))
        return GSQ_ERR_MEMORY;
    *(local_state *)task->self = (local_state){0};
    return GSQ_OK;
}

static void pass_chunk(gsq_task *task, gsq_item *item, size_t begin, size_t end)
{
    gsq_access *access = &task->access;
    void *scratch = gsq_compute_scratch(task->compute, 0, 0);
    double start = gsq_now();
    for (size_t at = begin, n; at < end; at += n) {
        n = gsq_min(end - at, task->compute->tile);
        item->outcome.nonfinite |= !gsq_access_pass(access, item, at, n, scratch);
    }
    gsq_access_did_read(access, item, end);
    gsq_access_did_write(access, item, end);
    gsq_item_note(item, GSQ_DECODING, start, gsq_now());
}

/* What the other ranks of a single host read counts as sent, as it does on the board. */
static void count_sent_bytes(gsq_task *task, gsq_item *item)
{
    const gsq_channel *channel = task->access.shared;
    if (!channel || !channel->returns_in_place)
        return;
    size_t pushed = item->buffers.count - item->view.count;
    size_t returned = item->view.count * (size_t)(channel->ranks - 1);
    uint64_t bytes = (pushed + returned) * gsq_item_width(item);
    item->outcome.sent_bytes += bytes;
    task->transport->sent_bytes += bytes;
}

static gsq_step advance(gsq_task *task)
{
    local_state *state = task->self;
    gsq_step step = GSQ_WAITING;
    for (; state->item < task->item_count; state->item++, state->offset = 0) {
        gsq_item *item = task->items[state->item];
        while (state->offset < item->view.count) {
            size_t end = gsq_min(item->view.count, state->offset + GSQ_CHUNK);
            if (!gsq_access_can_read(&task->access, item, end) ||
                !gsq_access_can_write(&task->access, item, end))
                return step;
            pass_chunk(task, item, state->offset, end);
            state->offset = end;
            step = GSQ_WORKED;
        }
        count_sent_bytes(task, item);
    }
    return GSQ_FINISHED;
}

const gsq_collective gsq_local_collective = {
    .prepare = prepare,
    .advance = advance,
    .destroy = free,
};
