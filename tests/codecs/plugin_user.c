/* Averages many steps of constant gradients through the options in argv[1]. Succeeds if they were
 * compressed, and the average comes close to the true mean. */
#include <gradsqueeze.h>

#include <math.h>

enum { COUNT = 5003, STEPS = 400 };

static float gradient(int rank, int i)
{
    return (float)((i * 7 + rank * 3) % 11 - 5);
}

int main(int argc, char **argv)
{
    static float input[COUNT], output[COUNT], total[COUNT];
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int i = 0; i < COUNT; i++)
        input[i] = gradient(rank, i);

    gsq_context *ctx = NULL;
    gsq_stats stats = {.size = sizeof stats};
    gsq_status status = gsq_create(MPI_COMM_WORLD, argv[1], &ctx);
    for (int step = 0; step < STEPS && status == GSQ_OK; step++) {
        status = gsq_allreduce(ctx, "w", input, output, COUNT, GSQ_F32, GSQ_MEAN);
        for (int i = 0; i < COUNT; i++)
            total[i] += output[i];
    }
    if (status != GSQ_OK || gsq_get_stats(ctx, &stats) != GSQ_OK) {
        fprintf(stderr, "%s\n", gsq_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }

    double error = 0, exact = 0;
    for (int i = 0; i < COUNT; i++) {
        double mean = 0;
        for (int r = 0; r < ranks; r++)
            mean += (double)gradient(r, i) / ranks;
        error += pow((double)total[i] / STEPS - mean, 2);
        exact += pow(mean, 2);
    }
    double relative = sqrt(error / exact);
    double share = (double)stats.sent_bytes / (double)stats.plain_bytes;
    printf("error %.3f with %.3f of the bytes\n", relative, share);
    gsq_destroy(&ctx);
    MPI_Finalize();
    return !(relative < 0.1 && share < 0.15);
}
