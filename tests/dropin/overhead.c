/* What the drop-in costs. Run it under gsq-run: MPI_Allreduce is then the drop-in's, PMPI_Allreduce
 * is MPI's own, and gsq_allreduce is the library's, with the same options. Times are medians.
 *
 *   overhead passing          calls that are no candidates; one rank shows the cost best
 *   overhead weights COUNT    a sum that is judged not to be a gradient
 *   overhead mixed COUNT      the same, taking turns with a gradient of that count
 *   overhead gradient COUNT   a sum that is compressed */
#include "base/clock.h"
#include "support/random.h"

#include <gradsqueeze.h>

#include <stdlib.h>
#include <string.h>

enum { MOST_ROUNDS = 201, MOST_WAYS = 4 };

static int rank, count;
static float *input, *output;
static float *gradient_between; /* a gradient that is summed before each call, off the clock */
static MPI_Op op;
static gsq_context *ctx;

static void plain(void)
{
    PMPI_Allreduce(input, output, count, MPI_FLOAT, op, MPI_COMM_WORLD);
}

static void dropin(void)
{
    MPI_Allreduce(input, output, count, MPI_FLOAT, op, MPI_COMM_WORLD);
}

static void sum_in_library(const float *values)
{
    if (gsq_allreduce(ctx, "gradient", values, output, (size_t)count, GSQ_F32, GSQ_SUM) != GSQ_OK)
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static void library(void)
{
    sum_in_library(input);
}

static void plain_nonblocking(void)
{
    MPI_Request request;
    PMPI_Iallreduce(input, output, count, MPI_FLOAT, op, MPI_COMM_WORLD, &request);
    PMPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void dropin_nonblocking(void)
{
    MPI_Request request;
    MPI_Iallreduce(input, output, count, MPI_FLOAT, op, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

typedef void (*way)(void);

static double time_batch(way call, int batch)
{
    int in_a_row = gradient_between ? 1 : batch;
    double seconds = 0;
    for (int done = 0; done < batch; done += in_a_row) {
        if (gradient_between && (call == dropin || call == dropin_nonblocking))
            MPI_Allreduce(gradient_between, output, count, MPI_FLOAT, op, MPI_COMM_WORLD);
        else if (gradient_between)
            sum_in_library(gradient_between);
        PMPI_Barrier(MPI_COMM_WORLD);
        double start = gsq_now();
        for (int i = 0; i < in_a_row; i++)
            call();
        seconds += gsq_now() - start;
    }
    return seconds / batch;
}

/* The ways take turns, each with a batch of calls. */
static void time_in_turn(const way *ways, int n, int rounds, int batch, double *seconds)
{
    static double times[MOST_WAYS][MOST_ROUNDS];
    for (int round = 0; round < rounds; round++) {
        for (int turn = 0; turn < n; turn++) {
            int w = (turn + round) % n;
            times[w][round] = time_batch(ways[w], batch);
        }
    }
    for (int w = 0; w < n; w++) {
        qsort(times[w], (size_t)rounds, sizeof(double), compare);
        seconds[w] = times[w][rounds / 2];
    }
}

static void time_passing(const char *what, MPI_Op operation)
{
    double t[2];
    op = operation;
    time_in_turn((way[]){plain, dropin}, 2, MOST_ROUNDS, 2000, t);
    if (rank == 0)
        printf("%s: MPI %.1f ns, drop-in %+.1f ns\n", what, 1e9 * t[0], 1e9 * (t[1] - t[0]));
}

static void time_weights(const char *form, way exact, way checked)
{
    double t[2];
    time_in_turn((way[]){exact, checked}, 2, 41, 1 + (1 << 22) / (count + 20000), t);
    if (rank == 0)
        printf("%d weights, %s: MPI %.2f us, drop-in %+.2f us, %+.1f%%\n", count, form, 1e6 * t[0],
               1e6 * (t[1] - t[0]), 100 * (t[1] / t[0] - 1));
}

static void time_gradient(void)
{
    double t[MOST_WAYS];
    for (int call = 0; call < 20; call++) /* until the tensor is known */
        dropin();
    time_in_turn((way[]){plain, library, dropin, dropin_nonblocking}, MOST_WAYS, 15, 1, t);
    if (rank == 0)
        printf("%d gradients: MPI %.2f ms; speed-up %.2f in the library, %.2f in the drop-in "
               "(%.0f%%), %.2f non-blocking (%.0f%%)\n",
               count, 1e3 * t[0], t[0] / t[1], t[0] / t[2], 100 * t[1] / t[2], t[0] / t[3],
               100 * t[1] / t[3]);
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    int mixed = strcmp(mode, "mixed") == 0, weights = mixed || strcmp(mode, "weights") == 0;
    int gradient = strcmp(mode, "gradient") == 0, provided;
    long wanted = strcmp(mode, "passing") == 0 ? 1 : 0;
    if ((weights || gradient) && argc == 3)
        wanted = strtol(argv[2], NULL, 10);
    if (wanted < 1 || wanted > 1 << 28 || !(input = calloc(3 * (size_t)wanted, sizeof(float)))) {
        fputs("Usage: gsq-run overhead passing | weights|mixed|gradient COUNT\n", stderr);
        return 2;
    }
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    count = (int)wanted;
    op = MPI_SUM;
    output = input + count;
    random_fill(input, (size_t)count, gradient ? (uint64_t)rank : 0);
    if (mixed) {
        gradient_between = output + count;
        random_fill(gradient_between, (size_t)count, 1 + (uint64_t)rank);
    }
    if (gsq_create(MPI_COMM_WORLD, getenv("GSQ_DROPIN_OPTIONS"), &ctx) != GSQ_OK)
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    if (gradient) {
        time_gradient();
    } else if (weights) {
        time_weights("blocking", plain, dropin);
        time_weights("non-blocking", plain_nonblocking, dropin_nonblocking);
    } else {
        time_passing("a maximum", MPI_MAX);
        time_passing("a small sum", MPI_SUM);
    }
    gsq_destroy(&ctx);
    free(input);
    return MPI_Finalize();
}
