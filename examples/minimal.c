/* mpicc minimal.c $(pkg-config --cflags --libs gradsqueeze) && mpirun -np 2 ./a.out */
#include <gradsqueeze.h>
#include <stdio.h>

enum { COUNT = 100000 };
static float gradient[COUNT];

static void check(gsq_status status)
{
    if (status != GSQ_OK) {
        fprintf(stderr, "%s\n", gsq_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

int main(int argc, char **argv)
{
    int rank;
    gsq_context *ctx;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    check(gsq_create(MPI_COMM_WORLD, "codec=int8", &ctx));

    for (int i = 0; i < COUNT; i++)
        gradient[i] = (float)(rank + 1);
    check(gsq_allreduce(ctx, "layer1", MPI_IN_PLACE, gradient, COUNT, GSQ_F32, GSQ_MEAN));
    printf("rank %d: the mean is %.2f\n", rank, gradient[0]);

    check(gsq_destroy(&ctx));
    return MPI_Finalize();
}
