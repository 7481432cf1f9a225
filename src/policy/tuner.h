/* codec=auto: finds, by timing real steps, the least compression that is as fast as any. No MPI.
 *
 * Codecs stand on a ladder, from none up to the fewest bytes. Each tensor has the set of rungs
 * whose error is within its budget, and takes the highest of them that is not above its call's
 * ceiling. The tuner moves that ceiling. All its inputs are agreed, so every rank's tuner decides
 * alike.
 */
#ifndef GSQ_POLICY_TUNER_H
#define GSQ_POLICY_TUNER_H

#include "state/policy_state.h"

const gsq_codec *gsq_rung_codec(int rung);

/* The highest of `rungs` that is not above the ceiling. */
int gsq_rung_below(gsq_rungs rungs, int ceiling);

/* The ceiling for the next step of a call whose tensors may take `rungs`. */
int gsq_tuner_ceiling(const gsq_tuner *tuner, gsq_rungs rungs);

/* Takes the slowest rank's cost of the step that ran under timed_ceiling. */
void gsq_tuner_observe(gsq_tuner *tuner, gsq_rungs rungs, double cost, size_t elements);

#endif
