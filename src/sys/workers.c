/* The caller opens a loop, takes indices like any worker, closes the loop and waits for those who
 * joined it. A worker that wakes late finds it closed, so a short loop never waits for a sleeping
 * thread.
 *
 * Each worker starts on its own stretch of the indices and then helps with the others'. So it
 * streams through adjacent memory, and meets the same data in its cache in the next loop. */
#include "sys/workers.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/memory.h"
#include "sys/cpu.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* Longer than the gap between two loops of a call, in which the caller sends and receives. Waking
 * an idle core can take longer than a whole loop. */
static const double spin_seconds = 300e-6;

typedef struct {
    gsq_work_fn work; /* NULL while no loop is open */
    void *argument;
    size_t n;
} loop;

typedef struct {
    char apart[GSQ_CACHE_LINE]; /* from what other threads write */
    atomic_size_t next;         /* index of its stretch that nobody has taken */
    gsq_workers *pool;
    size_t number;
    pthread_t thread; /* unused for number 0, the caller */
    cpu_set_t cpus;   /* that it was given; empty if unknown */
} member;

struct gsq_workers {
    pthread_mutex_t lock; /* guards every change below, but the taking of indices */
    pthread_cond_t opened, deserted;
    loop current;
    bool stopping;
    atomic_size_t round; /* counts loops, and the order to stop */
    atomic_size_t joined;
    int caller_cpu; /* which the helpers avoid; the caller alone uses this */
    size_t count;
    member members[];
};

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void spin_until(const atomic_size_t *counter, size_t value)
{
    double end = gsq_now() + spin_seconds;
    while (atomic_load(counter) != value && gsq_now() < end)
        relax();
}

/* The lock is held only for a few stores, so sleeping on it would cost far more than trying again.
 */
static void lock(gsq_workers *pool)
{
    enum { TRIES = 1000 };
    for (int i = 0; i < TRIES; i++, relax())
        if (pthread_mutex_trylock(&pool->lock) == 0)
            return;
    pthread_mutex_lock(&pool->lock);
}

static size_t stretch_start(const gsq_workers *pool, loop work, size_t worker)
{
    return work.n * worker / pool->count;
}

static void share(gsq_workers *pool, loop work, size_t worker)
{
    for (size_t i = 0; i < pool->count; i++) {
        size_t owner = (worker + i) % pool->count, end = stretch_start(pool, work, owner + 1);
        atomic_size_t *next = &pool->members[owner].next;
        for (size_t index; atomic_load(next) < end && (index = atomic_fetch_add(next, 1)) < end;)
            work.work(work.argument, index, worker);
    }
}

/* Called, and returns, with the lock held. */
static void join_loop(gsq_workers *pool, size_t worker)
{
    loop work = pool->current;
    pool->joined++;
    pthread_mutex_unlock(&pool->lock);
    share(pool, work, worker);
    lock(pool);
    if (--pool->joined == 0)
        pthread_cond_signal(&pool->deserted);
}

static void *serve(void *argument)
{
    const member *self = argument;
    gsq_workers *pool = self->pool;
    gsq_fp_enter();
    size_t seen = 0;
    for (bool stopping = false; !stopping;) {
        spin_until(&pool->round, seen + 1);
        lock(pool);
        while (pool->round == seen)
            pthread_cond_wait(&pool->opened, &pool->lock);
        seen = pool->round;
        stopping = pool->stopping;
        if (pool->current.work)
            join_loop(pool, self->number);
        pthread_mutex_unlock(&pool->lock);
    }
    return NULL;
}

static void announce(gsq_workers *pool, loop work, bool stopping)
{
    lock(pool);
    pool->current = work;
    pool->stopping = stopping;
    for (size_t i = 0; i < pool->count; i++)
        atomic_store_explicit(&pool->members[i].next, stretch_start(pool, work, i),
                              memory_order_relaxed);
    pool->round++;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->opened);
}

static void close_loop(gsq_workers *pool)
{
    spin_until(&pool->joined, 0);
    lock(pool);
    pool->current.work = NULL;
    while (pool->joined)
        pthread_cond_wait(&pool->deserted, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

/* Linux often wakes a thread on its waker's CPU, above all in a virtual machine, whose idle CPUs
 * look busy. The two would then take turns until the next balancing, milliseconds later. */
static void keep_helpers_away(gsq_workers *pool)
{
    int cpu = sched_getcpu();
    if (cpu < 0 || cpu == pool->caller_cpu)
        return;
    pool->caller_cpu = cpu;
    for (size_t i = 1; i < pool->count; i++) {
        cpu_set_t others = pool->members[i].cpus;
        CPU_CLR((size_t)cpu, &others);
        const cpu_set_t *cpus = CPU_COUNT(&others) ? &others : &pool->members[i].cpus;
        pthread_setaffinity_np(pool->members[i].thread, sizeof *cpus, cpus);
    }
}

void gsq_workers_run(gsq_workers *workers, size_t n, gsq_work_fn work, void *argument)
{
    if (workers->count == 1 || n <= 1) {
        for (size_t index = 0; index < n; index++)
            work(argument, index, 0);
        return;
    }
    loop all = {work, argument, n};
    keep_helpers_away(workers);
    announce(workers, all, false);
    share(workers, all, 0);
    close_loop(workers);
}

gsq_status gsq_workers_create(const gsq_machine *machine, size_t count, gsq_workers **workers)
{
    if (count < 1 || count > GSQ_MAX_WORKERS)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "cannot use %zu threads: the range is 1 to %d", count,
                        GSQ_MAX_WORKERS);
    gsq_workers *pool = gsq_calloc(1, sizeof *pool + count * sizeof(member));
    if (!pool)
        return GSQ_ERR_MEMORY;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->opened, NULL);
    pthread_cond_init(&pool->deserted, NULL);
    pool->caller_cpu = -1;
    pool->count = 1;
    for (size_t number = 1; number < count; number++) {
        member *added = &pool->members[number];
        *added = (member){.pool = pool, .number = number};
        gsq_status status = gsq_thread_start(&added->thread, serve, added);
        if (status != GSQ_OK) {
            gsq_workers_destroy(pool);
            return status;
        }
        pool->count++;
        /* Place 0 is left to the caller, which may be the progress thread. */
        gsq_machine_bind_helper(machine, added->thread, number);
        pthread_getaffinity_np(added->thread, sizeof added->cpus, &added->cpus);
    }
    *workers = pool;
    return GSQ_OK;
}

void gsq_workers_destroy(gsq_workers *workers)
{
    if (!workers)
        return;
    announce(workers, (loop){0}, true);
    for (size_t i = 1; i < workers->count; i++)
        pthread_join(workers->members[i].thread, NULL);
    pthread_cond_destroy(&workers->deserted);
    pthread_cond_destroy(&workers->opened);
    pthread_mutex_destroy(&workers->lock);
    free(workers);
}

size_t gsq_workers_count(const gsq_workers *workers)
{
    return workers->count;
}

gsq_status gsq_thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return error ? GSQ_FAIL(GSQ_ERR_MEMORY, "cannot start a thread: %s", strerror(error)) : GSQ_OK;
}
