#include "core/request.h"

void gsq_request_enqueue(gsq_context *ctx, gsq_request *request)
{
    gsq_queue *queue = &ctx->progress.queue;
    request->ctx = ctx;
    if (ctx->placement.gpu && !gsq_queue_first(queue))
        gsq_gpu_free_deferred(ctx->placement.gpu);
    if (request->call.status == GSQ_OK)
        request->call.status = gsq_placement_mark(&ctx->placement, &request->call, ctx->world.rank);
    gsq_queue_push(queue, request);
}

gsq_status gsq_request_run(gsq_context *ctx, const gsq_call *call)
{
    gsq_request request; /* not zeroed: the message is long, and a small call is timed in ns */
    request.call = *call;
    request.names = NULL;
    gsq_request_enqueue(ctx, &request);
    gsq_progress_wait(&ctx->progress, &request);
    return gsq_request_outcome(&request);
}

gsq_status gsq_context_negotiate(gsq_context *ctx, gsq_status status, const char *statement)
{
    return gsq_request_run(ctx, &(gsq_call){.statement = statement, .status = status});
}

/* ---- Non-blocking calls ---- */

/* One character past the limit is enough for a long name to be refused later. */
static size_t name_size(const gsq_tensor *tensor)
{
    return tensor->name ? strnlen(tensor->name, GSQ_MAX_NAME + 1) + 1 : 0;
}

static size_t rows_size(const gsq_call *call, size_t index)
{
    return call->shards[index].rows ? call->ranks * sizeof(size_t) : 0;
}

/* Returns the end of the copy. */
static char *copy_shards(const gsq_call *call, size_t n, gsq_shard *shards)
{
    char *next = (char *)(shards + n);
    for (size_t i = 0; i < n; next += rows_size(call, i++)) {
        shards[i] = call->shards[i];
        if (shards[i].rows)
            shards[i].rows = memcpy(next, shards[i].rows, rows_size(call, i));
    }
    return next;
}

/* In one allocation: the request, its pending names, the tensors, the shards and the names' text.
 */
static gsq_request *copy_call(const gsq_call *call)
{
    size_t n = call->status == GSQ_OK ? call->tensor_count : 0, sharded = call->shards ? n : 0;
    size_t bytes = sizeof(gsq_request);
    for (size_t i = 0; i < sharded; i++)
        bytes += sizeof(gsq_shard) + rows_size(call, i);
    for (size_t i = 0; i < n; i++)
        bytes += sizeof(gsq_pending_name) + sizeof(gsq_tensor) + name_size(&call->tensors[i]);
    gsq_request *request = gsq_calloc(1, bytes);
    if (!request)
        return NULL;

    request->names = (gsq_pending_name *)(request + 1);
    gsq_tensor *tensors = (gsq_tensor *)(request->names + n);
    gsq_shard *shards = (gsq_shard *)(tensors + n);
    char *names = copy_shards(call, sharded, shards);
    request->call = *call;
    request->call.tensors = tensors;
    request->call.tensor_count = n;
    request->call.shards = call->shards ? shards : NULL;
    for (size_t i = 0; i < n; i++) {
        size_t size = name_size(&call->tensors[i]);
        tensors[i] = call->tensors[i];
        if (size)
            tensors[i].name = memcpy(names, tensors[i].name, size - 1);
        names += size;
    }
    return request;
}

gsq_status gsq_request_post(gsq_context *ctx, const gsq_call *call, gsq_request **request)
{
    if (!request) {
        gsq_error_set("the pointer for the request is NULL");
        return gsq_request_run(ctx, &(gsq_call){.status = GSQ_ERR_ARGUMENT});
    }
    if (!(*request = copy_call(call)))
        return gsq_request_run(ctx, &(gsq_call){.status = GSQ_ERR_MEMORY});
    gsq_request_enqueue(ctx, *request);
    gsq_progress_start(&ctx->progress, *request);
    return GSQ_OK;
}

gsq_status gsq_wait(gsq_request **request)
{
    if (!request)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "gsq_wait got a NULL pointer");
    gsq_request *finished = *request;
    if (!finished)
        return GSQ_OK;
    gsq_progress_wait(&finished->ctx->progress, finished);
    *request = NULL;
    return gsq_queue_release(&finished->ctx->progress.queue, finished);
}

gsq_status gsq_test(gsq_request **request, int *done)
{
    if (!request || !done)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "gsq_test got a NULL pointer");
    if (*request && !(*request)->done)
        gsq_progress_poll(&(*request)->ctx->progress, *request);
    *done = !*request || (*request)->done;
    return *done ? gsq_wait(request) : GSQ_OK;
}
