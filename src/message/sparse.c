/* A sparse codec's payload: one list of entries. */
#include "base/memory.h"
#include "base/numbers.h"
#include "codecs/sparse/selection.h"
#include "message/kinds.h"

#include <string.h>

enum { ENTRY_BYTES = 4 };

static gsq_selection selection_of(const gsq_item *item)
{
    return gsq_selection_plan(item->codec, &item->view, item->warmup, item->residual,
                              item->pre.velocity);
}

static size_t list_bytes(size_t entries)
{
    return gsq_round_up(entries * GSQ_ENTRY_MEMORY, GSQ_CACHE_LINE);
}

static size_t bound(const gsq_item *item)
{
    return gsq_entries_bound(selection_of(item).k, item->buffers.count);
}

static size_t memory(const gsq_item *item)
{
    gsq_selection selection = selection_of(item);
    return list_bytes(selection.k) + gsq_selection_work_size(&selection);
}

static const float *peek_input(const void *source, size_t offset, size_t n, float *scratch)
{
    const gsq_payload_job *job = source;
    return gsq_access_peek(&job->access, job->item, offset, n, scratch);
}

static size_t encode(gsq_payload_job *job, unsigned char *out)
{
    const gsq_item *item = job->item;
    gsq_selection selection = selection_of(item);
    gsq_entries list = gsq_entries_in(job->memory, selection.k);
    selection.view.work = (char *)job->memory + list_bytes(selection.k);
    gsq_selection_preview(&selection, peek_input, job, job->scratch);
    for (size_t at = 0; at < item->buffers.count; at += GSQ_CHUNK) {
        size_t n = gsq_min(GSQ_CHUNK, item->buffers.count - at);
        if (!gsq_selection_absorb(&selection, at, n, gsq_payload_read(job, at, n, job->scratch),
                                  NULL))
            return SIZE_MAX;
    }
    gsq_selection_choose(&selection, &list);
    gsq_selection_release(&selection, &list);
    return gsq_entries_encode(&list, out);
}

static size_t decoding_memory(size_t size)
{
    return list_bytes(size / ENTRY_BYTES);
}

static bool decode(gsq_payload_job *job, const unsigned char *in, size_t size)
{
    const gsq_item *item = job->item;
    size_t limit = size / ENTRY_BYTES;
    gsq_entries list = gsq_entries_in(job->memory, limit);
    if (!size || gsq_entries_decode(in, size, limit, item->buffers.count, &list) != size ||
        list.nonfinite)
        return false;
    for (size_t at = 0; at < item->buffers.count; at += GSQ_CHUNK) {
        size_t n = gsq_min(GSQ_CHUNK, item->buffers.count - at);
        float *values = gsq_access_target(item, at, n, job->scratch);
        memset(values, 0, n * sizeof *values);
        gsq_entries_scatter(&list, at, n, values);
        gsq_payload_write(job, at, n, values);
    }
    return true;
}

const gsq_payload_kind gsq_sparse_payload = {.bound = bound,
                                             .memory = memory,
                                             .decoding_memory = decoding_memory,
                                             .encode = encode,
                                             .decode = decode};
