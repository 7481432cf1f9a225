/* A plain MPI program that finalizes from an exit handler. It sums a gradient, blocking and not. An
 * argument makes it start with another call: "receive" from anyone, or "duplicate". */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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
    MPI_Comm copy;
    if (argc > 1 && strcmp(argv[1], "duplicate") == 0)
        MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    if (argc > 1 && strcmp(argv[1], "receive") == 0)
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
