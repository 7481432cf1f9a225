/* The ring (Patarasuk and Yuan, 2009) passes one part of the buffer to the next rank 2 (ranks - 1)
 * times, first adding and then copying. No exact allreduce sends less. */
#include "plain.h"

#include "base/numbers.h"
#include "element.h"
#include "job.h"

#include <stdlib.h>

#define PIECE ((size_t)1 << 30) /* MPI's counts are ints */

static MPI_Datatype mpi_type(gsq_dtype dtype)
{
    if (gsq_dtype_size(dtype) == 2)
        return MPI_UINT16_T;
    return dtype == GSQ_F64 ? MPI_DOUBLE : MPI_FLOAT;
}

void plain_allreduce(void *data, size_t count, gsq_dtype dtype)
{
    for (size_t start = 0; start < count; start += PIECE)
        MPI_Allreduce(MPI_IN_PLACE, (char *)data + start * gsq_dtype_size(dtype),
                      (int)gsq_min(PIECE, count - start), mpi_type(dtype), MPI_SUM, MPI_COMM_WORLD);
}

void plain_requests(void *data, size_t n, size_t count, gsq_dtype dtype)
{
    MPI_Request *requests = job_allocate(n, sizeof(MPI_Request));
    for (size_t i = 0; i < n; i++)
        MPI_Iallreduce(MPI_IN_PLACE, (char *)data + i * count * gsq_dtype_size(dtype), (int)count,
                       mpi_type(dtype), MPI_SUM, MPI_COMM_WORLD, &requests[i]);
    MPI_Waitall((int)n, requests, MPI_STATUSES_IGNORE);
    free(requests);
}

typedef struct {
    char *data;
    int count;
} part;

static part part_of(char *data, size_t count, gsq_dtype dtype, int index)
{
    size_t ranks = (size_t)job.ranks;
    size_t start = count * ((size_t)index % ranks) / ranks;
    size_t end = count * ((size_t)index % ranks + 1) / ranks;
    return (part){data + start * gsq_dtype_size(dtype), (int)(end - start)};
}

static void ring(char *data, size_t count, gsq_dtype dtype, void *scratch)
{
    MPI_Datatype type = mpi_type(dtype);
    int next = (job.rank + 1) % job.ranks;
    int previous = (job.rank + job.ranks - 1) % job.ranks;
    for (int turn = 0; turn < 2 * (job.ranks - 1); turn++) {
        int adding = turn < job.ranks - 1;
        int index = job.rank + 2 * job.ranks - turn;
        part out = part_of(data, count, dtype, index);
        part in = part_of(data, count, dtype, index - 1);
        /* MPI_Sendrecv receives first. Between two ranks, one's go-ahead can then queue behind its
         * own data, so that the link works in one direction at a time. */
        MPI_Request sending;
        MPI_Isend(out.data, out.count, type, next, 0, MPI_COMM_WORLD, &sending);
        MPI_Recv(adding ? scratch : in.data, in.count, type, previous, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
        MPI_Wait(&sending, MPI_STATUS_IGNORE);
        if (adding)
            MPI_Reduce_local(scratch, in.data, in.count, type, MPI_SUM);
    }
}

void plain_ring(void *data, size_t count, gsq_dtype dtype, void *scratch)
{
    for (size_t start = 0; start < count; start += PIECE)
        ring((char *)data + start * gsq_dtype_size(dtype), gsq_min(PIECE, count - start), dtype,
             scratch);
}
