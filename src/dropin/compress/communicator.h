/* The drop-in's side of one of the program's communicators. It is made by the first large sum, and
 * goes with the communicator. */
#ifndef GSQ_DROPIN_COMPRESS_COMMUNICATOR_H
#define GSQ_DROPIN_COMPRESS_COMMUNICATOR_H

#include "base/memory.h"
#include "dropin/async/worker.h"
#include "dropin/compress/fallback.h"
#include "dropin/compress/records.h"
#include "dropin/compress/sample_exchange.h"
#include "dropin/inference/trial.h"
#include "dropin/staging/device.h"

typedef struct gsq_operation gsq_operation;

/* A list of sums; see pipeline.h. The first three are NULL where there is no such sum. */
typedef struct {
    gsq_operation *oldest, *to_start, *to_admit, *newest;
} gsq_sum_pipeline;

typedef struct gsq_communicator {
    /* For the thread that makes the program's call. */
    MPI_Comm handle;
    gsq_outcome obstacle; /* why nothing can be compressed here, or GSQ_COMPRESSED */
    int rank, ranks;
    uint64_t small_sums;     /* a hash of those since the last large one */
    gsq_async_worker worker; /* for its non-blocking sums */

    /* For whichever thread is taking its sums. */
    gsq_sum_pipeline pipeline;
    double last_finish; /* of a sum, for the report */
    MPI_Group group;
    MPI_Errhandler handler; /* the program's, for private_comm */
    MPI_Request naming;     /* brings the id */
    int64_t id;
    char label[32];
    MPI_Comm private_comm;      /* of the same group, or MPI_COMM_NULL until it is needed */
    gsq_sample_channel samples; /* on it */
    MPI_Comm retry_comm;        /* another, for non-blocking sums that have been to the library */
    gsq_context *ctx;
    bool refused;                           /* there can be no context */
    uint64_t shortages;                     /* sums that have gone without one for lack of memory */
    uint64_t library_calls;                 /* the same on all ranks */
    uint64_t fallback_steps[GSQ_FALLBACKS]; /* those of them under each fallback's name */
    bool has_state;                         /* one of them has had a name that may keep some */
    gsq_trial trial;
    gsq_records records;
    gsq_cycles *cycles;
    bool seeks_cycles;  /* from the first sum that needs one on */
    gsq_buffer dry_run; /* where report=only puts compressed results */
    gsq_device_scratch gpu_dry_run;

    atomic_bool *slot_taken; /* NULL if it lies on the heap */
    struct gsq_communicator *prev, *next;
} gsq_communicator;

void gsq_communicators_start(void);
void gsq_communicators_finish(void);

/* NULL if there has been no large sum on it. A few nanoseconds if this thread just used it. */
gsq_communicator *gsq_communicator_find(MPI_Comm handle);

/* Collective, but does not block. NULL if MPI refuses the communicator. */
gsq_communicator *gsq_communicator_attach(MPI_Comm handle);

/* These block until the other ranks come, and return an MPI error code. The first sets `id` and
 * `label`; the second, which comes after it, sets `private_comm`. Both may be repeated. */
int gsq_communicator_await_name(gsq_communicator *comm);
int gsq_communicator_connect(gsq_communicator *comm);

/* In the program's thread, while no sum is under way. */
void gsq_communicator_copy_handler(gsq_communicator *comm);

#endif
