/* A plain MPI program that finalizes from an exit handler. It sums one gradient in each way, and
 * exits with 0. With an argument, it first waits for any message on any tag. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 5000 };

static void finalize(void)
{
    MPI_Finalize();
}

int main(int argc, char **argv)
{
    static float gradient[COUNT];
    int rank;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    atexit(finalize);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc > 1)
        MPI_Recv(gradient, COUNT, MPI_FLOAT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    puts("training");
    fflush(stdout);
    for (int i = 0; i < COUNT; i++)
        gradient[i] = (float)(i * (7 + 4 * rank) % 101 - 50);
    static float sum[COUNT];
    MPI_Allreduce(gradient, sum, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Iallreduce(gradient, sum, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return 0;
}
