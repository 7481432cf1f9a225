/* A CUDA program at MPI's lowest thread level, for gsq-run. With an argument it only checks that
 * MPI gets its GPU pointer, which an MPI that is CUDA-aware would take. */
#include "gpu/program.h"

#include <dlfcn.h>
#include <math.h>
#include <mpi.h>
#include <stdio.h>

enum { COUNT = 5000 };

static const void *seen;

GSQ_API int PMPI_Allreduce(const void *send, void *recv, int count, MPI_Datatype type, MPI_Op op,
                           MPI_Comm comm)
{
    __typeof__(PMPI_Allreduce) *real;
    *(void **)&real = dlsym(RTLD_NEXT, "PMPI_Allreduce");
    seen = recv;
    return op == MPI_PROD ? MPI_SUCCESS : real(send, recv, count, type, op, comm);
}

int main(int argc, char **argv)
{
    static float gradient[COUNT];
    int rank, ranks;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    cuda_use(0);
    for (int i = 0; i < COUNT; i++)
        gradient[i] = (float)(i * (7 + 4 * rank) % 101 - 50);
    float *values = cuda_upload(gradient, sizeof gradient);
    MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    bool right;
    if (argc > 1) {
        MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_FLOAT, MPI_PROD, MPI_COMM_WORLD);
        right = seen == values;
    } else {
        MPI_Iallreduce(MPI_IN_PLACE, values, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        cuda_copy(gradient, values, sizeof gradient);
        right = fabsf(gradient[0] / (float)(ranks * ranks) + 50) < 1;
    }
    /* One write: MPICH turns buffering off, and the ranks' lines would run together. */
    fputs(right ? "right\n" : "wrong\n", stdout);
    return MPI_Finalize();
}
