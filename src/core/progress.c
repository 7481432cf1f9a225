#include "core/progress.h"

#include "base/clock.h"
#include "sys/cpu.h"

#include <sched.h>

/* Seconds of idleness after which a thread yields its core, and after which it sleeps. The progress
 * thread shares a core with the caller's computation, so it sleeps almost at once. */
static const double spin_seconds = 30e-6, caller_sleeps_after = 0.02, thread_sleeps_after = 100e-6;
/* Of a thread that transfers wake. A new request waits for it. */
static const double longest_sleep = 500e-6;

/* ---- Waiting for other ranks ---- */

gsq_status gsq_progress_fail(gsq_progress *p, gsq_status status)
{
    p->failure = status;
    snprintf(p->failure_message, sizeof p->failure_message,
             "the context can only be destroyed, since an earlier call failed: %.900s",
             gsq_last_error());
    p->buffers_in_use = !gsq_transport_abandon(p->followers.leader->transport);
    p->buffers_in_use |= !gsq_followers_abandon(&p->followers);
    return status;
}

/* The drop-in is still waiting for the ranks' samples, and a timeout could not end that wait. */
static bool awaits_confirmation(const gsq_progress *p)
{
    const gsq_dropin_terms *terms = p->current ? p->current->call.terms : NULL;
    return terms && terms->confirmation == GSQ_UNCONFIRMED;
}

/* `activity` is what this rank waits in, or NULL for the current call. */
static gsq_status check_for_stall(gsq_progress *p, const char *activity)
{
    double now = gsq_now();
    gsq_watchdog_event event = gsq_watchdog_idle(&p->watchdog, now);
    if (event == GSQ_WATCHDOG_QUIET)
        return GSQ_OK;
    char call[300], who[300], text[GSQ_ERROR_SIZE];
    if (!activity)
        gsq_reduction_describe(p->followers.leader, call, sizeof call);
    gsq_watchdog_describe(&p->watchdog, who, sizeof who);
    snprintf(text, sizeof text, "rank %d has waited %.1f s in %s: %s", p->watchdog.group->rank,
             now - p->watchdog.since, activity ? activity : call, who);
    if (event == GSQ_WATCHDOG_TIMED_OUT && !awaits_confirmation(p))
        return GSQ_FAIL(GSQ_ERR_TIMEOUT, "%s", text);
    if (event == GSQ_WATCHDOG_TIMED_OUT)
        gsq_watchdog_moved(&p->watchdog);
    gsq_warn("%s", text);
    return GSQ_OK;
}

/* Waiting inside MPI hides the clock, the other ranks of the host, other transports and the GPU. */
static bool can_wait_in_mpi(const gsq_progress *p)
{
    gsq_gpu *gpu = p->current ? p->current->call.gpu : NULL;
    return !p->watchdog.stall && !p->watchdog.timeout && !p->shares_memory && !p->followers.count &&
           !(gpu && gsq_gpu_is_busy(gpu));
}

/* Sets *moved if a transfer finished, or a follower worked. A failure is the context's last. */
static gsq_status poll_transport(gsq_progress *p, bool may_block, bool *moved, const char *activity)
{
    bool block = may_block && !*moved && can_wait_in_mpi(p);
    gsq_status status = gsq_transport_poll(p->followers.leader->transport, block, moved);
    if (status == GSQ_OK && !*moved)
        status = gsq_followers_advance(&p->followers, moved);
    if (*moved)
        gsq_watchdog_moved(&p->watchdog);
    else if (status == GSQ_OK)
        status = check_for_stall(p, activity);
    return status == GSQ_OK ? GSQ_OK : gsq_progress_fail(p, status);
}

/* Meanwhile other threads may have the context, say to read its statistics during a stall. */
static void back_off(gsq_progress *p, double sleep_after)
{
    static const struct timespec pause = {.tv_nsec = 50000};
    double idle = gsq_now() - p->watchdog.since;
    if (idle <= spin_seconds)
        return;
    /* Only a back end that moves transfers by itself can say when one has ended. */
    const gsq_group *world = p->watchdog.group;
    bool is_woken =
        world->backend->await_any && !p->shares_memory && !(p->current && p->current->call.gpu);
    pthread_mutex_unlock(&p->driving);
    if (is_woken)
        world->backend->await_any(world, longest_sleep);
    else if (idle > sleep_after)
        nanosleep(&pause, NULL);
    else
        sched_yield();
    pthread_mutex_lock(&p->driving);
}

gsq_status gsq_progress_transfer(gsq_progress *p, const size_t *pending, const char *activity)
{
    while (*pending) {
        bool moved = false;
        GSQ_TRY(poll_transport(p, true, &moved, activity));
        if (!moved)
            back_off(p, caller_sleeps_after);
    }
    return GSQ_OK;
}

/* ---- The first request ---- */

static void complete(gsq_progress *p, gsq_status status, const char *message)
{
    gsq_placement_unmark(&p->current->call);
    gsq_queue_pop(&p->queue, status, message);
    p->current = gsq_followers_end_leader(&p->followers) ? gsq_queue_first(&p->queue) : NULL;
}

/* Returns whether a request is under way. Those that cannot start end at once. */
static bool start_next(gsq_progress *p)
{
    while (!p->current && (p->current = gsq_queue_first(&p->queue))) {
        if (p->failure)
            complete(p, p->failure, p->failure_message);
        else if (p->reduction->world->backend->check_running() != GSQ_OK)
            complete(p, GSQ_ERR_MPI, gsq_last_error());
        else
            gsq_followers_start_leader(&p->followers, &p->current->call);
    }
    return p->current != NULL;
}

static const gsq_call *next_in_line(gsq_progress *p)
{
    return gsq_queue_peek(&p->queue, 1 + p->followers.count);
}

static bool add_follower(gsq_progress *p)
{
    const gsq_call *call = gsq_followers_have_room(&p->followers) ? next_in_line(p) : NULL;
    return call && gsq_followers_add(&p->followers, call);
}

/* After a step of the leader. Followers are polled only if nothing has moved. */
static bool poll_and_complete(gsq_progress *p, gsq_step step, bool moved, bool may_block)
{
    gsq_reduction *leader = p->followers.leader;
    gsq_status status = poll_transport(p, may_block, &moved, NULL);
    if (status != GSQ_OK) {
        gsq_reduction_abandon(leader);
        complete(p, status, gsq_last_error());
    } else if (step == GSQ_FINISHED) {
        complete(p, leader->negotiation.verdict, leader->negotiation.message);
    }
    return moved || status != GSQ_OK;
}

/* Followers get the time in which the leader waits. Returns whether anything moved. */
static bool advance(gsq_progress *p, bool may_block)
{
    gsq_step step = gsq_reduction_advance(p->followers.leader);
    return poll_and_complete(p, step, step != GSQ_WAITING || add_follower(p), may_block);
}

/* ---- In a caller's thread ---- */

static bool is_done(const gsq_request *request)
{
    return atomic_load_explicit(&request->done, memory_order_acquire);
}

static void wake_thread(gsq_progress *p)
{
    pthread_mutex_lock(&p->queue.lock);
    if (p->queue.first)
        pthread_cond_signal(&p->wake);
    pthread_mutex_unlock(&p->queue.lock);
}

void gsq_progress_pause(gsq_progress *p)
{
    p->callers++;
    pthread_mutex_lock(&p->driving);
}

void gsq_progress_resume(gsq_progress *p)
{
    pthread_mutex_unlock(&p->driving);
    p->callers--;
    if (p->has_thread)
        wake_thread(p);
}

void gsq_progress_wait(gsq_progress *p, const gsq_request *request)
{
    if (is_done(request))
        return;
    gsq_progress_pause(p);
    uint64_t mode = gsq_fp_enter();
    while (!is_done(request) && start_next(p))
        if (!advance(p, true))
            back_off(p, caller_sleeps_after);
    gsq_fp_leave(mode);
    gsq_progress_resume(p);
}

/* ---- In the progress thread ---- */

/* Sleeps until there is work that no caller is doing. False means stop. */
static bool await_work(gsq_progress *p)
{
    pthread_mutex_lock(&p->queue.lock);
    while (!p->stopping && (!p->queue.first || p->callers))
        pthread_cond_wait(&p->wake, &p->queue.lock);
    bool go_on = !p->stopping;
    pthread_mutex_unlock(&p->queue.lock);
    return go_on;
}

static void *run_thread(void *argument)
{
    gsq_progress *p = argument;
    gsq_fp_enter();
    while (await_work(p)) {
        pthread_mutex_lock(&p->driving);
        while (!p->callers && start_next(p))
            if (!advance(p, false))
                back_off(p, thread_sleeps_after);
        pthread_mutex_unlock(&p->driving);
    }
    return NULL;
}

/* Started by the first non-blocking call, so that other programs have no extra thread. */
static void start_thread(gsq_progress *p)
{
    pthread_mutex_lock(&p->queue.lock);
    if (p->wants_thread) {
        p->wants_thread = false;
        p->has_thread = gsq_thread_start(&p->thread, run_thread, p) == GSQ_OK;
        if (p->has_thread)
            gsq_machine_bind_helper(p->machine, p->thread, 0);
        else
            gsq_warn("%s; requests advance only in gsq_test and gsq_wait", gsq_last_error());
    }
    pthread_mutex_unlock(&p->queue.lock);
}

static void stop_thread(gsq_progress *p)
{
    pthread_mutex_lock(&p->queue.lock);
    p->stopping = true;
    pthread_cond_signal(&p->wake);
    pthread_mutex_unlock(&p->queue.lock);
    pthread_join(p->thread, NULL);
}

/* It stops once the last request has become a follower, or each of many posts would poll them all.
 */
static void advance_without_waiting(gsq_progress *p, const gsq_request *request)
{
    while (!is_done(request) && start_next(p)) {
        size_t before = p->followers.count;
        if (!advance(p, false) || (p->followers.count > before && !next_in_line(p)))
            return;
    }
}

/* Returns whether a new request has started, with a small sum at the front. If it is small too, a
 * poll would read each answer with system calls of its own, and the wait reads all at once. */
static bool start_with_small_leader(gsq_progress *p, const gsq_request *request)
{
    if (!start_next(p))
        return false;
    gsq_reduction *leader = p->followers.leader;
    if (p->current == request)
        return gsq_reduction_advance(leader) != GSQ_FINISHED && gsq_reduction_is_small(leader);
    if (!gsq_reduction_is_small(leader) || next_in_line(p) != &request->call || !add_follower(p))
        return false;
    if (!gsq_reduction_is_small(gsq_followers_last(&p->followers)))
        poll_and_complete(p, gsq_reduction_advance(leader), true, false);
    return true;
}

static void keep_moving(gsq_progress *p, const gsq_request *request, bool is_new)
{
    start_thread(p);
    if (p->has_thread) {
        wake_thread(p);
    } else if (pthread_mutex_trylock(&p->driving) == 0) {
        uint64_t mode = gsq_fp_enter();
        if (!is_new || !start_with_small_leader(p, request))
            advance_without_waiting(p, request);
        gsq_fp_leave(mode);
        pthread_mutex_unlock(&p->driving);
    }
}

void gsq_progress_start(gsq_progress *p, const gsq_request *request)
{
    keep_moving(p, request, true);
}

void gsq_progress_poll(gsq_progress *p, const gsq_request *request)
{
    keep_moving(p, request, false);
}

/* ---- Setting up ---- */

gsq_status gsq_progress_init(gsq_progress *p, const gsq_context_settings *settings)
{
    GSQ_TRY(
        gsq_watchdog_init(&p->watchdog, p->reduction->world, settings->stall, settings->timeout));
    /* A wait for shared records makes no other call to MPI, and a late rank may first need the
     * program's own messages to move. */
    if (p->reduction->negotiation.shared_records)
        p->watchdog.poll_interval = spin_seconds;
    bool allows_threads = p->reduction->world->backend->allows_threads();
    if (settings->progress == GSQ_PROGRESS_THREAD && !allows_threads)
        return GSQ_FAIL(GSQ_ERR_OPTION,
                        "progress=thread needs MPI_Init_thread with MPI_THREAD_MULTIPLE");
    p->wants_thread = settings->progress != GSQ_PROGRESS_CALLER && allows_threads;
    pthread_mutex_init(&p->queue.lock, NULL);
    pthread_mutex_init(&p->driving, NULL);
    pthread_cond_init(&p->wake, NULL);
    p->ready = true;
    return GSQ_OK;
}

void gsq_progress_free(gsq_progress *p)
{
    if (p->has_thread)
        stop_thread(p);
    gsq_watchdog_free(&p->watchdog);
    if (!p->ready)
        return;
    pthread_cond_destroy(&p->wake);
    pthread_mutex_destroy(&p->driving);
    pthread_mutex_destroy(&p->queue.lock);
}
