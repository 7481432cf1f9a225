/* For test programs that run under mpirun. Every rank runs every test, in the same order. */
#ifndef GSQ_TESTS_PARALLEL_H
#define GSQ_TESTS_PARALLEL_H

#include "support/suite.h"

#include <gradsqueeze.h>

/* Each program defines the numbers of ranks to launch it with, such as "1 2 3 5". */
extern const char test_rank_counts[];

/* In MPI_COMM_WORLD, which was started with MPI_THREAD_MULTIPLE. */
extern int world_rank, world_size;

#endif
