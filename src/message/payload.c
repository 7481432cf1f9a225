#include "message/payload.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/tensor.h"
#include "encode/block.h"
#include "encode/linear.h"
#include "encode/sparse.h"

#include <string.h>

enum { SCRATCH_BYTES = GSQ_CHUNK * sizeof(double), ENTRY_BYTES = 4 };

typedef struct {
    const gsq_item *item;
    gsq_dtype sent; /* the sender's type; when decoding, the item has the receiver's */
    gsq_access access;
    void *scratch, *spare; /* SCRATCH_BYTES each */
    void *memory;          /* what the kind asked for */
} job;

typedef struct {
    size_t (*bound)(const gsq_item *item);
    /* Optional. Bytes of job->memory for encoding, and for decoding too if the size is fixed. */
    size_t (*memory)(const gsq_item *item);
    /* Returns the size, or SIZE_MAX for Inf or NaN. */
    size_t (*encode)(const job *j, char *out);
    /* Returns false, with no output written, if it refuses the bytes. */
    bool (*decode)(const job *j, const char *in, size_t size);
} payload_kind;

static gsq_tile tiles_of(const job *j, size_t length)
{
    return (gsq_tile){
        .access = &j->access, .item = j->item, .end = j->item->buffers.count, .length = length};
}

/* ---- Exact: the elements in the sender's type ---- */

static size_t exact_bound(const gsq_item *item)
{
    return item->buffers.count * gsq_dtype_size(item->buffers.dtype);
}

static size_t exact_encode(const job *j, char *out)
{
    size_t width = gsq_dtype_size(j->sent);
    for (gsq_tile t = tiles_of(j, GSQ_CHUNK); gsq_tile_next(&t);) {
        const void *values = gsq_access_read(&j->access, j->item, t.offset, t.n, j->scratch);
        if (!gsq_values_finite(j->access.kernels, j->item, t.n, values))
            return SIZE_MAX;
        if (width != gsq_item_width(j->item)) {
            j->access.kernels->narrow(t.n, values, 1, j->sent, j->spare);
            values = j->spare;
        }
        memcpy(out + t.offset * width, values, t.n * width);
    }
    return exact_bound(j->item);
}

static bool exact_decode(const job *j, const char *in, size_t size)
{
    const gsq_item *item = j->item;
    size_t width = gsq_dtype_size(j->sent);
    if (size && j->sent == item->buffers.dtype) {
        memcpy(item->buffers.output, in, size);
        return true;
    }
    for (gsq_tile t = tiles_of(j, GSQ_CHUNK); gsq_tile_next(&t);) {
        memcpy(j->spare, in + t.offset * width, t.n * width); /* to align it */
        j->access.kernels->widen(t.n, j->spare, j->sent, j->scratch);
        j->access.kernels->narrow(t.n, j->scratch, 1, item->buffers.dtype,
                                  gsq_values_output_at(&item->buffers, t.offset));
    }
    return true;
}

/* ---- Block: the granules in a row ---- */

/* A unit is as many granules as a chunk holds. */
static gsq_coding coding_of(const gsq_item *item)
{
    const gsq_block_ops *ops = item->codec->block;
    size_t granule = gsq_max(1, gsq_min(ops->granule(&item->view), GSQ_CHUNK));
    size_t unit = GSQ_CHUNK / granule * granule;
    return (gsq_coding){item->codec, item->view, unit, ops->encoded_size(&item->view, unit)};
}

static size_t block_bound(const gsq_item *item)
{
    gsq_coding coding = coding_of(item);
    size_t rest = item->buffers.count % coding.unit;
    return item->buffers.count / coding.unit * coding.unit_bytes +
           (rest ? item->codec->block->encoded_size(&item->view, rest) : 0);
}

static size_t block_encode(const job *j, char *out)
{
    gsq_coding coding = coding_of(j->item);
    bool finite = gsq_tiles_encode(tiles_of(j, coding.unit), &coding, j->scratch, out);
    return finite ? block_bound(j->item) : SIZE_MAX;
}

static bool block_decode(const job *j, const char *in, size_t size)
{
    (void)size;
    gsq_coding coding = coding_of(j->item);
    gsq_tiles_decode(tiles_of(j, coding.unit), &coding, &in, 1, j->scratch);
    return true;
}

/* ---- Sparse: one list of entries ---- */

static size_t list_bytes(size_t entries)
{
    return gsq_round_up(entries * GSQ_ENTRY_MEMORY, GSQ_CACHE_LINE);
}

static size_t sparse_bound(const gsq_item *item)
{
    return gsq_entries_bound(gsq_sparse_selection(item).k, item->buffers.count);
}

static size_t sparse_memory(const gsq_item *item)
{
    gsq_selection selection = gsq_sparse_selection(item);
    return list_bytes(selection.k) + gsq_selection_work_size(&selection);
}

static size_t sparse_encode(const job *j, char *out)
{
    gsq_selection selection = gsq_sparse_selection(j->item);
    gsq_entries list = gsq_entries_in(j->memory, selection.k);
    void *work = (char *)j->memory + list_bytes(selection.k);
    gsq_sparse_begin(&selection, &j->access, j->item, work, j->scratch);
    for (size_t at = 0; at < j->item->buffers.count; at += GSQ_CHUNK)
        if (!gsq_sparse_read_chunk(&selection, &j->access, j->item, at, NULL, j->scratch))
            return SIZE_MAX;
    gsq_selection_choose(&selection, &list);
    gsq_selection_release(&selection, &list);
    return gsq_entries_encode(&list, out);
}

static bool sparse_decode(const job *j, const char *in, size_t size)
{
    size_t limit = size / ENTRY_BYTES, count = j->item->buffers.count;
    gsq_entries list = gsq_entries_in(j->memory, limit);
    if (!size || gsq_entries_decode(in, size, limit, count, &list) != size || list.nonfinite)
        return false;
    for (size_t at = 0; at < count; at += GSQ_CHUNK)
        gsq_sparse_write_chunk(&list, 1, &j->access, j->item, at, j->scratch);
    return true;
}

/* ---- Linear: the basis, then the factors ---- */

static size_t linear_bound(const gsq_item *item)
{
    const gsq_linear_ops *ops = item->codec->linear;
    if (!gsq_linear_pays(item))
        return SIZE_MAX;
    size_t basis = ops->basis ? ops->basis->count(&item->view) : 0;
    return (basis + ops->factors->count(&item->view)) * sizeof(float);
}

static size_t linear_encode(const job *j, char *out)
{
    gsq_linear_step step;
    gsq_linear_init(&step, &j->access, j->item, j->memory);
    gsq_linear_compress(&step, j->scratch);
    size_t basis = step.counts[GSQ_LINEAR_BASIS] * sizeof(float);
    size_t factors = step.counts[GSQ_LINEAR_FACTORS] * sizeof(float);
    if (basis)
        memcpy(out, step.sums[GSQ_LINEAR_BASIS], basis);
    memcpy(out + basis, step.sums[GSQ_LINEAR_FACTORS], factors);
    return step.nonfinite ? SIZE_MAX : basis + factors;
}

static bool linear_decode(const job *j, const char *in, size_t size)
{
    gsq_linear_step step;
    gsq_linear_init(&step, &j->access, j->item, j->memory);
    size_t basis = step.counts[GSQ_LINEAR_BASIS] * sizeof(float);
    if (basis)
        memcpy(step.sums[GSQ_LINEAR_BASIS], in, basis);
    memcpy(step.sums[GSQ_LINEAR_FACTORS], in + basis, size - basis);
    gsq_linear_decompress(&step, j->scratch);
    return true;
}

/* ---- Any kind ---- */

static const payload_kind *kind_of(const gsq_item *item)
{
    static const payload_kind exact = {exact_bound, NULL, exact_encode, exact_decode};
    static const payload_kind block = {block_bound, NULL, block_encode, block_decode};
    static const payload_kind sparse = {sparse_bound, sparse_memory, sparse_encode, sparse_decode};
    static const payload_kind linear = {linear_bound, gsq_linear_memory, linear_encode,
                                        linear_decode};
    if (item->codec->block)
        return gsq_item_is_exact(item) ? &exact : &block;
    return item->codec->sparse ? &sparse : &linear;
}

static gsq_status reserve(gsq_buffer *memory, size_t bytes)
{
    return gsq_buffer_reserve(memory, 2 * SCRATCH_BYTES + bytes, 1);
}

static job job_in(const gsq_item *item, gsq_dtype sent, const gsq_buffer *memory)
{
    char *bytes = memory->data;
    return (job){.item = item,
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
    const payload_kind *kind = kind_of(item);
    return reserve(memory, kind->memory ? kind->memory(item) : 0);
}

size_t gsq_payload_encode(gsq_item *item, const gsq_buffer *memory, void *payload)
{
    job j = job_in(item, item->buffers.dtype, memory);
    size_t size = kind_of(item)->encode(&j, payload);
    item->outcome.nonfinite = size == SIZE_MAX;
    return item->outcome.nonfinite ? 0 : size;
}

static gsq_status misfit(const gsq_item *item)
{
    return GSQ_FAIL(GSQ_ERR_FORMAT,
                    "the message is damaged: its payload is not %zu elements encoded by '%s'",
                    item->buffers.count, item->codec->name);
}

/* The size is checked first, so memory is in proportion to it. No codec meets an empty tensor. */
static gsq_status reserve_for_decoding(const gsq_item *item, gsq_dtype sent, size_t size,
                                       gsq_buffer *memory)
{
    gsq_item as_sent = *item;
    as_sent.buffers.dtype = sent;
    if (item->outcome.nonfinite)
        return reserve(memory, 0);
    if (!item->buffers.count && !gsq_item_is_exact(item))
        return misfit(item);
    if (item->codec->sparse) /* the only kind that may be shorter than its bound */
        return reserve(memory, list_bytes(size / ENTRY_BYTES));
    return size == gsq_payload_bound(&as_sent) ? gsq_payload_reserve(item, memory) : misfit(item);
}

gsq_status gsq_payload_decode(const gsq_item *item, gsq_dtype sent, const void *payload,
                              size_t size)
{
    gsq_buffer memory = {0};
    GSQ_TRY(reserve_for_decoding(item, sent, size, &memory));
    job j = job_in(item, sent, &memory);
    if (item->outcome.nonfinite)
        gsq_tiles_write_nan(tiles_of(&j, GSQ_CHUNK), j.scratch);
    bool fits = item->outcome.nonfinite || kind_of(item)->decode(&j, payload, size);
    gsq_buffer_free(&memory);
    return fits ? GSQ_OK : misfit(item);
}

gsq_status gsq_payload_check_apart(const void *message, size_t size, const void *data, size_t count,
                                   gsq_dtype dtype)
{
    if (count && gsq_buffers_overlap(message, size, data, count * gsq_dtype_size(dtype)))
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the message and the tensor's data overlap");
    return GSQ_OK;
}
