/* The call that a context is working on. Its steps are
 *
 *     check -> plan -> negotiate -> run -> commit
 *
 * Where a policy or the summary needs the ranks' statistics, the plan waits for them:
 *
 *     check -> negotiate -> exchange statistics -> plan -> negotiate -> run -> commit
 *
 * If a negotiation reports Inf or NaN that would reach unprotected state, the call starts again.
 * Everything is allocated before a negotiation, and the entries change only once the last one has
 * succeeded and all earlier calls have ended. The collectives may start before that, by
 * speculation, which can be undone. So a refused call leaves no mark. */
#ifndef GSQ_REDUCE_REDUCTION_H
#define GSQ_REDUCE_REDUCTION_H

#include "observe/trace.h"
#include "reduce/gather.h"
#include "reduce/plan.h"
#include "reduce/speculation.h"
#include "reduce/stats_exchange.h"

#include <gradsqueeze.h>

/* What a reduction waits for. */
typedef enum {
    GSQ_AWAITING_INPUT, /* from the caller's CUDA stream */
    GSQ_NEGOTIATING,
    GSQ_EXCHANGING_STATS,
    GSQ_DISCARDING,    /* the strays of a refusal */
    GSQ_RUNNING_AHEAD, /* until the calls before it have ended */
    GSQ_RUNNING_STALE, /* to the end of a run that will not count */
    GSQ_RUNNING,
    GSQ_GATHERING,        /* an all-gather runs, and has nothing to commit */
    GSQ_SHARING_OVERFLOW, /* of any rank's shard */
    GSQ_TRACING,
    GSQ_DONE
} gsq_phase;

typedef struct {
    /* The parts of the context that it works with; set once. */
    const gsq_group *world;
    gsq_transport *transport;
    const gsq_compute *compute;
    gsq_store *store;
    gsq_routes *routes;
    gsq_placement *placement;
    gsq_trace *trace; /* NULL if not tracing */
    gsq_stats *totals;
    const gsq_link *link;
    gsq_strays *strays; /* for whichever call is the first */

    const gsq_call *call;
    gsq_phase phase;
    bool is_ahead;  /* of an earlier call that has not ended */
    bool was_ahead; /* when it was planned */
    bool is_stale;  /* that plan was wrong about whether its step is skipped */
    bool can_speculate, sends_early;
    size_t most_backup;         /* bytes, while it is ahead */
    bool skipped;               /* the call is known to belong to a skipped step */
    double started, negotiated; /* gsq_now() */
    double speculated;          /* seconds of work before `negotiated` */
    uint64_t sent_before;

    /* What each step leaves for the later ones. */
    gsq_transactions txns;
    gsq_stats_exchange exchange;
    gsq_plan plan;
    gsq_negotiation negotiation;
    gsq_buffer inbox; /* of a direct negotiation */
    gsq_speculation speculation;
    gsq_hold hold;
    gsq_butterfly overflow;
    gsq_gather gather;
} gsq_reduction;

/* Once the parts of the context are set. Free it whatever this returns. */
gsq_status gsq_reduction_init(gsq_reduction *reduction);

/* The call must stay valid until it has finished. */
void gsq_reduction_start(gsq_reduction *reduction, const gsq_call *call);

/* When it finishes, the outcome is the negotiation's verdict and message. */
gsq_step gsq_reduction_advance(gsq_reduction *reduction);

/* Whether it waits in a negotiation that carries its whole sum. */
static inline bool gsq_reduction_is_small(const gsq_reduction *reduction)
{
    return reduction->phase == GSQ_NEGOTIATING && reduction->plan.is_inline;
}

/* For a reduction in host memory that has just been started, while earlier calls are under way.
 * It sends nothing, and returns whether the plan can run ahead of them with a backup of at most
 * `most_backup` bytes. Then either run it ahead, or abandon it. */
bool gsq_reduction_plan_ahead(gsq_reduction *reduction, size_t most_backup);
void gsq_reduction_run_ahead(gsq_reduction *reduction);

/* The calls that it ran ahead of have ended. It cannot finish before this. */
void gsq_reduction_take_turn(gsq_reduction *reduction);

/* Gives back what a call that will never finish still holds, as after a failure of the transport.
 */
void gsq_reduction_abandon(gsq_reduction *reduction);

/* Names the first tensor that has no result yet. */
void gsq_reduction_describe(const gsq_reduction *reduction, char *text, size_t size);

void gsq_reduction_free(gsq_reduction *reduction);

#endif
