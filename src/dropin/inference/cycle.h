/* Which tensor is it? A training loop repeats its sums, so a tensor is a position in a cycle of
 * calls. This finds the cycles of one communicator. Its input is the same on all ranks, and so are
 * its answers. It takes under 2 MiB, and a pass over all lags for each call. */
#ifndef GSQ_DROPIN_INFERENCE_CYCLE_H
#define GSQ_DROPIN_INFERENCE_CYCLE_H

#include "dropin/inference/fingerprint.h"
#include "options/options.h"

enum { GSQ_LONGEST_CYCLE = GSQ_MAX_PERIOD, GSQ_LIVE_CYCLES = 8 };

typedef struct gsq_cycles gsq_cycles;

typedef struct {
    uint64_t cycle; /* numbered from 1; 0 if the call belongs to none that can be trusted */
    size_t position;
    double usual_distance; /* between the fingerprints of successive calls at one position */
    uint64_t dropped;      /* a cycle that will never be named again, or 0 */
} gsq_cycle_position;

/* `period` is the number of calls in a cycle, or 0 to find it. Release with free(). */
gsq_cycles *gsq_cycles_create(size_t period);

/* Takes every large sum in turn. `kind` stands for its type and count, and `small_sums` for those
 * since the last. `fingerprint` may be NULL. */
gsq_cycle_position gsq_cycles_observe(gsq_cycles *cycles, uint64_t kind, uint64_t small_sums,
                                      const gsq_fingerprint *fingerprint);

/* In its place, for a sum without a fingerprint whose position is of no interest. It costs next to
 * nothing, and leaves the work to the next call that is observed. */
void gsq_cycles_skip(gsq_cycles *cycles, uint64_t kind, uint64_t small_sums);

/* The position that such a call is likely to get if it comes next. */
gsq_cycle_position gsq_cycles_expect(const gsq_cycles *cycles, uint64_t kind, uint64_t small_sums);

/* The calls in a training step, or 0 if the latest call shows none. */
size_t gsq_cycles_step(const gsq_cycles *cycles);

/* Whether the latest call is among the first, of which no cycle can be trusted yet. */
bool gsq_cycles_are_starting(const gsq_cycles *cycles);

#endif
