/* Running all variants on one workload. */
#ifndef BENCH_COMPARE_H
#define BENCH_COMPARE_H

#include "variant.h"

enum { MAX_VARIANTS = MAX_OPTION_SETS + 2 };

typedef struct {
    result results[MAX_VARIANTS]; /* the baselines come first */
    size_t count;
    double memcpy_speed, in_place_speed;
} comparison;

/* Collective. link_speed is in bytes a second, or NaN if no link is involved. */
void compare_variants(comparison *outcome, const settings *s, workload *w, double link_speed);

#endif
