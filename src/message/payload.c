#include "message/payload.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/tensor.h"
#include "message/kinds.h"

enum { SCRATCH_BYTES = GSQ_CHUNK * sizeof(double) };

static const gsq_payload_kind *kind_of(const gsq_item *item)
{
    if (item->codec->block)
        return gsq_item_is_exact(item) ? &gsq_exact_payload : &gsq_block_payload;
    return item->codec->sparse ? &gsq_sparse_payload : &gsq_linear_payload;
}

static gsq_status reserve(gsq_buffer *memory, size_t bytes)
{
    return gsq_buffer_reserve(memory, 2 * SCRATCH_BYTES + bytes, 1);
}

static gsq_payload_job job_in(const gsq_item *item, gsq_dtype sent, const gsq_buffer *memory)
{
    char *bytes = memory->data;
    return (gsq_payload_job){.item = item,
                             .sent = sent,
                             .access = {.kernels = gsq_array_kernels_for(item->view.simd)},
                             .scratch = bytes,
                             .spare = bytes + SCRATCH_BYTES,
                             .memory = bytes + 2 * SCRATCH_BYTES};
}

size_t gsq_payload_bound(const gsq_item *item)
{
    return kind_of(item)->bound(item);
}

gsq_status gsq_payload_reserve(const gsq_item *item, gsq_buffer *memory)
{
    const gsq_payload_kind *kind = kind_of(item);
    return reserve(memory, kind->memory ? kind->memory(item) : 0);
}

size_t gsq_payload_encode(gsq_item *item, const gsq_buffer *memory, void *payload)
{
    gsq_payload_job job = job_in(item, item->buffers.dtype, memory);
    size_t size = kind_of(item)->encode(&job, payload);
    item->outcome.nonfinite = size == SIZE_MAX;
    return item->outcome.nonfinite ? 0 : size;
}

static void write_nans(gsq_payload_job *job)
{
    const gsq_item *item = job->item;
    gsq_values_fill_nan(item, gsq_min(GSQ_CHUNK, item->buffers.count), job->scratch);
    for (size_t at = 0; at < item->buffers.count; at += GSQ_CHUNK)
        gsq_payload_write(job, at, gsq_min(GSQ_CHUNK, item->buffers.count - at), job->scratch);
}

static gsq_status misfit(const gsq_item *item)
{
    return GSQ_FAIL(GSQ_ERR_FORMAT,
                    "the message is damaged: its payload is not %zu elements encoded by '%s'",
                    item->buffers.count, item->codec->name);
}

/* The size is checked first, so memory is in proportion to it. Codecs never meet an empty tensor.
 */
static gsq_status reserve_for_decoding(const gsq_item *item, gsq_dtype sent, size_t size,
                                       gsq_buffer *memory)
{
    const gsq_payload_kind *kind = kind_of(item);
    gsq_item as_sent = *item;
    as_sent.buffers.dtype = sent;
    if (item->outcome.nonfinite)
        return reserve(memory, 0);
    if (!item->buffers.count && !gsq_item_is_exact(item))
        return misfit(item);
    if (kind->decoding_memory)
        return reserve(memory, kind->decoding_memory(size));
    return size == kind->bound(&as_sent) ? gsq_payload_reserve(item, memory) : misfit(item);
}

gsq_status gsq_payload_decode(const gsq_item *item, gsq_dtype sent, const void *payload,
                              size_t size)
{
    gsq_buffer memory = {0};
    GSQ_TRY(reserve_for_decoding(item, sent, size, &memory));
    gsq_payload_job job = job_in(item, sent, &memory);
    if (item->outcome.nonfinite)
        write_nans(&job);
    bool fits = item->outcome.nonfinite || kind_of(item)->decode(&job, payload, size);
    gsq_buffer_free(&memory);
    return fits ? GSQ_OK : misfit(item);
}

gsq_status gsq_payload_check_apart(const void *message, size_t size, const void *data, size_t count,
                                   gsq_dtype dtype)
{
    uintptr_t a = (uintptr_t)message, b = (uintptr_t)data;
    if (count && a < b + count * gsq_dtype_size(dtype) && b < a + size)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the message and the tensor's data overlap");
    return GSQ_OK;
}
