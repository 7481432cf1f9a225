/* Times training steps with and without the drop-in. It is a plain MPI program: under gsq-run,
 * MPI_* is the drop-in's and PMPI_* is MPI's own, and the two take turns.
 *
 *   steps [-w WARM_UP_STEPS] [-n ROUNDS] CELL...
 *
 * A cell is BUFFERSxFLOATS, for blocking sums, or iBUFFERSxFLOATS, for non-blocking ones that are
 * all posted and then awaited. Each has a new communicator, and prints a line of JSON with the
 * median seconds of a step on its slowest rank. */
#include "support/random.h"

#include <mpi.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_ROUNDS = 1001, MOST_BUFFERS = 4096, MOST_FLOATS = 1 << 28, RANDOM_FLOATS = 1 << 20 };
/* A cell with short steps gets more rounds, and more steps to warm up. */
static const double least_seconds = 0.2, least_warm_up = 0.2;
enum { MOST_WARM_UP = 3000 };

typedef struct {
    int (*sum)(const void *, void *, int, MPI_Datatype, MPI_Op, MPI_Comm);
    int (*post)(const void *, void *, int, MPI_Datatype, MPI_Op, MPI_Comm, MPI_Request *);
    int (*wait)(int, MPI_Request *, MPI_Status *);
} way;

static const way ways[2] = {{PMPI_Allreduce, PMPI_Iallreduce, PMPI_Waitall},
                            {MPI_Allreduce, MPI_Iallreduce, MPI_Waitall}};
enum { PLAIN, DROPIN };

typedef struct {
    bool blocking;
    long buffers, floats;
    float *gradients, *values;
    MPI_Comm comm;
} cell;

static int rank;

static bool parse_cell(const char *text, cell *c)
{
    char *end;
    *c = (cell){.blocking = *text != 'i'};
    c->buffers = strtol(text + !c->blocking, &end, 10);
    c->floats = *end == 'x' ? strtol(end + 1, &end, 10) : 0;
    return !*end && c->buffers > 0 && c->buffers <= MOST_BUFFERS && c->floats > 0 &&
           c->floats <= MOST_FLOATS / c->buffers;
}

/* Normal noise that differs between ranks, on a scale that differs between buffers. */
static void fill(const cell *c)
{
    size_t floats = (size_t)c->floats, total = (size_t)c->buffers * floats;
    random_fill(c->values, total < RANDOM_FLOATS ? total : RANDOM_FLOATS, (uint64_t)rank);
    for (size_t i = 0; i < total; i++)
        c->gradients[i] = c->values[i % RANDOM_FLOATS] * 1e-3F * (float)(1 + i / floats % 7);
}

/* Filling the buffers and summing the loss are off the clock. */
static double time_step(const cell *c, const way *w)
{
    static MPI_Request requests[MOST_BUFFERS];
    static MPI_Status statuses[MOST_BUFFERS];
    float loss = 1;
    memcpy(c->values, c->gradients, (size_t)(c->buffers * c->floats) * sizeof(float));
    w->sum(MPI_IN_PLACE, &loss, 1, MPI_FLOAT, MPI_SUM, c->comm);
    double start = PMPI_Wtime();
    for (long i = 0; i < c->buffers; i++) {
        float *buffer = c->values + i * c->floats;
        if (c->blocking)
            w->sum(MPI_IN_PLACE, buffer, (int)c->floats, MPI_FLOAT, MPI_SUM, c->comm);
        else
            w->post(MPI_IN_PLACE, buffer, (int)c->floats, MPI_FLOAT, MPI_SUM, c->comm,
                    &requests[i]);
    }
    if (!c->blocking)
        w->wait((int)c->buffers, requests, statuses);
    double seconds = PMPI_Wtime() - start;
    PMPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, c->comm);
    return seconds;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *times, int n)
{
    qsort(times, (size_t)n, sizeof *times, compare);
    return (times[(n - 1) / 2] + times[n / 2]) / 2;
}

static void time_cell(cell *c, long warm_up, long rounds)
{
    static double times[2][MOST_ROUNDS];
    size_t total = (size_t)(c->buffers * c->floats);
    if (!(c->gradients = calloc(2 * total, sizeof(float)))) {
        fprintf(stderr, "steps: no memory for %zu floats\n", 2 * total);
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
        return;
    }
    c->values = c->gradients + total;
    fill(c);
    MPI_Comm_dup(MPI_COMM_WORLD, &c->comm);
    double warmed = 0;
    for (long step = 0; step < warm_up || (warmed < least_warm_up && step < MOST_WARM_UP); step++)
        warmed += time_step(c, &ways[DROPIN]);
    int n = 0;
    for (double spent = 0; n < MOST_ROUNDS && (n < rounds || spent < least_seconds); n++) {
        for (int turn = 0; turn < 2; turn++) {
            int w = (turn + n) % 2;
            spent += times[w][n] = time_step(c, &ways[w]);
        }
    }
    if (rank == 0)
        printf("{\"buffers\": %ld, \"floats\": %ld, \"blocking\": %s, \"rounds\": %d, "
               "\"mpi_seconds\": %.9f, \"dropin_seconds\": %.9f}\n",
               c->buffers, c->floats, c->blocking ? "true" : "false", n, median(times[PLAIN], n),
               median(times[DROPIN], n));
    fflush(stdout);
    MPI_Comm_free(&c->comm);
    free(c->gradients);
}

static long parse_number(const char *text)
{
    char *end;
    long number = strtol(text, &end, 10);
    return end != text && !*end ? number : -1;
}

int main(int argc, char **argv)
{
    long warm_up = 5, rounds = 5;
    bool valid = true;
    cell c;
    for (int flag; (flag = getopt(argc, argv, "w:n:")) != -1;) {
        if (flag == '?')
            valid = false;
        else
            *(flag == 'w' ? &warm_up : &rounds) = parse_number(optarg);
    }
    int first = optind, provided;
    for (int i = first; i < argc; i++)
        valid &= parse_cell(argv[i], &c);
    if (!valid || first == argc || warm_up < 0 || rounds < 1 || rounds > MOST_ROUNDS) {
        fputs("Usage: gsq-run steps [-w WARM_UP_STEPS] [-n ROUNDS] [i]BUFFERSxFLOATS...\n", stderr);
        return 2;
    }
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = first; i < argc; i++) {
        parse_cell(argv[i], &c);
        time_cell(&c, warm_up, rounds);
    }
    return MPI_Finalize();
}
