#ifndef GSQ_TRANSPORT_MPI_STATUS_H
#define GSQ_TRANSPORT_MPI_STATUS_H

#include <gradsqueeze/types.h>

#include <stdbool.h>

/* Turns an MPI return code into a status and a message. */
gsq_status gsq_mpi_check(int code, const char *what);

/* Fails before MPI_Init and after MPI_Finalize, when nearly any MPI call would end the program. */
gsq_status gsq_mpi_check_running(void);

bool gsq_mpi_allows_threads(void);

#endif
