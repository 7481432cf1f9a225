/* A plain MPI program that finalizes from an exit handler. It sums a gradient, blocking and not. An
 * argument makes it start with another call: "receive" from anyone, or "duplicate". With "late",
 * the second is on a communicator that it frees at once, and it waits only inside MPI_Finalize, as
 * a library's clean-up may. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 5000 };

static void finalize(void)
{
    MPI_Finalize();
}

static int wait_for(MPI_Comm comm, int key, void *request, void *unused)
{
    (void)comm, (void)key, (void)unused;
    return MPI_Wait(request, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
    static float gradient[COUNT];
    static MPI_Request request;
    int rank, key;
    MPI_Init(&argc, &argv);
    atexit(finalize);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm copy;
    if (argc > 1 && strcmp(argv[1], "duplicate") == 0)
        MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    if (argc > 1 && strcmp(argv[1], "receive") == 0)
        MPI_Recv(gradient, COUNT, MPI_FLOAT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    fputs("training\n", stdout);
    fflush(stdout);
    for (int i = 0; i < COUNT; i++)
        gradient[i] = (float)(i * (7 + 4 * rank) % 101 - 50);
    static float sum[COUNT];
    MPI_Allreduce(gradient, sum, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    if (argc > 1 && strcmp(argv[1], "late") == 0) {
        MPI_Comm_dup(MPI_COMM_WORLD, &copy);
        MPI_Iallreduce(gradient, sum, COUNT, MPI_FLOAT, MPI_SUM, copy, &request);
#ifndef OPEN_MPI /* 4.1 crashes if a collective is pending, also without the drop-in */
        MPI_Comm_free(&copy);
#endif
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, wait_for, &key, NULL);
        return MPI_Comm_set_attr(MPI_COMM_SELF, key, &request);
    }
    MPI_Iallreduce(gradient, sum, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &request);
    return MPI_Wait(&request, MPI_STATUS_IGNORE);
}
