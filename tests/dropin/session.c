/* A program that sums a gradient on a session's communicator. With an argument it also starts
 * MPI_COMM_WORLD, and sums there too. With an MPI that has no sessions it only says so. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#if MPI_VERSION >= 4 || (defined(OPEN_MPI) && OMPI_MAJOR_VERSION >= 5)
enum { COUNT = 5000 };

static void sum(MPI_Comm comm)
{
    static float gradient[COUNT];
    int rank, ranks;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    for (int i = 0; i < COUNT; i++)
        gradient[i] = (float)(i * (7 + 4 * rank) % 101 - 50);
    MPI_Allreduce(MPI_IN_PLACE, gradient, COUNT, MPI_FLOAT, MPI_SUM, comm);
    if (ranks != 2 || gradient[0] < -101 || gradient[0] > -99)
        exit(EXIT_FAILURE);
}

int main(int argc, char **argv)
{
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    if (argc > 1)
        MPI_Init(&argc, &argv);
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "trainer", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    sum(comm);
    sum(comm);
    if (argc > 1)
        sum(MPI_COMM_WORLD);
    MPI_Group_free(&group);
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
    return argc > 1 ? MPI_Finalize() : 0;
}
#else
int main(void)
{
    return puts("no sessions") < 0;
}
#endif
