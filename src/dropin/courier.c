#include "dropin/courier.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/memory.h"
#include "comm/workers.h"
#include "dropin/device.h"
#include "dropin/job.h"
#include "dropin/reduce.h"

#include <utlist.h>

enum { NAP_NANOSECONDS = 50000, NANOSECONDS = 1000000000 };
static const double spin_seconds = 200e-6;

typedef struct errand {
    gsq_sum sum;
    gsq_sum_hint hint;
    void *device_context;
    MPI_Request request;
    int code;
    atomic_int holders; /* the courier and MPI */
    struct errand *prev, *next;
} errand;

struct gsq_courier {
    gsq_peers *peers;
    pthread_cond_t wake;
    errand *errands; /* the first stays listed until it is done */
    bool dismissed;
};

atomic_int gsq_couriers_load;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t finished = PTHREAD_COND_INITIALIZER; /* a sum, or a courier */
static int courier_count;
static GSQ_THREAD_LOCAL bool is_courier;

static int query_request(void *argument, MPI_Status *status)
{
    const errand *done = argument;
    status->MPI_SOURCE = MPI_ANY_SOURCE;
    status->MPI_TAG = MPI_ANY_TAG;
    status->MPI_ERROR = done->code;
    PMPI_Status_set_cancelled(status, 0);
    PMPI_Status_set_elements(status, MPI_BYTE, 0);
    return done->code;
}

static int release(void *argument)
{
    errand *done = argument;
    if (--done->holders == 0)
        free(done);
    return MPI_SUCCESS;
}

/* MPI does not let a collective be cancelled. */
static int ignore_cancel(void *argument, int complete)
{
    (void)argument, (void)complete;
    return MPI_SUCCESS;
}

/* NULL when the courier is dismissed and has none left. */
static errand *await_errand(gsq_courier *courier)
{
    pthread_mutex_lock(&lock);
    while (!courier->errands && !courier->dismissed)
        pthread_cond_wait(&courier->wake, &lock);
    errand *first = courier->errands;
    pthread_mutex_unlock(&lock);
    return first;
}

static void run_errand(gsq_courier *courier, errand *first)
{
    gsq_device_use_context(first->device_context);
    first->code = gsq_reduce(courier->peers, &first->sum);
    PMPI_Grequest_complete(first->request);
    pthread_mutex_lock(&lock);
    DL_DELETE(courier->errands, first);
    gsq_couriers_load--;
    pthread_cond_broadcast(&finished);
    pthread_mutex_unlock(&lock);
    release(first);
}

static void *run_courier(void *argument)
{
    gsq_courier *courier = argument;
    gsq_inside = is_courier = true;
    for (errand *first; (first = await_errand(courier));)
        run_errand(courier, first);
    gsq_peers_free(courier->peers);
    pthread_cond_destroy(&courier->wake);
    free(courier);

    pthread_mutex_lock(&lock);
    courier_count--;
    pthread_cond_broadcast(&finished);
    pthread_mutex_unlock(&lock);
    return NULL;
}

static gsq_courier *hire(gsq_peers *peers)
{
    gsq_courier *courier = gsq_job_need(gsq_calloc(1, sizeof *courier));
    pthread_t thread;
    courier->peers = peers;
    pthread_cond_init(&courier->wake, NULL);
    pthread_mutex_lock(&lock);
    courier_count++;
    pthread_mutex_unlock(&lock);
    if (gsq_thread_start(&thread, run_courier, courier) != GSQ_OK)
        gsq_job_abort(gsq_last_error());
    pthread_detach(thread);
    return courier;
}

static bool is_idle(const gsq_courier *courier)
{
    pthread_mutex_lock(&lock);
    bool idle = !courier->errands;
    pthread_mutex_unlock(&lock);
    return idle;
}

int gsq_courier_post(gsq_peers *peers, const gsq_sum *sum, MPI_Request *request)
{
    int code;
    if (peers->courier && is_idle(peers->courier) &&
        gsq_reduce_start_unchecked(peers, sum, request, &code))
        return code;
    errand *posted = gsq_job_need(gsq_calloc(1, sizeof *posted));
    code = PMPI_Grequest_start(query_request, release, ignore_cancel, posted, request);
    if (code != MPI_SUCCESS) {
        free(posted);
        return code;
    }
    posted->request = *request;
    posted->holders = 2;
    posted->sum = *sum;
    posted->sum.on_device = gsq_device_holds(sum);
    posted->device_context = posted->sum.on_device ? gsq_device_context() : NULL;
    if (sum->hint) {
        posted->hint = *sum->hint;
        posted->sum.hint = &posted->hint;
    }
    if (!peers->courier)
        peers->courier = hire(peers);

    pthread_mutex_lock(&lock);
    DL_APPEND(peers->courier->errands, posted);
    gsq_couriers_load++;
    pthread_mutex_unlock(&lock);
    pthread_cond_signal(&peers->courier->wake);
    return MPI_SUCCESS;
}

void gsq_courier_drain(gsq_courier *courier)
{
    pthread_mutex_lock(&lock);
    while (courier->errands)
        pthread_cond_wait(&finished, &lock);
    pthread_mutex_unlock(&lock);
}

void gsq_courier_dismiss(gsq_courier *courier)
{
    pthread_mutex_lock(&lock);
    courier->dismissed = true;
    pthread_cond_signal(&courier->wake);
    pthread_mutex_unlock(&lock);
}

void gsq_couriers_await_all(void)
{
    pthread_mutex_lock(&lock);
    while (courier_count)
        pthread_cond_wait(&finished, &lock);
    pthread_mutex_unlock(&lock);
}

void gsq_couriers_give_way(void)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += NAP_NANOSECONDS;
    until.tv_sec += until.tv_nsec / NANOSECONDS;
    until.tv_nsec %= NANOSECONDS;
    pthread_mutex_lock(&lock);
    if (gsq_couriers_load)
        pthread_cond_timedwait(&finished, &lock, &until);
    pthread_mutex_unlock(&lock);
}

int gsq_courier_wait(MPI_Request *request)
{
    if (!is_courier)
        return PMPI_Wait(request, MPI_STATUS_IGNORE);
    int done = 0, code;
    double start = gsq_now();
    while ((code = PMPI_Test(request, &done, MPI_STATUS_IGNORE)) == MPI_SUCCESS && !done)
        if (gsq_now() - start > spin_seconds)
            nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
    return code;
}
