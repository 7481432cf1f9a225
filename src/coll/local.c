/* The exact sum within one host. The channel already adds the host's ranks and hands them the
 * result, so each local owner reads and writes its part of the caller's memory just once. */
#include "base/clock.h"
#include "base/numbers.h"
#include "coll/task.h"

typedef struct {
    size_t item, offset;
} local_state;

static gsq_status prepare(gsq_task *task)
{
    *(local_state *)task->self = (local_state){0};
    return GSQ_OK;
}

static void sum_chunk(gsq_task *task, gsq_item *item, size_t begin, size_t end)
{
    void *scratch = gsq_compute_scratch(task->compute, 0, 0);
    double start = gsq_now();
    for (size_t at = begin, n; at < end; at += n) {
        n = gsq_min(end - at, task->compute->tile);
        item->outcome.nonfinite |= !gsq_channel_sum(task->channel, item, at, n, scratch);
    }
    gsq_channel_did_read(task->channel, item, end);
    gsq_channel_did_write(task->channel, item, end);
    gsq_item_note(item, GSQ_DECODING, start, gsq_now());
}

/* A single host counts the bytes that would go between hosts, as it does in the shared slots. The
 * sums of a reduce-scatter would not travel back. */
static void count_sent_bytes(gsq_task *task, gsq_item *item)
{
    const gsq_channel *channel = task->channel;
    if (!channel->returns_in_place)
        return;
    size_t pushed = item->buffers.count - item->view.count;
    size_t returned = item->view.count * (size_t)(channel->ranks - 1);
    size_t scattered = item->buffers.count - item->buffers.output_count;
    uint64_t bytes = (item->buffers.limits ? scattered : pushed + returned) * gsq_item_width(item);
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
            if (!gsq_channel_can_read(task->channel, item, end) ||
                !gsq_channel_can_write(task->channel, item, end))
                return step;
            sum_chunk(task, item, state->offset, end);
            state->offset = end;
            step = GSQ_WORKED;
        }
        count_sent_bytes(task, item);
    }
    return GSQ_FINISHED;
}

const gsq_collective gsq_local_collective = {
    .state_size = sizeof(local_state),
    .prepare = prepare,
    .advance = advance,
};
