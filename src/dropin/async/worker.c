#include "dropin/async/worker.h"

#include "base/clock.h"
#include "sys/workers.h"

#include <utlist.h>

enum { SLEEP_NANOSECONDS = 50000, NANOSECONDS = 1000000000 };
enum { START_ATTEMPTS = 50, START_PAUSE_NANOSECONDS = 1000000 };
static const double spin_seconds = 200e-6;

gsq_async_worker gsq_async_poller;
atomic_int gsq_async_pending;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;   /* for all workers' fields */
static pthread_cond_t finished = PTHREAD_COND_INITIALIZER; /* a request, or a thread */
static int thread_count;
static GSQ_THREAD_LOCAL bool is_worker;

/* With the lock held, which a step runs without. The program may need a later request before the
 * first can end. */
static void finish_any(gsq_async_worker *worker)
{
    double start = gsq_now();
    gsq_async_request *request = worker->queue;
    for (;;) {
        pthread_mutex_unlock(&lock);
        if (!request)
            gsq_async_pause(start);
        else if (request->step(request))
            break;
        pthread_mutex_lock(&lock);
        request = request ? request->next : worker->queue;
    }
    gsq_async_request_complete(request);
    pthread_mutex_lock(&lock);
    DL_DELETE(worker->queue, request);
    gsq_async_pending--;
    pthread_cond_broadcast(&finished);
    gsq_async_request_release(request);
}

static void *run_worker(void *argument)
{
    gsq_async_worker *worker = argument;
    gsq_inside = is_worker = true;
    pthread_mutex_lock(&lock);
    while (worker->queue || !worker->stopping) {
        if (worker->queue)
            finish_any(worker);
        else
            pthread_cond_wait(&worker->wake, &lock);
    }
    pthread_mutex_unlock(&lock);
    pthread_cond_destroy(&worker->wake);
    worker->on_stop(worker->argument);

    pthread_mutex_lock(&lock);
    thread_count--;
    pthread_cond_broadcast(&finished);
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* With the lock held. Threads that are ending still count against the system's limits, so a refusal
 * may soon pass. */
static bool start_thread(gsq_async_worker *worker)
{
    pthread_t thread;
    for (int attempt = 1; !worker->running; attempt++) {
        if (gsq_thread_start(&thread, run_worker, worker) == GSQ_OK) {
            pthread_detach(thread);
            pthread_cond_init(&worker->wake, NULL);
            worker->running = true;
            thread_count++;
        } else if (worker->failed_to_start || attempt == START_ATTEMPTS) {
            worker->failed_to_start = true;
            return false;
        } else {
            pthread_mutex_unlock(&lock);
            nanosleep(&(struct timespec){.tv_nsec = START_PAUSE_NANOSECONDS}, NULL);
            pthread_mutex_lock(&lock);
        }
    }
    return true;
}

bool gsq_async_submit(gsq_async_worker *worker, gsq_async_request *request)
{
    pthread_mutex_lock(&lock);
    bool running = start_thread(worker);
    if (running) {
        DL_APPEND(worker->queue, request);
        gsq_async_pending++;
    }
    pthread_mutex_unlock(&lock);
    if (running)
        pthread_cond_signal(&worker->wake);
    return running;
}

void gsq_async_run_here(gsq_async_request *request)
{
    gsq_inside = true;
    for (double start = gsq_now(); !request->step(request);)
        gsq_async_pause(start);
    gsq_inside = false;
    gsq_async_request_complete(request);
    gsq_async_request_release(request);
}

gsq_async_request *gsq_async_behind(const gsq_async_request *request)
{
    pthread_mutex_lock(&lock);
    gsq_async_request *next = request->next;
    pthread_mutex_unlock(&lock);
    return next;
}

bool gsq_async_is_idle(const gsq_async_worker *worker)
{
    pthread_mutex_lock(&lock);
    bool idle = !worker->queue;
    pthread_mutex_unlock(&lock);
    return idle;
}

void gsq_async_drain(const gsq_async_worker *worker)
{
    pthread_mutex_lock(&lock);
    while (worker ? worker->queue != NULL : gsq_async_pending > 0)
        pthread_cond_wait(&finished, &lock);
    pthread_mutex_unlock(&lock);
}

void gsq_async_stop(gsq_async_worker *worker, void (*on_stop)(void *), void *argument)
{
    pthread_mutex_lock(&lock);
    bool running = worker->running;
    worker->stopping = true;
    worker->on_stop = on_stop;
    worker->argument = argument;
    if (running)
        pthread_cond_signal(&worker->wake);
    pthread_mutex_unlock(&lock);
    if (!running)
        on_stop(argument);
}

static void reset(void *worker)
{
    *(gsq_async_worker *)worker = (gsq_async_worker){0};
}

void gsq_async_finish(void)
{
    gsq_async_stop(&gsq_async_poller, reset, &gsq_async_poller);
    pthread_mutex_lock(&lock);
    while (thread_count)
        pthread_cond_wait(&finished, &lock);
    pthread_mutex_unlock(&lock);
}

void gsq_async_yield(void)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += SLEEP_NANOSECONDS;
    until.tv_sec += until.tv_nsec / NANOSECONDS;
    until.tv_nsec %= NANOSECONDS;
    pthread_mutex_lock(&lock);
    if (gsq_async_pending)
        pthread_cond_timedwait(&finished, &lock, &until);
    pthread_mutex_unlock(&lock);
}

void gsq_async_pause(double start)
{
    if (gsq_now() - start > spin_seconds)
        nanosleep(&(struct timespec){.tv_nsec = SLEEP_NANOSECONDS}, NULL);
}

int gsq_async_wait(MPI_Request *request)
{
    if (!is_worker)
        return PMPI_Wait(request, MPI_STATUS_IGNORE);
    int done = 0, code;
    double start = gsq_now();
    while ((code = PMPI_Test(request, &done, MPI_STATUS_IGNORE)) == MPI_SUCCESS && !done)
        gsq_async_pause(start);
    return code;
}
