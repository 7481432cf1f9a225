/* POSIX shared memory, for groups without MPI. group.h says what each function does. */
#ifndef GSQ_TRANSPORT_POSIX_WINDOW_H
#define GSQ_TRANSPORT_POSIX_WINDOW_H

#include "transport/group.h"

/* Equal in the processes of one machine that see the same shared memory. */
uint64_t gsq_posix_window_scope(void);

gsq_status gsq_posix_window_open(gsq_window *window, const gsq_group *group);
gsq_status gsq_posix_window_find_part(const gsq_window *window, int rank, char **part);
gsq_status gsq_posix_window_sync(const gsq_window *window, const gsq_group *group);
void gsq_posix_window_close(gsq_window *window, const gsq_group *group, bool together);

#endif
