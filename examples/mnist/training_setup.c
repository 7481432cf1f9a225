/* The beginning and the end of a training job. */
#include "training.h"

#include "blas.h"

#include <errno.h>
#include <mpi.h>
#include <stdlib.h>

static const recipe defaults = {.data = "/usr/share/datasets/fashion-mnist",
                                .seed = 1,
                                .epochs = 5,
                                .batch = 64,
                                .rate = 0.05,
                                .momentum = 0.9};

static void read_flags(recipe *r, int argc, char **argv, const char *summary, const flag *own,
                       problem *p)
{
    bool help = false;
    const flag shared[] = {
        {"--data", "folder of IDX files (default: Debian's Fashion-MNIST)", .text = &r->data},
        {"--seed", "for the weights and the order of images (1)", .whole = &r->seed, .most = 2e9},
        {"--epochs", "passes over the data (5)", .whole = &r->epochs, .least = 1, .most = 10000},
        {"--batch", "images per rank and step (64)", .whole = &r->batch, .least = 1, .most = 65536},
        {"--rate", "learning rate (0.05)", .real = &r->rate, .most = 100},
        {"--momentum", "of the optimizer (0.9)", .real = &r->momentum, .most = 1},
        {"--evaluate-every", "steps between evaluations (one epoch)", .whole = &r->evaluate_every,
         .least = 1, .most = 2e9},
        {"--stop-after", "stop early, at this step", .whole = &r->stop_after, .least = 1,
         .most = 2e9},
        {"--json", "print the result as JSON, and progress on standard error", .on = &r->json},
        {"--help", "print this", .on = &help},
        {0},
    };
    const flag *const tables[] = {own, shared, NULL};
    *r = defaults;
    if (flags_parse(tables, argc, argv, p) && help) {
        printf("Usage: mpirun -np N %s [FLAG [VALUE]]...\n%s\n\n", program_invocation_short_name,
               summary);
        flags_print_help(tables);
        exit(EXIT_SUCCESS);
    }
}

static bool prepare(training *t, problem *p)
{
    recipe *r = &t->recipe;
    if (!dataset_load(&t->train, r->data, PART_TRAIN, p) ||
        !dataset_load(&t->test, r->data, PART_TEST, p))
        return false;
    t->test.mean = t->train.mean;
    t->test.deviation = t->train.deviation;
    t->steps_per_epoch = (long)t->train.count / (r->batch * t->ranks);
    t->steps = r->epochs * t->steps_per_epoch;
    if (t->steps == 0)
        return complain(p, "%s has %zu training images, too few for %d ranks with --batch %ld",
                        r->data, t->train.count, t->ranks, r->batch);
    if (!r->evaluate_every)
        r->evaluate_every = t->steps_per_epoch;
    for (int i = 0; i < PARAMETERS; i++)
        t->momentum[i] = (float)r->momentum;
    t->curve = calloc(t->steps / r->evaluate_every + 1, sizeof *t->curve);
    return (t->curve && network_create(&t->net, r->batch, (uint32_t)r->seed)) ||
           complain(p, "not enough memory");
}

void training_start(training *t, int argc, char **argv, const char *summary, const flag *own_flags,
                    const bool *threads)
{
    problem p = {0};
    *t = (training){0};
    blas_prepare(argv);
    read_flags(&t->recipe, argc, argv, summary, own_flags, &p);

    int provided;
    if (threads && *threads)
        MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    else
        MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &t->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &t->ranks);
    training_stop_on(t, &p);

    prepare(t, &p);
    training_stop_on(t, &p);
}

void training_finish(training *t)
{
    dataset_free(&t->train);
    dataset_free(&t->test);
    network_free(&t->net);
    free(t->curve);
    MPI_Finalize();
}

void training_stop_on(const training *t, const problem *p)
{
    int first = p->text[0] ? t->rank : t->ranks;
    MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    if (first == t->ranks)
        return;
    if (first == t->rank)
        fprintf(stderr, "%s: %s\n", program_invocation_short_name, p->text);
    MPI_Finalize();
    exit(EXIT_FAILURE);
}
