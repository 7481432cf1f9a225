/* Running all contenders on one workload. */
#ifndef BENCH_RACE_H
#define BENCH_RACE_H

#include "contender.h"

enum { MAX_CONTENDERS = MAX_OPTION_SETS + 2 };

typedef struct {
    result results[MAX_CONTENDERS]; /* the baselines come first */
    size_t count;
    double memcpy_speed;
} race;

/* Collective. link_speed is in bytes a second, or NaN if no link is involved. */
void race_run(race *outcome, const settings *s, workload *w, double link_speed);

#endif
