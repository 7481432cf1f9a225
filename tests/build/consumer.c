/* A user's program, valid as C99 and as C++, that install.sh builds against an installation. */
#include <gradsqueeze.h>

int main(int argc, char **argv)
{
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    gsq_context *ctx;
    float value = (float)rank + 1;
    if (gsq_create(MPI_COMM_WORLD, NULL, &ctx) != GSQ_OK ||
        gsq_allreduce(ctx, "value", MPI_IN_PLACE, &value, 1, GSQ_F32, GSQ_SUM) != GSQ_OK ||
        gsq_destroy(&ctx) != GSQ_OK) {
        fprintf(stderr, "%s\n", gsq_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    if (rank == 0)
        printf("%s: %g from %d ranks\n", gsq_version(), value, ranks);
    return MPI_Finalize();
}
