/* The command line. */
#ifndef BENCH_SETTINGS_H
#define BENCH_SETTINGS_H

#include "data.h"
#include "workload.h"

#include <stdbool.h>

enum { MAX_WORKLOADS = 64, MAX_OPTION_SETS = 64 };

typedef enum { BASELINE_BEST, BASELINE_MPI, BASELINE_NONE } baseline_choice;

typedef struct {
    const char *text;
    size_t warmup;
} option_set;

typedef struct {
    workload_spec workloads[MAX_WORKLOADS];
    size_t workload_count;
    option_set option_sets[MAX_OPTION_SETS];
    size_t option_set_count;
    size_t scale, repeats;
    gsq_dtype dtype;
    distribution data;
    baseline_choice baseline;
    double link_speed; /* bytes a second; 0 to measure it */
    double max_error;
    bool gpu, probe, overlap, json, help, version;
    char problem[256]; /* what is wrong with the command line; empty if nothing */
} settings;

extern const char settings_usage[];

/* Needs no MPI, because the thread level to ask for depends on the result. */
void settings_parse(settings *s, int argc, char **argv);

#endif
