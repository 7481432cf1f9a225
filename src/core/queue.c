#include "core/queue.h"

#include "core/progress.h"

#include <utlist.h>

gsq_status gsq_queue_init(gsq_queue *queue, gsq_progress_mode mode)
{
    int level = MPI_THREAD_SINGLE;
    MPI_Query_thread(&level);
    if (mode == GSQ_PROGRESS_THREAD && level != MPI_THREAD_MULTIPLE)
        return GSQ_FAIL(GSQ_ERR_OPTION,
                        "progress=thread needs MPI_Init_thread with MPI_THREAD_MULTIPLE");
    queue->wants_thread = mode != GSQ_PROGRESS_CALLER && level == MPI_THREAD_MULTIPLE;
    pthread_mutex_init(&queue->lock, NULL);
    pthread_mutex_init(&queue->driving, NULL);
    pthread_cond_init(&queue->wake, NULL);
    queue->ready = true;
    return GSQ_OK;
}

void gsq_queue_free(gsq_queue *queue)
{
    if (!queue->ready)
        return;
    gsq_progress_stop(queue);
    pthread_cond_destroy(&queue->wake);
    pthread_mutex_destroy(&queue->driving);
    pthread_mutex_destroy(&queue->lock);
}

/* ---- Names in flight. The queue's lock is held. ---- */

static gsq_status check_names(const gsq_queue *queue, const gsq_call *call)
{
    for (size_t i = 0; queue->flights && i < call->tensor_count; i++) {
        const char *name = call->tensors[i].name;
        gsq_flight *flight = NULL;
        if (name)
            HASH_FIND_STR(queue->flights, name, flight);
        if (flight)
            return GSQ_FAIL(GSQ_ERR_ARGUMENT,
                            "tensor '%.200s' is already in flight; wait for its request first",
                            name);
    }
    return GSQ_OK;
}

static gsq_status list_names(gsq_queue *queue, gsq_request *request)
{
    for (size_t i = 0; request->flights && i < request->call.tensor_count; i++) {
        const char *name = request->call.tensors[i].name;
        if (!name)
            continue;
        HASH_ADD_KEYPTR(hh, queue->flights, name, strlen(name), &request->flights[i]);
        if (!request->flights[i].hh.tbl)
            return GSQ_FAIL(GSQ_ERR_MEMORY, "out of memory: cannot list the names in flight");
    }
    return GSQ_OK;
}

static void unlist_names(gsq_queue *queue, gsq_request *request)
{
    for (size_t i = 0; queue->flights && i < request->call.tensor_count; i++)
        if (request->flights[i].hh.tbl)
            HASH_DEL(queue->flights, &request->flights[i]);
}

/* ---- Requests ---- */

static bool is_empty(gsq_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    bool empty = !queue->first;
    pthread_mutex_unlock(&queue->lock);
    return empty;
}

/* A call that has failed here goes into the queue all the same, to tell the other ranks. */
static void enqueue(gsq_context *ctx, gsq_request *request)
{
    gsq_queue *queue = &ctx->queue;
    gsq_call *call = &request->call;
    request->ctx = ctx;
    request->behind = NULL;
    atomic_init(&request->done, false);
    if (ctx->placement.gpu && is_empty(queue))
        gsq_gpu_free_deferred(ctx->placement.gpu);
    if (call->status == GSQ_OK)
        call->status = gsq_placement_mark(&ctx->placement, call, ctx->world.rank);
    pthread_mutex_lock(&queue->lock);
    if (call->status == GSQ_OK)
        call->status = check_names(queue, call);
    if (call->status == GSQ_OK)
        call->status = list_names(queue, request);
    if (call->status != GSQ_OK) {
        snprintf(request->message, sizeof request->message, "%s", gsq_last_error());
        call->problem = request->message;
    }
    *(queue->first ? &queue->last->behind : &queue->first) = request;
    queue->last = request;
    if (request->flights)
        DL_APPEND(queue->held, request);
    pthread_mutex_unlock(&queue->lock);
}

static gsq_status outcome(const gsq_request *request)
{
    return request->status == GSQ_OK ? GSQ_OK : GSQ_FAIL(request->status, "%s", request->message);
}

gsq_status gsq_queue_run(gsq_context *ctx, const gsq_call *call)
{
    gsq_request request; /* not zeroed: the message is long, and a small call is timed in ns */
    request.call = *call;
    request.flights = NULL;
    enqueue(ctx, &request);
    gsq_progress_finish(ctx, &request);
    return outcome(&request);
}

/* One character past the limit is enough for a long name to be refused later. */
static size_t name_size(const gsq_tensor *tensor)
{
    return tensor->name ? strnlen(tensor->name, GSQ_MAX_NAME + 1) + 1 : 0;
}

/* In one allocation: the request, flights, tensors, counts and names. */
static gsq_request *copy_call(const gsq_call *call)
{
    size_t n = call->status == GSQ_OK ? call->tensor_count : 0;
    size_t counts = call->status == GSQ_OK && call->counts ? call->ranks : 0;
    size_t bytes = sizeof(gsq_request) + counts * sizeof(size_t);
    for (size_t i = 0; i < n; i++)
        bytes += sizeof(gsq_flight) + sizeof(gsq_tensor) + name_size(&call->tensors[i]);
    gsq_request *request = gsq_calloc(1, bytes);
    if (!request)
        return NULL;

    request->flights = (gsq_flight *)(request + 1);
    gsq_tensor *tensors = (gsq_tensor *)(request->flights + n);
    char *names = (char *)((size_t *)(tensors + n) + counts);
    request->call = *call;
    request->call.tensors = tensors;
    request->call.tensor_count = n;
    request->call.counts =
        counts ? memcpy(tensors + n, call->counts, counts * sizeof(size_t)) : NULL;
    for (size_t i = 0; i < n; i++) {
        size_t size = name_size(&call->tensors[i]);
        tensors[i] = call->tensors[i];
        if (size)
            tensors[i].name = memcpy(names, tensors[i].name, size - 1);
        names += size;
    }
    return request;
}

gsq_status gsq_queue_post(gsq_context *ctx, const gsq_call *call, gsq_request **request)
{
    if (!request) {
        gsq_error_set("the pointer for the request is NULL");
        return gsq_queue_run(ctx, &(gsq_call){.status = GSQ_ERR_ARGUMENT});
    }
    if (!(*request = copy_call(call)))
        return gsq_queue_run(ctx, &(gsq_call){.status = GSQ_ERR_MEMORY});
    enqueue(ctx, *request);
    gsq_progress_nudge(ctx, *request);
    return GSQ_OK;
}

static gsq_status release(gsq_queue *queue, gsq_request *request)
{
    pthread_mutex_lock(&queue->lock);
    unlist_names(queue, request);
    DL_DELETE(queue->held, request);
    pthread_mutex_unlock(&queue->lock);
    gsq_status status = outcome(request);
    free(request);
    return status;
}

/* Newest first, so that the oldest error's message is the one that stays. */
gsq_status gsq_queue_drop_requests(gsq_queue *queue)
{
    gsq_status oldest = GSQ_OK;
    for (gsq_request *request = queue->held ? queue->held->prev : NULL, *older; request;
         request = older) {
        older = request == queue->held ? NULL : request->prev;
        gsq_status status = release(queue, request);
        oldest = status != GSQ_OK ? status : oldest;
    }
    return oldest;
}

gsq_status gsq_wait(gsq_request **request)
{
    if (!request)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "gsq_wait got a NULL pointer");
    gsq_request *finished = *request;
    if (!finished)
        return GSQ_OK;
    gsq_progress_finish(finished->ctx, finished);
    *request = NULL;
    return release(&finished->ctx->queue, finished);
}

gsq_status gsq_test(gsq_request **request, int *done)
{
    if (!request || !done)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "gsq_test got a NULL pointer");
    if (*request && !(*request)->done)
        gsq_progress_nudge((*request)->ctx, *request);
    *done = !*request || (*request)->done;
    return *done ? gsq_wait(request) : GSQ_OK;
}
