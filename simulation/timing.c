/* One allreduce of a model under SMPI.
 *
 *     timing MODEL OPTIONS measure           runs the kernels on real data, and prints their prices
 *     timing MODEL OPTIONS ACCOUNT=NS...     prints the simulated time at these prices
 *
 * The OPTIONS "plain" call MPI_Allreduce on one flat buffer, with the algorithm SMPI was given. */
#include "sim.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "kernels/array.h"
#include "tools/bench/models.h"

#include <gradsqueeze.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

enum { WARM_UP_STEPS = 1, MEASURED_STEPS = 2, NOISE_PERIOD = 1000003 };

static int ranks;
static workload model;
static double slowest;

static void *checked(void *memory)
{
    if (!memory)
        sim_fail("out of memory");
    return memory;
}

static void check(gsq_status status)
{
    if (status != GSQ_OK)
        sim_fail("%s", gsq_last_error());
}

static void load_model(const char *name)
{
    const network *found = networks;
    while (strcmp(found->name, name) != 0)
        if (!(++found)->name)
            sim_fail("the models are " NETWORK_NAMES);
    found->add_tensors(&model, "");
}

/* The first rank to start does this for all. */
static void set_up(int argc, char **argv)
{
    if (argc < 4)
        sim_fail("usage: timing MODEL OPTIONS measure|ACCOUNT=NANOSECONDS...");
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    load_model(argv[1]);
    sim.measuring = strcmp(argv[3], "measure") == 0;
    for (int i = 3; !sim.measuring && i < argc; i++)
        sim_set_price(argv[i]);

    size_t bytes = model.count * sizeof(float);
    sim.shared = smpi_shared_malloc(bytes, __FILE__, __LINE__);
    sim.gradient_count = model.count * (sim.measuring ? (size_t)ranks : 1);
    sim.gradients = checked(sim.measuring ? gsq_array_alloc(sim.gradient_count, sizeof(float))
                                          : smpi_shared_malloc(bytes, __FILE__, __LINE__));
    /* Huge pages would make every rank's message buffers resident for the sake of their headers. */
    if (!sim.measuring)
        prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
}

/* Roughly normal, and different for each seed. */
static void fill(float *gradient, uint64_t seed)
{
    for (size_t i = 0; i < NOISE_PERIOD; i++) {
        uint64_t bits = gsq_mix(seed, i);
        int sum = (int16_t)bits + (int16_t)(bits >> 16) + (int16_t)(bits >> 32);
        gradient[i] = (float)sum * 1e-6F;
    }
    for (size_t at = NOISE_PERIOD; at < model.count; at += NOISE_PERIOD)
        memcpy(gradient + at, gradient, gsq_min(NOISE_PERIOD, model.count - at) * sizeof(float));
}

static void add(void *in, void *sum, int *count, MPI_Datatype *type)
{
    (void)type;
    gsq_array_kernels_for(gsq_simd_best())->add((size_t)*count, in, sum, sum);
    sim_settle();
}

/* SMPI's ring needs a second allreduce for a remainder, which a good ring does not. */
static void reduce_plainly(float *gradient)
{
    MPI_Op sum;
    MPI_Op_create(add, 1, &sum);
    void *result = sim.measuring ? checked(calloc(model.count, sizeof(float))) : sim.shared;
    MPI_Allreduce(gradient, result, (int)model.count / ranks * ranks, MPI_FLOAT, sum,
                  MPI_COMM_WORLD);
    MPI_Op_free(&sum);
    if (sim.measuring)
        free(result);
}

static void reduce(gsq_context *ctx, float *gradient)
{
    gsq_tensor *tensors = checked(calloc(model.n, sizeof *tensors));
    for (size_t i = 0; i < model.n; gradient += tensor_count(&tensors[i++])) {
        tensors[i] = model.tensors[i];
        tensors[i].data = gradient;
    }
    sim_switch(SIM_other, 0);
    check(gsq_allreduce_many(ctx, tensors, model.n, GSQ_SUM));
    sim_settle();
    free(tensors);
}

static void step(gsq_context *ctx, float *gradient)
{
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    if (ctx)
        reduce(ctx, gradient);
    else
        reduce_plainly(gradient);
    double seconds = MPI_Wtime() - start;
    slowest = seconds > slowest ? seconds : slowest;
    MPI_Barrier(MPI_COMM_WORLD);
}

static void measure(gsq_context *ctx, int rank)
{
    float *gradient = (float *)sim.gradients + (size_t)rank * model.count;
    for (uint64_t i = 0; i < WARM_UP_STEPS + MEASURED_STEPS; i++) {
        if (i == WARM_UP_STEPS)
            sim_reset_measurements();
        fill(gradient, gsq_mix(i, (uint64_t)rank));
        step(ctx, gradient);
    }
    if (rank == 0)
        sim_print_prices();
}

static void time_one_step(gsq_context *ctx, int rank)
{
    step(ctx, (float *)sim.gradients);
    if (rank == 0)
        printf("{\"seconds\": %.6g, \"messages\": %.6g}\n", slowest,
               (double)sim_messages() / ranks);
    MPI_Barrier(MPI_COMM_WORLD); /* or closing the context adds to the count */
}

__attribute__((visibility("default"))) int main(int argc, char **argv)
{
    int rank;
    gsq_context *ctx = NULL;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!ranks)
        set_up(argc, argv);
    if (strcmp(argv[2], "plain") != 0)
        check(gsq_create(MPI_COMM_WORLD, argv[2], &ctx));
    (sim.measuring ? measure : time_one_step)(ctx, rank);
    check(gsq_destroy(&ctx));
    sim_settle();
    MPI_Finalize();
    return EXIT_SUCCESS;
}
