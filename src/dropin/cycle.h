/* Which tensor is it? A training loop repeats its sums, so a tensor is a position in a cycle of
 * calls. This finds the cycles of one communicator. Its input is the same on all ranks, and so are
 * its answers. It takes under 2 MiB, and a pass over all lags for each call. */
#ifndef GSQ_DROPIN_CYCLE_H
#define GSQ_DROPIN_CYCLE_H

#include "dropin/sample.h"
#include "options/options.h"

enum { GSQ_LONGEST_CYCLE = GSQ_MAX_PERIOD, GSQ_LIVE_CYCLES = 8 };

typedef struct gsq_cycles gsq_cycles;

typedef struct {
    uint64_t cycle; /* numbered from 1; 0 if the call belongs to none that can be trusted */
    size_t position;
    double usual_gap; /* between the portraits of successive calls at one position */
    uint64_t dropped; /* a cycle that will never be named again, or 0 */
} gsq_place;

/* `period` is the number of calls in a cycle, or 0 to find it. Release with free(). */
gsq_cycles *gsq_cycles_create(size_t period);

/* Takes every large sum in turn. `kind` stands for its type and count. `portrait` may be NULL. */
gsq_place gsq_cycles_observe(gsq_cycles *cycles, uint64_t kind, uint64_t landmarks,
                             const gsq_portrait *portrait);

/* Whether the latest call is among the first, of which no cycle can be trusted yet. */
bool gsq_cycles_are_opening(const gsq_cycles *cycles);

/* The calls' arguments cannot show that one loop has given way to another of the same sizes. So
 * each position remembers how its tensor looks. Starts as {0}. */
typedef struct {
    gsq_portrait owner, stranger;
    double usual_gap, spread;
    int strangers; /* in a row, and alike */
    int absence;   /* of the owner, in calls */
    int fickle;    /* above 0 if strangers come and go, so that a few say little */
    bool rescaled; /* one of them had the owner's pattern */
} gsq_tenancy;

typedef enum {
    GSQ_OWNER,
    GSQ_STRANGER,
    GSQ_NEW_OWNER /* the stranger has stayed; the old owner's state must go */
} gsq_tenant;

gsq_tenant gsq_tenancy_check(gsq_tenancy *tenancy, const gsq_portrait *portrait, double usual_gap);

#endif
