/* The progress engine takes the queue's requests through their reductions. Whoever holds its
 * `driving` lock does the work: a caller that waits or tests, or else the progress thread. */
#ifndef GSQ_CORE_PROGRESS_H
#define GSQ_CORE_PROGRESS_H

#include "core/queue.h"
#include "observe/watchdog.h"
#include "reduce/followers.h"

typedef struct {
    /* Set before gsq_progress_init. */
    gsq_reduction *reduction;
    const gsq_machine *machine;
    bool shares_memory; /* with other ranks of the host */

    bool ready;
    gsq_queue queue;
    pthread_mutex_t driving; /* for the fields below, and for what the reduction works with */
    atomic_int callers;      /* that hold or want it; the thread stands back for them */
    gsq_request *current;
    gsq_followers followers; /* of the current request; the context sets them up and frees them */
    gsq_watchdog watchdog;
    gsq_status failure; /* after which nothing works */
    char failure_message[GSQ_ERROR_SIZE];
    bool buffers_in_use; /* by transfers that MPI could not cancel */

    /* The progress thread, which sleeps on `wake` with the queue's lock. */
    bool wants_thread, stopping;
    atomic_bool has_thread;
    pthread_t thread;
    pthread_cond_t wake;
} gsq_progress;

/* Free it whatever this returns. */
gsq_status gsq_progress_init(gsq_progress *progress, const gsq_context_settings *settings);
void gsq_progress_free(gsq_progress *progress);

/* Between these, no other thread touches the context's state. */
void gsq_progress_pause(gsq_progress *progress);
void gsq_progress_resume(gsq_progress *progress);

/* Works until the request is done. */
void gsq_progress_wait(gsq_progress *progress, const gsq_request *request);

/* Sees to it that the queue moves, without waiting for other ranks. */
void gsq_progress_poll(gsq_progress *progress, const gsq_request *request);
/* The same for a request that has just been posted. */
void gsq_progress_start(gsq_progress *progress, const gsq_request *request);

/* While paused, with no call in the queue: waits for transfers of the caller's own, under the same
 * watchdog. `activity` names them: "a checkpoint". */
gsq_status gsq_progress_transfer(gsq_progress *progress, const size_t *pending,
                                 const char *activity);

/* Leaves the context fit only to be destroyed, for the reason in gsq_last_error(). */
gsq_status gsq_progress_fail(gsq_progress *progress, gsq_status status);

#endif
