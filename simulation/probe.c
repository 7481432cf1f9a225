/* Measures, on two ranks of a real MPI, the CPU time that sending and receiving a message take, and
 * prints it as prices in nanoseconds. Each burst arrives while its receiver is away from MPI, so
 * neither side's time includes waiting. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { SMALL = 64, LARGE = 60 << 10, BURST = 8, ROUNDS = 301 };

static const double arrival_seconds = 1e-3;

static int compare(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double time_burst(int rank, int size)
{
    static char buffers[BURST][LARGE];
    MPI_Request requests[BURST];
    MPI_Barrier(MPI_COMM_WORLD);
    for (double arrived = MPI_Wtime() + arrival_seconds; rank == 1 && MPI_Wtime() < arrived;)
        continue;
    double start = MPI_Wtime();
    for (int i = 0; i < BURST; i++) {
        if (rank == 0)
            MPI_Isend(buffers[i], size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
        else
            MPI_Irecv(buffers[i], size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
    }
    for (int i = 0; i < BURST; i++)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    return MPI_Wtime() - start;
}

static double median_nanoseconds(int rank, int size)
{
    double seconds[ROUNDS];
    for (int i = 0; i < ROUNDS; i++)
        seconds[i] = time_burst(rank, size);
    qsort(seconds, ROUNDS, sizeof *seconds, compare);
    return 1e9 * seconds[ROUNDS / 2] / BURST;
}

int main(int argc, char **argv)
{
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != 2) {
        fputs("probe: run this on 2 ranks\n", stderr);
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
    double small = median_nanoseconds(rank, SMALL), large = median_nanoseconds(rank, LARGE);
    double own[2] = {small, (large - small) / (LARGE - SMALL)}, both[4];
    MPI_Gather(own, 2, MPI_DOUBLE, both, 2, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("{\"send\": %.4g, \"send_byte\": %.4g, \"receive\": %.4g, \"receive_byte\": %.4g}\n",
               both[0], both[1], both[2], both[3]);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
