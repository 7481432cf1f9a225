/* Allreduces that MPI itself takes. Unless it is CUDA-aware, it gets host copies of GPU memory. */
#ifndef GSQ_DROPIN_PLAIN_H
#define GSQ_DROPIN_PLAIN_H

#include "dropin/device.h"

#include <mpi.h>

typedef struct {
    const void *send; /* or MPI_IN_PLACE */
    void *recv;
    MPI_Count count;
    MPI_Datatype type;
    MPI_Op op;
    MPI_Comm comm;
    bool large_count; /* it goes through MPI's _c form */
} gsq_plain_call;

/* As it stands: non-blocking if there is a request. These return an MPI error code. */
static inline int gsq_plain_start(const gsq_plain_call *c, MPI_Request *request)
{
#if MPI_VERSION >= 4
    if (c->large_count)
        return request
                   ? PMPI_Iallreduce_c(c->send, c->recv, c->count, c->type, c->op, c->comm, request)
                   : PMPI_Allreduce_c(c->send, c->recv, c->count, c->type, c->op, c->comm);
#endif
    int count = (int)c->count;
    return request ? PMPI_Iallreduce(c->send, c->recv, count, c->type, c->op, c->comm, request)
                   : PMPI_Allreduce(c->send, c->recv, count, c->type, c->op, c->comm);
}

/* Returns when the result is there. The buffers have been awaited. */
int gsq_plain_run(gsq_plain_call call, const gsq_buffers *buffers, bool nonblocking);

/* For a call of the program's that the drop-in does not take. False if it needs no copies, and can
 * go to PMPI as it came. */
bool gsq_plain_stage(const gsq_plain_call *call, MPI_Request *request, int *code);

/* Once MPI has started. Fails if GSQ_DROPIN_CUDA_AWARE is neither 0 nor 1. */
gsq_status gsq_plain_ask_mpi(bool *cuda_aware);

#endif
