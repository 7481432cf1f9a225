/* A context works on its calls one at a time, in the order they were made, which is the same on all
 * ranks. So any number may be in flight in the same scratch, and waiting for one finishes those
 * before it. Whoever holds the `driving` lock does the work: a waiting caller, or else the progress
 * thread. */
#ifndef GSQ_CORE_QUEUE_H
#define GSQ_CORE_QUEUE_H

#include "base/hash.h"
#include "core/call.h"
#include "options/options.h"

#include <gradsqueeze.h>

#include <stdatomic.h>

typedef struct {
    UT_hash_handle hh; /* its key is the name; hh.tbl is NULL while it is not listed */
} gsq_flight;

struct gsq_request {
    gsq_context *ctx;
    gsq_call call;
    gsq_request *behind;      /* in the queue */
    gsq_request *prev, *next; /* among the requests that the caller holds */
    gsq_flight *flights;      /* one for each tensor of a non-blocking call */
    atomic_bool done;
    gsq_status status;
    char message[GSQ_ERROR_SIZE];
};

typedef struct {
    bool ready;
    pthread_mutex_t lock; /* for the lists, and to sleep on `wake` */
    pthread_cond_t wake;
    gsq_request *first, *last, *held;
    gsq_flight *flights;

    pthread_mutex_t driving; /* for the rest of the context */
    atomic_int callers;      /* that hold or want it; the thread stands back for them */
    gsq_request *current;
    gsq_status failure; /* after which nothing works */
    char failure_message[GSQ_ERROR_SIZE];
    bool buffers_in_use; /* by transfers that MPI could not cancel */

    bool wants_thread, stopping;
    atomic_bool has_thread;
    pthread_t thread;
} gsq_queue;

gsq_status gsq_queue_init(gsq_queue *queue, gsq_progress_mode mode);
void gsq_queue_free(gsq_queue *queue);

/* Makes a call and waits for it. If it has failed already, gsq_last_error() says why. */
gsq_status gsq_queue_run(gsq_context *ctx, const gsq_call *call);

/* Starts a call, with its own copy of the descriptors. Without memory for one it takes part in the
 * call at once, to fail it on all ranks. */
gsq_status gsq_queue_post(gsq_context *ctx, const gsq_call *call, gsq_request **request);

/* Frees the finished requests that the caller still holds, and returns their first error. */
gsq_status gsq_queue_drop_requests(gsq_queue *queue);

#endif
