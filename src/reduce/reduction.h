/* The call that a context is working on. Its steps are
 *
 *     check -> plan -> negotiate -> run -> commit
 *
 * Where a policy or the summary needs the ranks' statistics, the plan waits for them:
 *
 *     check -> negotiate -> exchange statistics -> plan -> negotiate -> run -> commit
 *
 * If a negotiation reports Inf or NaN that would reach unprotected state, the call starts again.
 * Everything is allocated before a negotiation, and nothing but scratch is written until the last
 * one has succeeded, so a refused call leaves no mark. */
#ifndef GSQ_REDUCE_REDUCTION_H
#define GSQ_REDUCE_REDUCTION_H

#include "observe/trace.h"
#include "reduce/gather.h"
#include "reduce/plan.h"
#include "reduce/stats_exchange.h"

#include <gradsqueeze.h>

/* What a reduction waits for. */
typedef enum {
    GSQ_AWAITING_INPUT, /* from the caller's CUDA stream */
    GSQ_NEGOTIATING,
    GSQ_EXCHANGING_STATS,
    GSQ_RUNNING,
    GSQ_GATHERING,        /* an all-gather runs, and has nothing to commit */
    GSQ_SHARING_OVERFLOW, /* of any rank's shard */
    GSQ_COMMITTED,        /* for the calls beside it to commit too */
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
    bool is_follower; /* see followers.h; its time is its leader's */

    const gsq_call *call;
    size_t backlog; /* for the proposal */
    gsq_phase phase, pause_after;
    bool is_paused;
    bool skipped;               /* the call is known to belong to a skipped step */
    double started, negotiated; /* gsq_now() */
    uint64_t sent_before;
    bool warned_of_saturation;

    /* What each step leaves for the later ones. */
    gsq_transactions txns;
    gsq_stats_exchange exchange;
    gsq_plan plan;
    gsq_negotiation negotiation;
    gsq_butterfly overflow;
    gsq_gather gather;
} gsq_reduction;

/* The call must stay valid until it has finished. */
void gsq_reduction_start(gsq_reduction *reduction, const gsq_call *call);

/* When it finishes, the outcome is the negotiation's verdict and message. */
gsq_step gsq_reduction_advance(gsq_reduction *reduction);

/* For a reduction that has just been started, or is paused: takes its next step. Advancing will
 * then finish early and pause, at the end of the phase `pause_after`, unless that is GSQ_DONE. */
void gsq_reduction_resume(gsq_reduction *reduction, gsq_phase pause_after);

/* After the transport has failed: gives back what a call that will never finish still holds. */
void gsq_reduction_abandon(gsq_reduction *reduction);

/* Names the first tensor that has no result yet. */
void gsq_reduction_describe(const gsq_reduction *reduction, char *text, size_t size);

void gsq_reduction_free(gsq_reduction *reduction);

#endif
