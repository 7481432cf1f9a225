/* One of the program's allreduce calls, and what can become of it. */
#ifndef GSQ_DROPIN_SUM_H
#define GSQ_DROPIN_SUM_H

#include "gpu/driver.h"

#include <gradsqueeze.h>

#include <stdbool.h>

/* The arguments of MPI_Allreduce. */
typedef struct {
    const void *send; /* or MPI_IN_PLACE */
    void *recv;
    MPI_Count count;
    MPI_Datatype type;
    MPI_Op op;
    MPI_Comm comm;
    bool large_count; /* it goes through MPI's _c form */
} gsq_mpi_call;

static inline const void *gsq_mpi_call_input(const gsq_mpi_call *call)
{
    return call->send == MPI_IN_PLACE ? call->recv : call->send;
}

/* The drop-in's hold on one CUDA context. */
typedef struct gsq_device gsq_device;

/* Where a call's buffers lie. {0} is the host. */
typedef struct {
    bool on_gpu;                                /* either of them; managed memory counts */
    bool input_on_host;                         /* though the output is not */
    bool input_unreachable, output_unreachable; /* by the CPU */
    gsq_device *device;                         /* NULL if the GPU cannot be opened */
    CUevent ready;     /* the default stream's work at the time of the call */
    CUcontext context; /* the caller's current one */
} gsq_buffers;

enum { GSQ_HINT_SIZE = 256 };

typedef struct {
    char name[GSQ_HINT_SIZE]; /* empty without a hint */
    int ndim;
    size_t shape[GSQ_MAX_DIMS];
} gsq_sum_hint;

/* A large sum of reals. */
typedef struct {
    gsq_mpi_call call;
    size_t count;
    gsq_dtype dtype;
    bool nonblocking;
    double posted;            /* gsq_now(), if the report or a trial needs it */
    uint64_t small_sums;      /* a hash of the small sums since the last large one */
    bool after_small;         /* there was one; for a communicator's first, ranks may differ */
    const gsq_sum_hint *hint; /* or NULL */
    gsq_buffers buffers;
} gsq_sum;

typedef enum {
    GSQ_COMPRESSED,
    GSQ_FALLBACK, /* compressed without state, since it is not clear which tensor it is */
    /* The rest are reasons to stay exact. */
    GSQ_PARALLEL,
    GSQ_DRIFTING,
    GSQ_ONE_SIGN,
    GSQ_DISJOINT,
    GSQ_ZEROS,
    GSQ_EXTREME,
    GSQ_ON_DEVICE,
    GSQ_HINTS_DIFFER,
    GSQ_EXCLUDED,
    GSQ_UNIDENTIFIED,
    GSQ_DECLINED,
    GSQ_NO_GAIN,
    GSQ_REFUSED,
    GSQ_NO_MEMORY,
    GSQ_NO_THREAD,
    GSQ_ALONE,
    GSQ_OUTSIDERS,
    GSQ_OUTCOMES
} gsq_outcome;

#endif
