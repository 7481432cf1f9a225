#include "dropin/courier.h"

#include "base/clock.h"
#include "base/error.h"
#include "dropin/job.h"
#include "dropin/reduce.h"
#include "dropin/reserve.h"
#include "sys/workers.h"

#include <utlist.h>

enum { NAP_NANOSECONDS = 50000, NANOSECONDS = 1000000000 };
enum { HIRING_ATTEMPTS = 50, HIRING_PAUSE_NANOSECONDS = 1000000 };
static const double spin_seconds = 200e-6;

typedef struct errand {
    union {
        struct {
            gsq_sum sum;
            gsq_sum_hint hint;
        };
        struct { /* the poller's */
            gsq_courier_test *has_ended;
            void *argument;
        };
    };
    MPI_Request request;
    MPI_Comm comm;
    int code;
    bool unhandled;
    atomic_int holders; /* the courier and MPI */
    struct errand *prev, *next;
} errand;

struct gsq_courier {
    gsq_peers *peers; /* NULL for the poller */
    pthread_cond_t wake;
    errand *errands; /* the first stays listed until it is done */
    bool dismissed;
};

atomic_int gsq_couriers_load;
GSQ_THREAD_LOCAL gsq_failure *gsq_caught_failure;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t finished = PTHREAD_COND_INITIALIZER; /* a sum, or a courier */
static int courier_count;
static pthread_mutex_t hiring_lock = PTHREAD_MUTEX_INITIALIZER;
static gsq_courier *poller;
static GSQ_THREAD_LOCAL bool is_courier;

static int query_request(void *argument, MPI_Status *status)
{
    const errand *done = argument;
    bool caught = done->code != MPI_SUCCESS && gsq_caught_failure;
    if (caught)
        *gsq_caught_failure =
            (gsq_failure){done->code, done->comm, !done->unhandled || !gsq_peers_find(done->comm)};
    status->MPI_SOURCE = caught ? GSQ_FAILED_SOURCE : MPI_ANY_SOURCE;
    status->MPI_TAG = caught ? done->code : MPI_ANY_TAG;
    status->MPI_ERROR = caught ? MPI_SUCCESS : done->code;
    PMPI_Status_set_cancelled(status, 0);
    PMPI_Status_set_elements(status, MPI_BYTE, 0);
    return status->MPI_ERROR;
}

static int release(void *argument)
{
    errand *done = argument;
    if (--done->holders == 0)
        gsq_reserve_free(done);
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

static void take_sum(gsq_peers *peers, errand *posted)
{
    posted->code = gsq_reduce(peers, &posted->sum);
    posted->unhandled = peers->owes_handler;
    peers->owes_handler = false;
}

/* They may end in any order, and the program may need a later one before the first can end. */
static errand *poll_errands(const gsq_courier *courier)
{
    double start = gsq_now();
    for (errand *turn = NULL;;) {
        pthread_mutex_lock(&lock);
        turn = turn ? turn->next : courier->errands;
        pthread_mutex_unlock(&lock);
        if (!turn)
            gsq_courier_pause(start);
        else if (turn->has_ended(turn->argument, &turn->code))
            return turn;
    }
}

static void finish_errand(gsq_courier *courier, errand *done)
{
    PMPI_Grequest_complete(done->request);
    pthread_mutex_lock(&lock);
    DL_DELETE(courier->errands, done);
    gsq_couriers_load--;
    pthread_cond_broadcast(&finished);
    pthread_mutex_unlock(&lock);
    release(done);
}

static void free_courier(gsq_courier *courier)
{
    pthread_cond_destroy(&courier->wake);
    gsq_reserve_free(courier);

    pthread_mutex_lock(&lock);
    courier_count--;
    pthread_cond_broadcast(&finished);
    pthread_mutex_unlock(&lock);
}

static void *run_courier(void *argument)
{
    gsq_courier *courier = argument;
    gsq_inside = is_courier = true;
    for (errand *first; (first = await_errand(courier));) {
        if (courier->peers)
            take_sum(courier->peers, first);
        finish_errand(courier, courier->peers ? first : poll_errands(courier));
    }
    if (courier->peers)
        gsq_peers_free(courier->peers);
    free_courier(courier);
    return NULL;
}

/* Threads that are ending still count against the system's limits, so a refusal may soon pass. */
static bool start_thread(gsq_courier *courier, int attempts)
{
    pthread_t thread;
    while (gsq_thread_start(&thread, run_courier, courier) != GSQ_OK) {
        if (--attempts == 0)
            return false;
        nanosleep(&(struct timespec){.tv_nsec = HIRING_PAUSE_NANOSECONDS}, NULL);
    }
    pthread_detach(thread);
    return true;
}

/* NULL if there is no thread to be had. */
static gsq_courier *hire(gsq_peers *peers, bool *lacked_thread)
{
    gsq_courier *courier = GSQ_RESERVE_NEW(gsq_courier);
    courier->peers = peers;
    pthread_cond_init(&courier->wake, NULL);
    pthread_mutex_lock(&lock);
    courier_count++;
    pthread_mutex_unlock(&lock);
    if (start_thread(courier, *lacked_thread ? 1 : HIRING_ATTEMPTS))
        return courier;
    *lacked_thread = true;
    free_courier(courier);
    return NULL;
}

/* It makes the calls that a courier would, so the other ranks need not know. */
static void run_without_courier(gsq_peers *peers, errand *posted)
{
    GSQ_WARN_ONCE("rank %d: %s; until it can, MPI_Iallreduce waits for the other ranks",
                  gsq_job.rank, gsq_last_error());
    gsq_inside = true;
    take_sum(peers, posted);
    gsq_inside = false;
    PMPI_Grequest_complete(posted->request);
    release(posted);
}

static bool is_idle(const gsq_courier *courier)
{
    pthread_mutex_lock(&lock);
    bool idle = !courier->errands;
    pthread_mutex_unlock(&lock);
    return idle;
}

/* A rank without a request cannot take part, and the others would wait for it. */
static errand *open_errand(MPI_Request *request)
{
    errand *posted = GSQ_RESERVE_NEW(errand);
    if (PMPI_Grequest_start(query_request, release, ignore_cancel, posted, request) != MPI_SUCCESS)
        gsq_job_abort("MPI_Grequest_start failed in MPI_Iallreduce");
    posted->request = *request;
    posted->holders = 2;
    return posted;
}

static void hand_over(gsq_courier *courier, errand *posted)
{
    pthread_mutex_lock(&lock);
    DL_APPEND(courier->errands, posted);
    gsq_couriers_load++;
    pthread_mutex_unlock(&lock);
    pthread_cond_signal(&courier->wake);
}

int gsq_courier_post(gsq_peers *peers, const gsq_sum *sum, MPI_Request *request)
{
    int code;
    bool idle = !peers->courier || is_idle(peers->courier);
    if (idle)
        gsq_peers_copy_handler(peers);
    if (idle && peers->courier && gsq_reduce_start_unchecked(peers, sum, request, &code))
        return code;
    errand *posted = open_errand(request);
    posted->comm = peers->comm;
    posted->sum = *sum;
    if (sum->hint) {
        posted->hint = *sum->hint;
        posted->sum.hint = &posted->hint;
    }
    if (peers->courier || (peers->courier = hire(peers, &peers->lacked_thread)))
        hand_over(peers->courier, posted);
    else
        run_without_courier(peers, posted);
    return MPI_SUCCESS;
}

static gsq_courier *find_poller(void)
{
    static bool lacked_thread;
    pthread_mutex_lock(&hiring_lock);
    if (!poller && gsq_job.any_thread)
        poller = hire(NULL, &lacked_thread);
    gsq_courier *found = poller;
    pthread_mutex_unlock(&hiring_lock);
    return found;
}

int gsq_courier_poll(gsq_courier_test *has_ended, void *argument, MPI_Request *request)
{
    errand *posted = open_errand(request);
    posted->has_ended = has_ended;
    posted->argument = argument;
    gsq_courier *courier = find_poller();
    if (courier) {
        hand_over(courier, posted);
        return MPI_SUCCESS;
    }
    GSQ_WARN_ONCE("rank %d: MPI_Iallreduce of GPU memory waits for the other ranks: %s",
                  gsq_job.rank,
                  gsq_job.any_thread ? gsq_last_error()
                                     : "it needs MPI_THREAD_MULTIPLE; try progress=thread");
    for (double start = gsq_now(); !has_ended(argument, &posted->code);)
        gsq_courier_pause(start);
    PMPI_Grequest_complete(posted->request);
    release(posted);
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

void gsq_couriers_drain_all(void)
{
    pthread_mutex_lock(&lock);
    while (gsq_couriers_load)
        pthread_cond_wait(&finished, &lock);
    pthread_mutex_unlock(&lock);
}

void gsq_couriers_await_all(void)
{
    if (poller)
        gsq_courier_dismiss(poller);
    poller = NULL;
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

void gsq_courier_pause(double start)
{
    if (gsq_now() - start > spin_seconds)
        nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
}

int gsq_courier_wait(MPI_Request *request)
{
    if (!is_courier)
        return PMPI_Wait(request, MPI_STATUS_IGNORE);
    int done = 0, code;
    double start = gsq_now();
    while ((code = PMPI_Test(request, &done, MPI_STATUS_IGNORE)) == MPI_SUCCESS && !done)
        gsq_courier_pause(start);
    return code;
}
