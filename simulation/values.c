/* Checks sums on many simulated hosts, with the unmodified library.
 *
 *     values OPTIONS TOLERANCE
 *
 * All ranks must get the same bytes, within TOLERANCE of the exact sum in relative L2 distance. The
 * options must turn feedback on: an exact step with no input must then deliver all that is missing.
 */
#include "base/numbers.h"

#include <gradsqueeze.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 150, COLUMNS = 131, MATRIX = ROWS * COLUMNS, BIAS = 37, COUNT = MATRIX + BIAS };

static const double fp32_tolerance = 1e-5;

static void require(bool condition, const char *problem)
{
    if (condition)
        return;
    fprintf(stderr, "values: %s\n", problem);
    _Exit(EXIT_FAILURE);
}

static void check(gsq_status status)
{
    require(status == GSQ_OK, gsq_last_error());
}

/* Mostly a sparse matrix of rank one, which every codec can convey, plus each rank's own noise. */
static float input(int rank, size_t i)
{
    float noise = (float)(gsq_mix((uint64_t)rank, i) >> 40) * 0x1p-24F - 0.5F;
    return noise + (i / COLUMNS % 15 == 0 && i % COLUMNS % 15 == 0 ? 100.0F : 0);
}

static void reduce(gsq_context *ctx, float *values)
{
    gsq_tensor tensors[] = {
        {.name = "weight", .data = values, .ndim = 2, .shape = {ROWS, COLUMNS}},
        {.name = "bias", .data = values + MATRIX, .ndim = 1, .shape = {BIAS}},
    };
    check(gsq_allreduce_many(ctx, tensors, GSQ_COUNT_OF(tensors), GSQ_SUM));
}

/* Ranks share this thread's memory, so they can compare results directly. */
static void require_same_bytes(int rank, const float *values)
{
    static const char *first;
    if (rank == 0)
        first = (const char *)values;
    MPI_Barrier(MPI_COMM_WORLD);
    require(first && memcmp(first, (const char *)values, COUNT * sizeof *values) == 0,
            "ranks got different bytes");
    MPI_Barrier(MPI_COMM_WORLD);
}

static double error_of(const float *sums, int ranks)
{
    double squared_error = 0, squared_norm = 0;
    for (size_t i = 0; i < COUNT; i++) {
        double exact = 0;
        for (int rank = 0; rank < ranks; rank++)
            exact += input(rank, i);
        squared_error += (sums[i] - exact) * (sums[i] - exact);
        squared_norm += exact * exact;
    }
    return sqrt(squared_error / squared_norm);
}

static void judge(float *sums, const float *held, int ranks, double tolerance)
{
    double error = error_of(sums, ranks);
    for (size_t i = 0; i < COUNT; i++)
        sums[i] += held[i];
    double lost = error_of(sums, ranks);
    printf("{\"error\": %g, \"lost\": %g}\n", error, lost);
    fflush(stdout);
    require(error <= tolerance, "the result is too far from the exact sum");
    require(lost <= fp32_tolerance, "the result and what was held do not add up to the input");
}

__attribute__((visibility("default"))) int main(int argc, char **argv)
{
    int rank, ranks;
    gsq_context *ctx;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    require(argc == 3, "usage: values OPTIONS TOLERANCE");
    float *sums = calloc(COUNT, 2 * sizeof *sums);
    require(sums != NULL, "out of memory");
    float *held = sums + COUNT;
    for (size_t i = 0; i < COUNT; i++)
        sums[i] = input(rank, i);

    check(gsq_create(MPI_COMM_WORLD, argv[1], &ctx));
    reduce(ctx, sums);
    require_same_bytes(rank, sums);
    check(gsq_set_options(ctx, "none"));
    reduce(ctx, held);
    check(gsq_destroy(&ctx));
    if (rank == 0)
        judge(sums, held, ranks, strtod(argv[2], NULL));
    free(sums);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
