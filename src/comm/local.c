/* The exact sum within one host. The port already adds the host's ranks and hands them the result,
 * so each lane only passes its part through: one read and one write of the caller's memory. */
#include "base/clock.h"
#include "base/numbers.h"
#include "comm/channel.h"
#include "comm/stream.h"

#include <stdlib.h>

typedef struct {
    size_t item, offset;
} local_state;

static gsq_status prepare(gsq_stream *stream)
{
    if (!stream->self && !(stream->self = gsq_calloc(1, sizeof(local_state))))
        return GSQ_ERR_MEMORY;
    *(local_state *)stream->self = (local_state){0};
    return GSQ_OK;
}

static void pass_chunk(gsq_stream *stream, gsq_item *item, size_t begin, size_t end)
{
    gsq_port *port = &stream->port;
    void *scratch = gsq_engine_scratch(stream->engine, 0, 0);
    double start = gsq_now();
    for (size_t at = begin, n; at < end; at += n) {
        n = gsq_min(end - at, stream->engine->tile);
        item->nonfinite |= !gsq_port_pass(port, item, at, n, scratch);
    }
    gsq_port_did_read(port, item, end);
    gsq_port_did_write(port, item, end);
    gsq_item_note(item, GSQ_DECODING, start, gsq_now());
}

/* What the other ranks of a single host read counts as sent, as it does on the board. */
static void count_sent_bytes(gsq_stream *stream, gsq_item *item)
{
    const gsq_channel *channel = stream->port.shared;
    if (!channel || !channel->returns_in_place)
        return;
    size_t pushed = item->count - item->view.count;
    size_t returned = item->view.count * (size_t)(channel->ranks - 1);
    uint64_t bytes = (pushed + returned) * gsq_item_width(item);
    item->sent_bytes += bytes;
    stream->engine->wire.sent_bytes += bytes;
}

static gsq_step advance(gsq_stream *stream)
{
    local_state *state = stream->self;
    gsq_step step = GSQ_WAITING;
    for (; state->item < stream->item_count; state->item++, state->offset = 0) {
        gsq_item *item = stream->items[state->item];
        while (state->offset < item->view.count) {
            size_t end = gsq_min(item->view.count, state->offset + GSQ_CHUNK);
            if (!gsq_port_can_read(&stream->port, item, end) ||
                !gsq_port_can_write(&stream->port, item, end))
                return step;
            pass_chunk(stream, item, state->offset, end);
            state->offset = end;
            step = GSQ_WORKED;
        }
        count_sent_bytes(stream, item);
    }
    return GSQ_FINISHED;
}

const gsq_collective gsq_local_collective = {
    .prepare = prepare,
    .advance = advance,
    .destroy = free,
};
