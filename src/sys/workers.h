/* A pool of threads that share a loop with their caller. They never call MPI. */
#ifndef GSQ_SYS_WORKERS_H
#define GSQ_SYS_WORKERS_H

#include "sys/machine.h"

typedef struct gsq_workers gsq_workers;

enum { GSQ_MAX_WORKERS = 1024 };

/* `worker` is below the pool's count; 0 is the caller. */
typedef void (*gsq_work_fn)(void *argument, size_t index, size_t worker);

/* `count` includes the caller, so 1 starts no thread. */
gsq_status gsq_workers_create(const gsq_machine *machine, size_t count, gsq_workers **workers);
void gsq_workers_destroy(gsq_workers *workers);
size_t gsq_workers_count(const gsq_workers *workers);

/* Runs work for each index below n, in the kernels' floating-point mode if the caller is in it,
 * and returns when all are done. One caller at a time. */
void gsq_workers_run(gsq_workers *workers, size_t n, gsq_work_fn work, void *argument);

/* Starts a thread with all signals blocked, so that the program's handlers never run on it. */
gsq_status gsq_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

#endif
