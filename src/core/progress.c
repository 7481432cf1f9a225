#include "core/progress.h"

#include "base/clock.h"

#include <sched.h>

/* Seconds of idleness after which a driver yields its core, and after which it naps. The progress
 * thread shares a core with the caller's computation, so it naps almost at once. */
static const double spin_seconds = 30e-6, caller_nap_after = 0.02, thread_nap_after = 100e-6;

static gsq_request *first_request(gsq_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    gsq_request *first = queue->first;
    pthread_mutex_unlock(&queue->lock);
    return first;
}

/* Once `done` is set, the request belongs to its caller again. */
static void complete(gsq_queue *queue, gsq_status status, const char *message)
{
    gsq_request *request = queue->current;
    gsq_placement_unmark(&request->call);
    request->status = status;
    if (status != GSQ_OK)
        snprintf(request->message, sizeof request->message, "%s", message);
    pthread_mutex_lock(&queue->lock);
    queue->first = request->behind;
    pthread_mutex_unlock(&queue->lock);
    queue->current = NULL;
    atomic_store_explicit(&request->done, true, memory_order_release);
}

gsq_status gsq_progress_break_down(gsq_context *ctx, gsq_status status)
{
    gsq_queue *queue = &ctx->queue;
    queue->failure = status;
    snprintf(queue->failure_message, sizeof queue->failure_message,
             "the context can only be destroyed, since an earlier call failed: %.900s",
             gsq_last_error());
    queue->buffers_in_use = !gsq_wire_abandon(&ctx->engine.wire);
    return status;
}

/* `activity` is what this rank waits in, or NULL for the current call. */
static gsq_status keep_watch(gsq_context *ctx, const char *activity)
{
    double now = gsq_now();
    gsq_watch_event event = gsq_watch_idle(&ctx->watch, now);
    if (event == GSQ_WATCH_QUIET)
        return GSQ_OK;
    char call[300], who[300], text[GSQ_ERROR_SIZE];
    if (!activity)
        gsq_reduction_describe(&ctx->reduction, call, sizeof call);
    gsq_watch_describe(&ctx->watch, who, sizeof who);
    snprintf(text, sizeof text, "rank %d has waited %.1f s in %s: %s", ctx->world.rank,
             now - ctx->watch.since, activity ? activity : call, who);
    if (event == GSQ_WATCH_TIMED_OUT)
        return GSQ_FAIL(GSQ_ERR_TIMEOUT, "%s", text);
    gsq_warn("%s", text);
    return GSQ_OK;
}

/* Waiting inside MPI hides the clock, the other ranks of the host and the GPU. */
static bool can_wait_in_mpi(const gsq_context *ctx)
{
    return !ctx->watch.stall && !ctx->watch.timeout && !ctx->hosts.shared &&
           !(ctx->engine.gpu && gsq_gpu_is_busy(ctx->engine.gpu));
}

/* Sets *moved if a transfer finished. A failure breaks the context down. */
static gsq_status poll_wire(gsq_context *ctx, bool may_block, bool *moved, const char *activity)
{
    bool block = may_block && !*moved && can_wait_in_mpi(ctx);
    gsq_status status = gsq_wire_poll(&ctx->engine.wire, block, moved);
    if (*moved)
        gsq_watch_moved(&ctx->watch);
    else if (status == GSQ_OK)
        status = keep_watch(ctx, activity);
    return status == GSQ_OK ? GSQ_OK : gsq_progress_break_down(ctx, status);
}

/* One turn of the first call. Returns whether anything moved. */
static bool turn(gsq_context *ctx, bool may_block)
{
    gsq_queue *queue = &ctx->queue;
    if (!queue->current) {
        if (!(queue->current = first_request(queue)))
            return false;
        if (!queue->failure && gsq_mpi_check_running() != GSQ_OK) {
            complete(queue, GSQ_ERR_MPI, gsq_last_error());
            return true;
        }
        if (queue->failure) {
            complete(queue, queue->failure, queue->failure_message);
            return true;
        }
        gsq_reduction_start(ctx, &queue->current->call);
    }
    gsq_step step = gsq_reduction_advance(ctx);
    bool moved = step != GSQ_WAITING;
    gsq_status status = poll_wire(ctx, may_block, &moved, NULL);
    if (status != GSQ_OK) {
        gsq_reduction_abandon(ctx);
        complete(queue, status, gsq_last_error());
    } else if (step == GSQ_FINISHED) {
        complete(queue, ctx->reduction.agreement.verdict, ctx->reduction.agreement.message);
    }
    return moved || status != GSQ_OK;
}

/* Meanwhile other threads may have the context, say to read its statistics during a stall. */
static void rest(gsq_context *ctx, double nap_after)
{
    static const struct timespec nap = {.tv_nsec = 50000};
    double idle = gsq_now() - ctx->watch.since;
    if (idle <= spin_seconds)
        return;
    pthread_mutex_unlock(&ctx->queue.driving);
    if (idle > nap_after)
        nanosleep(&nap, NULL);
    else
        sched_yield();
    pthread_mutex_lock(&ctx->queue.driving);
}

gsq_status gsq_progress_transfer(gsq_context *ctx, const size_t *pending, const char *activity)
{
    while (*pending) {
        bool moved = false;
        GSQ_TRY(poll_wire(ctx, true, &moved, activity));
        if (!moved)
            rest(ctx, caller_nap_after);
    }
    return GSQ_OK;
}

static bool is_done(const gsq_request *request)
{
    return atomic_load_explicit(&request->done, memory_order_acquire);
}

static void wake_thread(gsq_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    if (queue->first)
        pthread_cond_signal(&queue->wake);
    pthread_mutex_unlock(&queue->lock);
}

void gsq_progress_pause(gsq_context *ctx)
{
    ctx->queue.callers++;
    pthread_mutex_lock(&ctx->queue.driving);
}

void gsq_progress_resume(gsq_context *ctx)
{
    pthread_mutex_unlock(&ctx->queue.driving);
    ctx->queue.callers--;
    if (ctx->queue.has_thread)
        wake_thread(&ctx->queue);
}

void gsq_progress_finish(gsq_context *ctx, const gsq_request *request)
{
    if (is_done(request))
        return;
    gsq_progress_pause(ctx);
    uint64_t mode = gsq_fp_enter();
    while (!is_done(request))
        if (!turn(ctx, true))
            rest(ctx, caller_nap_after);
    gsq_fp_leave(mode);
    gsq_progress_resume(ctx);
}

/* Sleeps until there is work that no caller is doing. False means stop. */
static bool await_work(gsq_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    while (!queue->stopping && (!queue->first || queue->callers))
        pthread_cond_wait(&queue->wake, &queue->lock);
    bool go_on = !queue->stopping;
    pthread_mutex_unlock(&queue->lock);
    return go_on;
}

static void *run_thread(void *argument)
{
    gsq_context *ctx = argument;
    gsq_queue *queue = &ctx->queue;
    gsq_fp_enter();
    while (await_work(queue)) {
        pthread_mutex_lock(&queue->driving);
        while (!queue->callers && (queue->current || first_request(queue)))
            if (!turn(ctx, false))
                rest(ctx, thread_nap_after);
        pthread_mutex_unlock(&queue->driving);
    }
    return NULL;
}

/* Started by the first non-blocking call, so that other programs have no extra thread. */
static void start_thread(gsq_context *ctx)
{
    gsq_queue *queue = &ctx->queue;
    pthread_mutex_lock(&queue->lock);
    if (queue->wants_thread) {
        queue->wants_thread = false;
        queue->has_thread = gsq_thread_start(&queue->thread, run_thread, ctx) == GSQ_OK;
        if (queue->has_thread)
            gsq_machine_bind_helper(ctx->machine, queue->thread, 0);
        else
            gsq_warn("%s; requests advance only in gsq_test and gsq_wait", gsq_last_error());
    }
    pthread_mutex_unlock(&queue->lock);
}

void gsq_progress_nudge(gsq_context *ctx, const gsq_request *request)
{
    gsq_queue *queue = &ctx->queue;
    start_thread(ctx);
    if (queue->has_thread) {
        wake_thread(queue);
    } else if (pthread_mutex_trylock(&queue->driving) == 0) {
        uint64_t mode = gsq_fp_enter();
        while (!is_done(request) && turn(ctx, false))
            continue;
        gsq_fp_leave(mode);
        pthread_mutex_unlock(&queue->driving);
    }
}

void gsq_progress_stop(gsq_queue *queue)
{
    if (!queue->has_thread)
        return;
    pthread_mutex_lock(&queue->lock);
    queue->stopping = true;
    pthread_cond_signal(&queue->wake);
    pthread_mutex_unlock(&queue->lock);
    pthread_join(queue->thread, NULL);
    queue->has_thread = false;
}
