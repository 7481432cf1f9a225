#ifndef GSQ_BASE_CLOCK_H
#define GSQ_BASE_CLOCK_H

#include <time.h>

/* Monotonic seconds. Unlike MPI_Wtime, any thread may ask. */
static inline double gsq_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#endif
