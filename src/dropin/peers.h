/* The drop-in's side of one of the program's communicators. It is made by the first large sum, and
 * goes with the communicator. */
#ifndef GSQ_DROPIN_PEERS_H
#define GSQ_DROPIN_PEERS_H

#include "dropin/records.h"

typedef struct gsq_courier gsq_courier;

typedef struct gsq_peers {
    /* For the thread that makes the program's call. */
    MPI_Comm comm;
    gsq_outcome obstacle; /* why nothing can be compressed here, or GSQ_COMPRESSED */
    int rank, ranks;
    uint64_t landmarks;
    gsq_courier *courier; /* from the first non-blocking sum on */
    bool lacked_thread;   /* for one */

    /* For whichever thread is taking a sum: one at a time, in the program's order. */
    MPI_Group group;
    MPI_Errhandler handler; /* the program's, for private_comm */
    bool owes_handler;      /* a non-blocking sum has failed, and MPI does not know */
    MPI_Request naming;     /* brings the id */
    int64_t id;
    char label[32];
    MPI_Comm private_comm; /* of the same group, or MPI_COMM_NULL until it is needed */
    gsq_context *ctx;
    bool refused;           /* there can be no context */
    uint64_t shortages;     /* sums that have gone without one for lack of memory */
    uint64_t library_calls; /* the same on all ranks */
    gsq_records records;
    gsq_cycles *cycles;
    bool seeks_cycles; /* from the first sum that needs one on */
    void *rehearsal;   /* where report=only puts compressed results */
    size_t rehearsal_bytes;
    gsq_device_scratch gpu_rehearsal;

    struct gsq_peers *prev, *next;
} gsq_peers;

void gsq_peers_start(void);
void gsq_peers_finish(void);

/* NULL if there has been no large sum on it. A few nanoseconds if this thread just used it. */
gsq_peers *gsq_peers_find(MPI_Comm comm);

/* Collective, but does not block. NULL if MPI refuses the communicator. */
gsq_peers *gsq_peers_attach(MPI_Comm comm);

/* These block until the other ranks come, and return an MPI error code. The first sets `id` and
 * `label`; the second, which comes after it, sets `private_comm`. Both may be repeated. */
int gsq_peers_await_name(gsq_peers *peers);
int gsq_peers_connect(gsq_peers *peers);

/* In the program's thread, while no sum is under way. */
void gsq_peers_copy_handler(gsq_peers *peers);

/* Once its communicator is freed and its sums are done. Does not block. */
void gsq_peers_free(gsq_peers *peers);

#endif
