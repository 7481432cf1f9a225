/* Allreduces that MPI itself takes. Unless it is CUDA-aware, it gets host copies of GPU memory. */
#ifndef GSQ_DROPIN_STAGING_PLAIN_H
#define GSQ_DROPIN_STAGING_PLAIN_H

#include "dropin/staging/device.h"

/* As it stands: non-blocking if there is a request. These return an MPI error code. */
static inline int gsq_plain_start(const gsq_mpi_call *c, MPI_Request *request)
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
int gsq_plain_run(gsq_mpi_call call, const gsq_buffers *buffers, bool nonblocking);

/* For a call of the program's that the drop-in does not take. False if it needs no copies, and can
 * go to PMPI as it came. */
bool gsq_plain_stage(const gsq_mpi_call *call, MPI_Request *request, int *code);

#endif
