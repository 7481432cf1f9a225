/* A block codec's payload: its granules in a row. */
#include "base/numbers.h"
#include "message/kinds.h"

#include <string.h>

static size_t chunk_of(const gsq_item *item)
{
    size_t granule = gsq_max(1, gsq_min(item->codec->block->granule(&item->view), GSQ_CHUNK));
    return GSQ_CHUNK / granule * granule;
}

static size_t bound(const gsq_item *item)
{
    const gsq_block_ops *ops = item->codec->block;
    size_t chunk = chunk_of(item), rest = item->buffers.count % chunk;
    return item->buffers.count / chunk * ops->encoded_size(&item->view, chunk) +
           (rest ? ops->encoded_size(&item->view, rest) : 0);
}

static size_t encode(gsq_payload_job *job, unsigned char *out)
{
    const gsq_item *item = job->item;
    const gsq_block_ops *ops = item->codec->block;
    size_t chunk = chunk_of(item), size = 0;
    for (size_t at = 0; at < item->buffers.count; at += chunk) {
        size_t n = gsq_min(chunk, item->buffers.count - at);
        float *residual = item->residual && !item->pre.drain ? item->residual + at : NULL;
        if (ops->encode(&item->view, at, n, gsq_payload_read(job, at, n, job->scratch), residual,
                        out + size))
            return SIZE_MAX;
        size += ops->encoded_size(&item->view, n);
    }
    return size;
}

static bool decode(gsq_payload_job *job, const unsigned char *in, size_t size)
{
    const gsq_item *item = job->item;
    const gsq_block_ops *ops = item->codec->block;
    size_t chunk = chunk_of(item);
    for (size_t at = 0; at < item->buffers.count; at += chunk) {
        size_t n = gsq_min(chunk, item->buffers.count - at);
        float *values = gsq_access_target(item, at, n, job->scratch);
        ops->decode(&item->view, at, n, in, NULL, values);
        gsq_payload_write(job, at, n, values);
        in += ops->encoded_size(&item->view, n);
    }
    (void)size;
    return true;
}

const gsq_payload_kind gsq_block_payload = {.bound = bound, .encode = encode, .decode = decode};
