/* Preloaded into tests under MPICH, which over UCX has no setting to make a waiting rank yield.
 * With more ranks than cores, every message would otherwise wait for a time slice to run out. */
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>

__attribute__((visibility("default"))) unsigned ucp_worker_progress(void *worker);

static unsigned (*real_progress)(void *worker);

static void find_real_progress(void)
{
    /* By name, since RTLD_NEXT misses an MPI that was loaded with dlopen. */
    void *symbol = dlsym(dlopen("libucp.so.0", RTLD_LAZY), "ucp_worker_progress");
    memcpy(&real_progress, &symbol, sizeof symbol);
}

unsigned ucp_worker_progress(void *worker)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_real_progress);
    unsigned events = real_progress(worker);
    if (events == 0)
        sched_yield();
    return events;
}
