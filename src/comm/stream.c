#include "comm/stream.h"

#include "comm/channel.h"

gsq_status gsq_stream_prepare(gsq_stream *stream, gsq_item **items, size_t item_count)
{
    stream->items = items;
    stream->item_count = item_count;
    stream->transfers = 0;
    stream->finished = item_count == 0;
    if (stream->finished)
        return GSQ_OK;
    for (size_t i = 0; i < item_count; i++)
        items[i]->view.simd = stream->engine->simd;
    if (stream->port.shared)
        gsq_channel_open(stream->port.shared, items, item_count);
    return stream->collective->prepare(stream);
}

gsq_gpu *gsq_stream_gpu(const gsq_stream *stream)
{
    for (size_t i = 0; stream->engine->gpu && i < stream->item_count; i++)
        if (stream->items[i]->gpu)
            return stream->engine->gpu;
    return NULL;
}

gsq_step gsq_stream_advance(gsq_stream *stream)
{
    if (!stream->item_count)
        return GSQ_FINISHED;
    gsq_channel *channel = stream->port.shared;
    bool worked = channel && gsq_channel_pump(channel, stream->port.kernels);
    if (!stream->finished) {
        gsq_step step = stream->collective->advance(stream);
        stream->finished = step == GSQ_FINISHED;
        worked |= step != GSQ_WAITING;
    }
    if (stream->finished && (!channel || gsq_channel_finish(channel)))
        return GSQ_FINISHED;
    return worked ? GSQ_WORKED : GSQ_WAITING;
}

void gsq_stream_destroy(gsq_stream *stream)
{
    if (stream->self)
        stream->collective->destroy(stream->self);
    stream->self = NULL;
}
