/* Whether a codec is sound, however lossy. */
#ifndef BENCH_PROBE_H
#define BENCH_PROBE_H

#include "variant.h"

/* Collective. Drops all state, and checks sums from there. Without `strict`, it asks only that
 * they point the right way, which options that rescale or drop values on purpose leave true. */
void probe_run(variant *v, bool strict);

#endif
