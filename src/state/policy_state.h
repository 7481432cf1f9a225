/* What `adaptive` and `auto` remember of a name; policy/ says how they use it. */
#ifndef GSQ_STATE_POLICY_STATE_H
#define GSQ_STATE_POLICY_STATE_H

#include <gradsqueeze/codec.h>

#include <stdbool.h>

typedef struct {
    const gsq_codec *choice; /* NULL until there has been a finite input */
    double variance, small_share, norm, largest;
} gsq_adaptive;

enum { GSQ_RUNGS = 10, GSQ_MOST_SAMPLES = 13 };

typedef uint16_t gsq_rungs; /* a bit for each */

/* All zero at first. */
typedef struct {
    gsq_rungs within_budget; /* this tensor's rungs, as bits; 0 until they are measured */

    /* The rest is used only in the first auto tensor of a call. */
    gsq_rungs rungs; /* that any tensor of the call may take */
    bool settled;
    int ceiling, best;
    double fastest, best_cost; /* seconds per element */
    unsigned samples, strays;
    float costs[GSQ_MOST_SAMPLES]; /* of the samples at this ceiling, rising */
    /* This rank's last step. The ranks agree on its cost during the next. */
    int timed_ceiling;
    double timed_cost;
} gsq_tuner;

#endif
