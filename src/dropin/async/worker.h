/* Threads that finish non-blocking allreduces, whatever the program does meanwhile. */
#ifndef GSQ_DROPIN_ASYNC_WORKER_H
#define GSQ_DROPIN_ASYNC_WORKER_H

#include "dropin/async/request.h"

#include <pthread.h>

/* Calls the steps of its requests in turn, so requests whose step blocks finish in their order.
 * Starts as {0}, without a thread. */
typedef struct {
    bool running, failed_to_start, stopping;
    pthread_cond_t wake;
    gsq_async_request *queue; /* a request stays in it until it is done */
    void (*on_stop)(void *argument);
    void *argument;
} gsq_async_worker;

/* The process's one worker for steps that never block. */
extern gsq_async_worker gsq_async_poller;

/* Requests in all queues. */
extern atomic_int gsq_async_pending;

/* Starts the thread if need be. False if there is none to be had; the request is then the caller's
 * to run, with the function below. */
bool gsq_async_submit(gsq_async_worker *worker, gsq_async_request *request);
void gsq_async_run_here(gsq_async_request *request);

/* The request that was submitted after one that is not done yet, or NULL. */
gsq_async_request *gsq_async_behind(const gsq_async_request *request);

bool gsq_async_is_idle(const gsq_async_worker *worker);

/* Waits until the worker's requests are done, or with NULL until all are. */
void gsq_async_drain(const gsq_async_worker *worker);

/* Does not wait. `on_stop` is called once the queue is empty, and may free the worker. */
void gsq_async_stop(gsq_async_worker *worker, void (*on_stop)(void *), void *argument);

/* Stops the poller, and waits until all threads have ended. */
void gsq_async_finish(void);

/* Leaves the core to the workers for a moment, or until a request is done. */
void gsq_async_yield(void);

/* Between the polls of a wait that began at `start`: sleeps a little if it has grown long. */
void gsq_async_pause(double start);

/* MPI_Wait, except that on a worker's thread it leaves the core to the program when idle. */
int gsq_async_wait(MPI_Request *request);

#endif
