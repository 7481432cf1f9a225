/* The back end for MPI. */
#ifndef GSQ_TRANSPORT_OVER_MPI_H
#define GSQ_TRANSPORT_OVER_MPI_H

#include "transport/mpi_status.h"
#include "transport/transport.h"

/* Collective. A communicator for the library's own use, whose errors are returned. */
gsq_status gsq_group_duplicate(MPI_Comm comm, gsq_group *group);

/* The communicator itself, as a group. */
gsq_group gsq_group_of(MPI_Comm comm);

#endif
