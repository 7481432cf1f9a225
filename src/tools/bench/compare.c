/* Every round times each variant once, starting with a different one, so that a change in the
 * machine's speed falls on all alike. */
#include "compare.h"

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

static size_t create_variants(variant *variants, const settings *s, workload *w)
{
    size_t n = 0;
    if (s->baseline != BASELINE_NONE)
        variant_create(&variants[n++], s, w, METHOD_MPI, (option_set){"MPI_Allreduce", 1});
    if (s->baseline == BASELINE_BEST)
        variant_create(&variants[n++], s, w, METHOD_RING, (option_set){"plain ring", 1});
    for (size_t i = 0; i < s->option_set_count; i++)
        variant_create(&variants[n++], s, w, METHOD_GSQ, s->option_sets[i]);
    return n;
}

static void time_rounds(variant *variants, size_t n, size_t rounds)
{
    double *times = job_allocate(n * rounds, sizeof *times);
    for (size_t round = 0; round < rounds; round++) {
        for (size_t offset = 0; offset < n; offset++) {
            size_t i = (round + offset) % n;
            times[i * rounds + round] = variant_time(&variants[i]);
        }
    }
    for (size_t i = 0; i < n; i++) {
        double *own = times + i * rounds;
        variants[i].result.seconds = sort_for_median(own, rounds);
        variants[i].result.fastest = own[0];
        variants[i].result.slowest = own[rounds - 1];
    }
    free(times);
}

/* Each sleep is as long as the blocking call just before it, since the machine's speed drifts. */
static void time_overlap(variant *v, size_t rounds)
{
    double *exposed = job_allocate(rounds, sizeof *exposed);
    for (size_t round = 0; round < rounds; round++) {
        double blocking = variant_time(v);
        exposed[round] = variant_time_overlap(v, blocking) / blocking;
    }
    v->result.hidden = 1 - sort_for_median(exposed, rounds);
    free(exposed);
}

static void add_speedups(comparison *outcome, const workload *w, double link_speed)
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
            fmax(r->sent_bytes / link_speed,
                 read_and_written / fmax(outcome->memcpy_speed, outcome->in_place_speed));
    }
}

void compare_variants(comparison *outcome, const settings *s, workload *w, double link_speed)
{
    variant variants[MAX_VARIANTS];
    outcome->memcpy_speed = machine_memcpy_speed(w->bytes);
    outcome->count = create_variants(variants, s, w);
    time_rounds(variants, outcome->count, s->repeats);
    for (size_t i = 0; i < outcome->count; i++) {
        variant *v = &variants[i];
        variant_count_bytes(v);
        if (s->overlap && v->context)
            time_overlap(v, s->repeats);
        probe_run(v, s->probe);
        outcome->results[i] = v->result;
        variant_destroy(v);
    }
    /* Again, since a busy moment would make the limit too easy for every row. */
    outcome->memcpy_speed = fmax(outcome->memcpy_speed, machine_memcpy_speed(w->bytes));
    outcome->in_place_speed = machine_in_place_speed(w->bytes);
    add_speedups(outcome, w, link_speed);
}
