/* Every round times each contender once, starting with a different one, so that a change in the
 * machine's speed falls on all alike. */
#include "race.h"

#include "job.h"
#include "machine.h"
#include "probe.h"

#include <math.h>
#include <stdlib.h>

static int compare_doubles(const void *a, const void *b)
{
    double x = *(const double *)a;
    double y = *(const double *)b;
    return (x > y) - (x < y);
}

static double sort_for_median(double *values, size_t n)
{
    qsort(values, n, sizeof *values, compare_doubles);
    return (values[(n - 1) / 2] + values[n / 2]) / 2;
}

static size_t enter(contender *field, const settings *s, workload *w)
{
    size_t n = 0;
    if (s->baseline != BASELINE_NONE)
        contender_create(&field[n++], s, w, METHOD_MPI, (option_set){"MPI_Allreduce", 1});
    if (s->baseline == BASELINE_BEST)
        contender_create(&field[n++], s, w, METHOD_RING, (option_set){"plain ring", 1});
    for (size_t i = 0; i < s->option_set_count; i++)
        contender_create(&field[n++], s, w, METHOD_GSQ, s->option_sets[i]);
    return n;
}

static void time_rounds(contender *field, size_t n, size_t rounds)
{
    double *times = job_allocate(n * rounds, sizeof *times);
    for (size_t round = 0; round < rounds; round++) {
        for (size_t turn = 0; turn < n; turn++) {
            size_t i = (round + turn) % n;
            times[i * rounds + round] = contender_time(&field[i]);
        }
    }
    for (size_t i = 0; i < n; i++) {
        double *own = times + i * rounds;
        field[i].result.seconds = sort_for_median(own, rounds);
        field[i].result.fastest = own[0];
        field[i].result.slowest = own[rounds - 1];
    }
    free(times);
}

/* Each sleep is as long as the blocking call just before it, since the machine's speed drifts. */
static void time_overlap(contender *c, size_t rounds)
{
    double *exposed = job_allocate(rounds, sizeof *exposed);
    for (size_t round = 0; round < rounds; round++) {
        double blocking = contender_time(c);
        exposed[round] = contender_time_overlap(c, blocking) / blocking;
    }
    c->result.hidden = 1 - sort_for_median(exposed, rounds);
    free(exposed);
}

static void compare(race *outcome, const workload *w, double link_speed)
{
    double best = NAN; /* fmin and fmax pass over NaN */
    double mpi = NAN;
    for (size_t i = 0; i < outcome->count; i++) {
        const result *r = &outcome->results[i];
        if (r->method != METHOD_GSQ)
            best = fmin(best, r->seconds);
        if (r->method == METHOD_MPI)
            mpi = r->seconds;
    }
    for (size_t i = 0; i < outcome->count; i++) {
        result *r = &outcome->results[i];
        /* The host's memcpy says nothing about a GPU's memory. */
        double read_and_written = w->gpu_buffer ? NAN : 2 * ((double)w->bytes + r->state_bytes);
        r->speedup = best / r->seconds;
        r->mpi_speedup = mpi / r->seconds;
        r->limit_seconds =
            fmax(r->sent_bytes / link_speed, read_and_written / outcome->memcpy_speed);
    }
}

void race_run(race *outcome, const settings *s, workload *w, double link_speed)
{
    contender field[MAX_CONTENDERS];
    outcome->memcpy_speed = machine_memcpy_speed(w->bytes);
    outcome->count = enter(field, s, w);
    time_rounds(field, outcome->count, s->repeats);
    for (size_t i = 0; i < outcome->count; i++) {
        contender *c = &field[i];
        contender_count_bytes(c);
        if (s->overlap && c->context)
            time_overlap(c, s->repeats);
        probe_run(c, s->probe);
        outcome->results[i] = c->result;
        contender_destroy(c);
    }
    /* Again, since a busy moment would make the limit too easy for every row. */
    outcome->memcpy_speed = fmax(outcome->memcpy_speed, machine_memcpy_speed(w->bytes));
    compare(outcome, w, link_speed);
}
