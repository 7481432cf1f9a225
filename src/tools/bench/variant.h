/* One way of reducing a workload, which is a baseline or a set of options, and what has been
 * observed of it. */
#ifndef BENCH_VARIANT_H
#define BENCH_VARIANT_H

#include "settings.h"

#include <gradsqueeze.h>

typedef enum { METHOD_MPI, METHOD_RING, METHOD_GSQ } method;

/* What is reported. Sizes and times are for one call; NaN means not measured. */
typedef struct {
    const char *name;
    method method;
    double seconds, fastest, slowest; /* the median round and the extremes */
    double speedup, mpi_speedup;      /* over the faster baseline, and over MPI_Allreduce */
    double sent_bytes;                /* by the busiest host; on a single host, the busiest rank */
    double ratio;                     /* of a plain ring's bytes to those sent, over all ranks */
    double error;                     /* relative L2, the largest of the timed steps */
    double state_bytes, peak_bytes;   /* on the rank with most */
    double limit_seconds;
    double hidden;              /* share of the time that overlap hides */
    size_t staged;              /* this rank's GPU tensors that went through host memory */
    const char *staged_because; /* the first of them */
    const char *failure;        /* the first check that failed, or NULL */
} result;

typedef struct {
    const settings *settings;
    workload *workload;
    gsq_context *context;
    void *scratch;
    uint64_t steps;   /* calls so far, which seeds the next data */
    gsq_stats warmed; /* the statistics when the warm-up ended */
    result result;
} variant;

/* All collective. */

/* Sets up and warms up, measuring the memory that takes. */
void variant_create(variant *v, const settings *s, workload *w, method how, option_set options);
void variant_destroy(variant *v);

/* Reduces a batch of fresh data and checks the result. Returns the seconds for one call. */
double variant_time(variant *v);

/* Starts one reduction, sleeps, waits and checks. Returns the seconds beyond those of sleep. */
double variant_time_overlap(variant *v, double sleep_seconds);

/* Records the bytes sent since the warm-up, and those held. */
void variant_count_bytes(variant *v);

/* Gives one copy of the buffer the next step's data, and reduces it. */
void variant_refill(variant *v, size_t copy, distribution kind);
void variant_reduce(const variant *v, size_t copy);

/* Records the first failure. */
void variant_expect(variant *v, bool passed, const char *failure);

#endif
