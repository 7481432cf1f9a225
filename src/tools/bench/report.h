/* Writing results to standard output. Only rank 0 calls these. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "compare.h"

typedef struct {
    void (*begin)(const settings *s, double link_speed);
    void (*workload)(const settings *s, const workload *w, const comparison *outcome, size_t index);
    void (*end)(void);
} report_format;

extern const report_format report_table, report_json;

#endif
