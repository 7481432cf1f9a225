/* The requests of a context, in the order they were made, which is the same on all ranks. They
 * end in that order too, so waiting for one finishes those before it. Any thread may call these
 * functions. */
#ifndef GSQ_CORE_QUEUE_H
#define GSQ_CORE_QUEUE_H

#include "base/hash.h"
#include "reduce/call.h"

#include <gradsqueeze.h>

#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    UT_hash_handle hh; /* its key is the name; hh.tbl is NULL while it is not listed */
} gsq_pending_name;

struct gsq_request {
    gsq_context *ctx;
    gsq_call call;
    gsq_request *behind;      /* in the queue */
    gsq_request *prev, *next; /* among the requests that the caller holds */
    gsq_pending_name *names;  /* one for each tensor of a non-blocking call */
    atomic_bool done;
    gsq_status status;
    char message[GSQ_ERROR_SIZE];
};

typedef struct {
    pthread_mutex_t lock;
    gsq_request *_Atomic first; /* which alone may be read without the lock */
    gsq_request *last, *held;
    gsq_pending_name *names; /* in flight */
} gsq_queue;

/* A call that has failed here goes into the queue all the same, to tell the other ranks. */
void gsq_queue_push(gsq_queue *queue, gsq_request *request);
gsq_request *gsq_queue_first(gsq_queue *queue);

/* The call with so many before it, or NULL. */
const gsq_call *gsq_queue_peek(gsq_queue *queue, size_t index);

/* Ends the first request, which then belongs to its caller again. */
void gsq_queue_pop(gsq_queue *queue, gsq_status status, const char *message);

/* A finished request's status, with its message in gsq_last_error(). */
gsq_status gsq_request_outcome(const gsq_request *request);

/* Frees a finished non-blocking request, and returns its outcome. */
gsq_status gsq_queue_release(gsq_queue *queue, gsq_request *request);

/* Frees the finished requests that the caller still holds, and returns their first error. */
gsq_status gsq_queue_drop_requests(gsq_queue *queue);

#endif
