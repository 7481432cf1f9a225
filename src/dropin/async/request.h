/* The request that the program holds for a non-blocking allreduce. It is one of MPI's generalized
 * requests, so all of MPI's wait and test calls work on it. */
#ifndef GSQ_DROPIN_ASYNC_REQUEST_H
#define GSQ_DROPIN_ASYNC_REQUEST_H

#include "dropin/job.h"
#include "dropin/sum.h"

typedef struct {
    int code;
    MPI_Comm unhandled_on; /* whose error handler has yet to see it, or MPI_COMM_NULL */
} gsq_failure;

/* While this is set, a failed sum that the thread completes is noted there, and MPI is told that it
 * succeeded. Its status gets this source, which means nothing for a collective, and the code as its
 * tag. */
extern GSQ_THREAD_LOCAL gsq_failure *gsq_caught_failure;
enum { GSQ_FAILED_SOURCE = -0x677371 };

typedef struct gsq_async_request gsq_async_request;

/* Does some or all of the work. Returns true once it is done, having noted any failure. */
typedef bool gsq_async_step(gsq_async_request *request);

struct gsq_async_request {
    gsq_async_step *step;
    void *argument;
    gsq_sum sum; /* a copy, where the work is a large sum */
    gsq_sum_hint hint;
    gsq_failure failure;

    MPI_Request handle;
    atomic_int holders; /* MPI, and the drop-in until the work is done */
    /* The failure's, once the work is done. Being atomic, it orders the work before the program's
     * wait where ThreadSanitizer can see that. */
    atomic_int code;
    bool on_heap;
    gsq_async_request *prev, *next; /* in a worker's queue */
};

/* Aborts the job on failure, since the other ranks would wait for this one. */
gsq_async_request *gsq_async_request_start(gsq_async_step *step, void *argument,
                                           MPI_Request *handle);

/* Once the work is done, in this order. The first tells MPI; the second makes no MPI call. */
void gsq_async_request_complete(gsq_async_request *request);
void gsq_async_request_release(gsq_async_request *request);

#endif
