/* An exchange before a reduction, in the steps that need one: the ranks pool what adaptive and auto
 * choose from, and sum a few sampled elements exactly, to measure the error of the result. */
#ifndef GSQ_CORE_SURVEY_H
#define GSQ_CORE_SURVEY_H

#include "comm/butterfly.h"
#include "core/claim.h"

typedef struct {
    gsq_store *store;
    gsq_claim *claims;
    size_t claim_count;
    bool choosing; /* auto has something to choose */
    int merged;    /* as in gsq_routes */
    bool probing;
    gsq_buffer answers; /* this rank's, then as many for a peer's */
    size_t answer_count, probe_count;
    gsq_butterfly butterfly;
} gsq_survey;

/* With the fields above `answers` set: decides what to ask, and allocates. */
gsq_status gsq_survey_prepare(gsq_survey *survey);

static inline bool gsq_survey_is_needed(const gsq_survey *survey)
{
    return survey->answer_count || survey->probe_count;
}

/* Looks at the inputs, and starts survey->butterfly. */
void gsq_survey_start(gsq_survey *survey, gsq_engine *engine, const gsq_group *group);

/* Once that has finished: puts the findings into the claims. */
void gsq_survey_conclude(gsq_survey *survey, int roundings);

/* After the reduction: compares its results with the exact sums. */
void gsq_survey_tally_errors(const gsq_survey *survey);

#endif
