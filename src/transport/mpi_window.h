/* Shared memory from MPI. group.h says what each function does. */
#ifndef GSQ_TRANSPORT_MPI_WINDOW_H
#define GSQ_TRANSPORT_MPI_WINDOW_H

#include "transport/group.h"

gsq_status gsq_mpi_window_open(gsq_window *window, const gsq_group *group);
gsq_status gsq_mpi_window_find_part(const gsq_window *window, int rank, char **part);
gsq_status gsq_mpi_window_sync(const gsq_window *window, const gsq_group *group);
void gsq_mpi_window_close(gsq_window *window, const gsq_group *group, bool together);

#endif
