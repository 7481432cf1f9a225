#include "core/queue.h"

#include <utlist.h>

/* ---- Names in flight. The queue's lock is held. ---- */

static gsq_status check_names(const gsq_queue *queue, const gsq_call *call)
{
    for (size_t i = 0; queue->names && i < call->tensor_count; i++) {
        const char *name = call->tensors[i].name;
        gsq_pending_name *found = NULL;
        if (name)
            HASH_FIND_STR(queue->names, name, found);
        if (found)
            return GSQ_FAIL(GSQ_ERR_ARGUMENT,
                            "tensor '%.200s' is already in flight; wait for its request first",
                            name);
    }
    return GSQ_OK;
}

static gsq_status list_names(gsq_queue *queue, gsq_request *request)
{
    for (size_t i = 0; request->names && i < request->call.tensor_count; i++) {
        const char *name = request->call.tensors[i].name;
        if (!name)
            continue;
        HASH_ADD_KEYPTR(hh, queue->names, name, strlen(name), &request->names[i]);
        if (!request->names[i].hh.tbl)
            return GSQ_FAIL(GSQ_ERR_MEMORY, "out of memory: cannot list the names in flight");
    }
    return GSQ_OK;
}

static void unlist_names(gsq_queue *queue, gsq_request *request)
{
    for (size_t i = 0; queue->names && i < request->call.tensor_count; i++)
        if (request->names[i].hh.tbl)
            HASH_DEL(queue->names, &request->names[i]);
}

/* ---- Requests ---- */

void gsq_queue_push(gsq_queue *queue, gsq_request *request)
{
    gsq_call *call = &request->call;
    request->behind = NULL;
    atomic_init(&request->done, false);
    pthread_mutex_lock(&queue->lock);
    if (call->status == GSQ_OK)
        call->status = check_names(queue, call);
    if (call->status == GSQ_OK)
        call->status = list_names(queue, request);
    if (call->status != GSQ_OK) {
        snprintf(request->message, sizeof request->message, "%s", gsq_last_error());
        call->problem = request->message;
    }
    if (queue->first)
        queue->last->behind = request;
    else
        atomic_store_explicit(&queue->first, request, memory_order_release);
    queue->last = request;
    if (request->names)
        DL_APPEND(queue->held, request);
    pthread_mutex_unlock(&queue->lock);
}

gsq_request *gsq_queue_first(gsq_queue *queue)
{
    return queue->first;
}

const gsq_call *gsq_queue_peek(gsq_queue *queue, size_t index)
{
    pthread_mutex_lock(&queue->lock);
    const gsq_request *request = queue->first;
    for (; request && index; index--)
        request = request->behind;
    pthread_mutex_unlock(&queue->lock);
    return request ? &request->call : NULL;
}

void gsq_queue_pop(gsq_queue *queue, gsq_status status, const char *message)
{
    pthread_mutex_lock(&queue->lock);
    gsq_request *request = queue->first;
    atomic_store_explicit(&queue->first, request->behind, memory_order_release);
    pthread_mutex_unlock(&queue->lock);
    request->status = status;
    if (status != GSQ_OK)
        snprintf(request->message, sizeof request->message, "%s", message);
    atomic_store_explicit(&request->done, true, memory_order_release);
}

gsq_status gsq_request_outcome(const gsq_request *request)
{
    return request->status == GSQ_OK ? GSQ_OK : GSQ_FAIL(request->status, "%s", request->message);
}

gsq_status gsq_queue_release(gsq_queue *queue, gsq_request *request)
{
    pthread_mutex_lock(&queue->lock);
    unlist_names(queue, request);
    DL_DELETE(queue->held, request);
    pthread_mutex_unlock(&queue->lock);
    gsq_status status = gsq_request_outcome(request);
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
        gsq_status status = gsq_queue_release(queue, request);
        oldest = status != GSQ_OK ? status : oldest;
    }
    return oldest;
}
