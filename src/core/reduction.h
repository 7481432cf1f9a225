/* The call that a context is working on, as a state machine:
 *
 *     [await the GPU] -> vote -> [survey -> vote again] -> run the streams -> [compare] -> [trace]
 *
 * If a vote brings word of Inf or NaN that would reach unprotected state, the call is planned anew.
 * Everything is allocated before a vote, and nothing but scratch is written until the last vote has
 * passed, so a refusal leaves no mark. */
#ifndef GSQ_CORE_REDUCTION_H
#define GSQ_CORE_REDUCTION_H

#include "core/call.h"
#include "core/survey.h"

#include <gradsqueeze.h>

typedef enum {
    GSQ_AWAITING_INPUT,
    GSQ_VOTING,
    GSQ_SURVEYING,
    GSQ_RUNNING,
    GSQ_COMPARING, /* whether any rank's shard has overflowed */
    GSQ_TRACING
} gsq_phase;

typedef struct {
    const gsq_call *call;
    gsq_phase phase;
    gsq_buffer claim_memory, extents;
    gsq_claim *claims;
    size_t claim_count; /* opened so far */
    bool planned;       /* codecs are chosen and their memory is there */
    bool riding;
    bool skipped; /* the call is known to belong to a skipped step */
    bool warned_of_saturation;
    gsq_agreement agreement;
    gsq_survey survey;
    gsq_butterfly comparison;
    bool overflowed[2]; /* its record, and room for a peer's */
    /* codec=auto: the tuner in charge, and what it was asked. NULL without auto tensors. */
    gsq_tuner *tuner;
    gsq_rungs rungs;
    int ceiling;
    size_t tuned_elements;
    double started, agreed; /* gsq_now() */
    uint64_t sent_before;
} gsq_reduction;

/* The call must stay valid until it has finished. */
void gsq_reduction_start(gsq_context *ctx, const gsq_call *call);

/* When it finishes, the outcome is the agreement's verdict and message. */
gsq_step gsq_reduction_advance(gsq_context *ctx);

/* After the wire has failed: gives back what a call that will never finish still holds. */
void gsq_reduction_abandon(gsq_context *ctx);

/* Names the first tensor that has no result yet. */
void gsq_reduction_describe(const gsq_reduction *reduction, char *text, size_t size);

void gsq_reduction_free(gsq_reduction *reduction);

#endif
