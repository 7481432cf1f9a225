#include "reduce/gather.h"

#include "base/numbers.h"
#include "base/tensor.h"
#include "codecs/built_in.h"
#include "codecs/descriptor.h"

typedef struct {
    gsq_item item;
    double options[GSQ_CODEC_MAX_OPTIONS];
    size_t shard_bytes;
    bool input_on_gpu, output_on_gpu;
} gathered;

const gsq_codec *gsq_gather_codec(const gsq_store *store, const char *name, size_t *min_size)
{
    static const char *const names[] = {"none", "bf16", "fp16", "int8", "int4"};
    gsq_tensor_settings settings = {0};
    if (name && !gsq_store_changes_nothing(store))
        gsq_options_tensor(store->options, name, &settings);
    *min_size = settings.min_size;
    return gsq_codec_find_built_in(names[settings.allgather]);
}

/* The keys of codecs are meant for gradients, so this one keeps its defaults. */
static void choose_codec(gathered *g, const gsq_tensor *tensor, const gsq_store *store)
{
    gsq_item *item = &g->item;
    size_t min_size, count = item->buffers.count;
    const gsq_codec *codec = gsq_gather_codec(store, tensor->name, &min_size);
    gsq_codec_defaults(codec, g->options);
    item->view.options = g->options;
    item->view.row_width = gsq_row_width(count, tensor->ndim, tensor->shape);
    if (count >= min_size &&
        codec->block->encoded_size(&item->view, count) < count * gsq_dtype_size(tensor->dtype))
        item->codec = codec;
}

static gsq_status check_stride(const gsq_call *call, const gsq_tensor *tensor, const size_t *limits)
{
    size_t width = gsq_dtype_size(tensor->dtype), largest = 0, span;
    for (size_t rank = 0; rank < call->ranks; rank++)
        largest = gsq_max(largest, (limits[rank + 1] - limits[rank]) * width);
    if (call->stride >= largest && call->stride % width == 0 &&
        !__builtin_mul_overflow(call->stride, call->ranks, &span) &&
        span <= GSQ_MAX_ELEMENTS * width)
        return GSQ_OK;
    return GSQ_FAIL(GSQ_ERR_ARGUMENT,
                    "a stride of %zu bytes does not suit tensor '%.200s', whose shards take up to "
                    "%zu bytes of %s",
                    call->stride, tensor->name ? tensor->name : "(unnamed)", largest,
                    gsq_dtype_name(tensor->dtype));
}

/* A shard may lie in its own place in the result, and in no other. */
static void list_extents(gsq_extents *extents, const gathered *g, const gsq_call *call,
                         const char *name, int own)
{
    const gsq_item_buffers *buffers = &g->item.buffers;
    size_t width = gsq_dtype_size(buffers->dtype);
    if (!buffers->count)
        return;
    if (!call->stride)
        gsq_extents_add(extents, buffers->output, buffers->count * width, name);
    for (size_t rank = 0; call->stride && rank < call->ranks; rank++)
        gsq_extents_add(extents, gsq_values_shard_at(buffers, rank),
                        (buffers->limits[rank + 1] - buffers->limits[rank]) * width, name);
    if (buffers->input != gsq_values_shard_at(buffers, (size_t)own))
        gsq_extents_add(extents, buffers->input, g->shard_bytes, name);
}

static gsq_status open_tensor(gathered *g, const gsq_call *call, size_t index, int rank,
                              size_t *limits)
{
    const gsq_tensor *tensor = &call->tensors[index];
    size_t count;
    GSQ_TRY(gsq_tensor_check(tensor, &count));
    GSQ_TRY(gsq_call_limits(call, index, count, rank, limits));
    if (call->stride)
        GSQ_TRY(check_stride(call, tensor, limits));
    *g = (gathered){.item = gsq_item_exact(tensor->data, count),
                    .shard_bytes =
                        (limits[rank + 1] - limits[rank]) * gsq_dtype_size(tensor->dtype)};
    gsq_item_buffers *buffers = &g->item.buffers;
    buffers->input = call->shards[index].data;
    buffers->dtype = tensor->dtype;
    buffers->limits = limits;
    buffers->stride = call->stride;
    if (call->may_use_cuda && count)
        GSQ_TRY(gsq_placement_locate(call, tensor->name, buffers->output, &g->output_on_gpu));
    if (call->may_use_cuda && g->shard_bytes)
        GSQ_TRY(gsq_placement_locate(call, tensor->name, buffers->input, &g->input_on_gpu));
    return GSQ_OK;
}

/* ---- Staging ---- */

static size_t whole_bytes(const gathered *g)
{
    return g->item.buffers.count * gsq_dtype_size(g->item.buffers.dtype);
}

static size_t pinned_bytes(bool on_gpu, size_t bytes)
{
    return on_gpu ? gsq_round_up(bytes, GSQ_CACHE_LINE) : 0;
}

static gsq_status stage(gathered *list, const gsq_call *call, gsq_gpu_buffer *pinned)
{
    size_t bytes = 0;
    for (gathered *g = list; g < list + call->tensor_count; g++)
        bytes += pinned_bytes(g->input_on_gpu, g->shard_bytes) +
                 pinned_bytes(g->output_on_gpu, whole_bytes(g));
    GSQ_TRY(gsq_gpu_reserve(call->gpu, GSQ_PINNED, pinned, bytes));
    char *next = pinned->data;
    for (gathered *g = list; g < list + call->tensor_count; g++) {
        gsq_item_buffers *buffers = &g->item.buffers;
        if (g->input_on_gpu) {
            gsq_gpu_copy_in_batch(call->gpu, next, buffers->input, g->shard_bytes);
            buffers->input = next;
            next += pinned_bytes(true, g->shard_bytes);
        }
        if (g->output_on_gpu) {
            buffers->output = next;
            buffers->stride = 0;
            next += pinned_bytes(true, whole_bytes(g));
        }
    }
    return gsq_gpu_finish(call->gpu);
}

static void copy_to_gpu(const gathered *g, const gsq_call *call, char *target)
{
    const gsq_item_buffers *buffers = &g->item.buffers;
    if (!call->stride)
        gsq_gpu_copy_in_batch(call->gpu, target, buffers->output, whole_bytes(g));
    for (size_t rank = 0; call->stride && rank < call->ranks; rank++) {
        size_t count = buffers->limits[rank + 1] - buffers->limits[rank];
        if (count)
            gsq_gpu_copy_in_batch(call->gpu, target + rank * call->stride,
                                  gsq_values_shard_at(buffers, rank),
                                  count * gsq_dtype_size(buffers->dtype));
    }
}

/* ---- The call ---- */

gsq_status gsq_gather_prepare(gsq_gather *gather, const gsq_call *call, const gsq_store *store,
                              gsq_task *task, gsq_placement *placement)
{
    size_t n = call->tensor_count, item_count = 0;
    GSQ_TRY(gsq_buffer_reserve(&gather->tensors, n, sizeof(gathered)));
    GSQ_TRY(gsq_buffer_reserve(&gather->items, n, sizeof(gsq_item *)));
    GSQ_TRY(gsq_buffer_reserve(&gather->limits, n, (call->ranks + 1) * sizeof(size_t)));
    GSQ_TRY(gsq_extents_start(&gather->extents, n * (call->stride ? call->ranks + 1 : 2)));
    gathered *list = gather->tensors.data;
    gsq_item **items = gather->items.data;
    size_t *limits = gather->limits.data;
    for (size_t i = 0; i < n; i++, limits += call->ranks + 1) {
        GSQ_TRY(open_tensor(&list[i], call, i, task->group.rank, limits));
        list_extents(&gather->extents, &list[i], call, call->tensors[i].name, task->group.rank);
        choose_codec(&list[i], &call->tensors[i], store);
        if (list[i].item.buffers.count)
            items[item_count++] = &list[i].item;
    }
    GSQ_TRY(gsq_extents_check(&gather->extents));
    if (call->gpu)
        GSQ_TRY(stage(list, call, &placement->early));
    GSQ_TRY(gsq_task_prepare(task, items, item_count));
    return gsq_transport_reserve(task->transport, task->transfers + GSQ_BUTTERFLY_TRANSFERS);
}

gsq_status gsq_gather_deliver(const gsq_gather *gather, const gsq_call *call, gsq_stats *totals)
{
    const gathered *list = gather->tensors.data;
    for (size_t i = 0; i < call->tensor_count; i++) {
        size_t bytes = whole_bytes(&list[i]);
        totals->input_bytes += bytes;
        totals->plain_bytes += bytes - bytes / call->ranks;
        if (list[i].output_on_gpu)
            copy_to_gpu(&list[i], call, call->tensors[i].data);
    }
    return call->gpu ? gsq_gpu_finish(call->gpu) : GSQ_OK;
}

void gsq_gather_free(gsq_gather *gather)
{
    gsq_buffer_free(&gather->tensors);
    gsq_buffer_free(&gather->items);
    gsq_buffer_free(&gather->limits);
    gsq_buffer_free(&gather->extents.memory);
}
