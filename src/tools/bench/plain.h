/* Uncompressed sums in place: what a program would do without gradsqueeze. MPI cannot add 16-bit
 * floats, so those are added as integers, which moves the same bytes for less arithmetic. */
#ifndef BENCH_PLAIN_H
#define BENCH_PLAIN_H

#include <gradsqueeze/types.h>

/* Collective. MPI_Allreduce, with the algorithm that MPI picks. */
void plain_allreduce(void *data, size_t count, gsq_dtype dtype);

/* Collective. An MPI_Iallreduce for each of n arrays in a row, and then a wait for all. */
void plain_requests(void *data, size_t n, size_t count, gsq_dtype dtype);

/* Collective. A ring, in case MPI picks badly. scratch holds count / ranks + 1 elements. */
void plain_ring(void *data, size_t count, gsq_dtype dtype, void *scratch);

#endif
