/* An exact payload: the elements in the sender's type. */
#include "base/numbers.h"
#include "base/tensor.h"
#include "message/kinds.h"

#include <string.h>

static size_t bound(const gsq_item *item)
{
    return item->buffers.count * gsq_dtype_size(item->buffers.dtype);
}

static size_t encode(gsq_payload_job *job, unsigned char *out)
{
    const gsq_item *item = job->item;
    const gsq_array_kernels *kernels = job->access.kernels;
    size_t width = gsq_dtype_size(item->buffers.dtype);
    for (size_t at = 0; at < item->buffers.count; at += GSQ_CHUNK) {
        size_t n = gsq_min(GSQ_CHUNK, item->buffers.count - at);
        const void *values = gsq_payload_read(job, at, n, job->scratch);
        if (!gsq_values_finite(kernels, item, n, values))
            return SIZE_MAX;
        if (width != gsq_item_width(item)) {
            kernels->narrow(n, values, 1, item->buffers.dtype, job->spare);
            values = job->spare;
        }
        memcpy(out + at * width, values, n * width);
    }
    return bound(item);
}

static bool decode(gsq_payload_job *job, const unsigned char *in, size_t size)
{
    const gsq_item *item = job->item;
    gsq_dtype dtype = job->sent;
    size_t width = gsq_dtype_size(dtype);
    for (size_t at = 0; at < item->buffers.count; at += GSQ_CHUNK) {
        size_t n = gsq_min(GSQ_CHUNK, item->buffers.count - at);
        void *output = (char *)item->buffers.output + at * gsq_dtype_size(item->buffers.dtype);
        memcpy(dtype == item->buffers.dtype ? output : job->spare, in + at * width, n * width);
        if (dtype == item->buffers.dtype)
            continue;
        job->access.kernels->widen(n, job->spare, dtype, job->scratch);
        job->access.kernels->narrow(n, job->scratch, 1, item->buffers.dtype, output);
    }
    (void)size;
    return true;
}

const gsq_payload_kind gsq_exact_payload = {.bound = bound, .encode = encode, .decode = decode};
