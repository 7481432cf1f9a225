/* What the drop-in knows of the job, from MPI_Init to MPI_Finalize. */
#ifndef GSQ_DROPIN_JOB_H
#define GSQ_DROPIN_JOB_H

#include "base/error.h"
#include "options/options.h"

#include <gradsqueeze.h>

#include <stdatomic.h>

/* The drop-in is loaded with the program, so its thread-local data can be the fast kind. */
#define GSQ_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

enum { GSQ_REAL_TYPES = 6 };

/* A rank cannot tell the others of a failure before it has a record of the communicator and of the
 * request. So this many of each are static, and only further ones can fail, which aborts the job.
 */
enum { GSQ_STATIC_RECORDS = 256 };

/* Constant while `running`, and the same on all ranks but for `rank`, `cuda_aware` and
 * `any_thread`. */
typedef struct {
    bool running;
    bool threads;    /* non-blocking sums can be compressed */
    bool has_trials; /* auto may leave all sums to MPI; see inference/trial.h */
    bool cuda_aware; /* MPI takes GPU memory */
    bool any_thread; /* this rank has MPI_THREAD_MULTIPLE */
    size_t min_size;
    struct {
        MPI_Datatype type;
        gsq_dtype dtype;
    } reals[GSQ_REAL_TYPES];
    int real_count;
    MPI_Comm world; /* a duplicate of MPI_COMM_WORLD */
    int rank, ranks;
    char *options_text; /* for gsq_create */
    gsq_options *options;
    const gsq_context_settings *settings;
} gsq_job_state;

extern gsq_job_state gsq_job;

/* Set while a thread works for the drop-in, whose own MPI calls must go straight through. */
extern GSQ_THREAD_LOCAL bool gsq_inside;

/* gsq_warn(), only the first time that any thread gets to this place. */
#define GSQ_WARN_ONCE(...)                                                                         \
    do {                                                                                           \
        static atomic_flag warned = ATOMIC_FLAG_INIT;                                              \
        if (!atomic_flag_test_and_set(&warned))                                                    \
            gsq_warn(__VA_ARGS__);                                                                 \
    } while (0)

/* For a rank that can no longer do what the others expect of it, which would hang them. */
_Noreturn void gsq_job_abort(const char *message);

#endif
