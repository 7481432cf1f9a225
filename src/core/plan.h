/* This rank's preparation for a reduction. It may fail, and sends and changes nothing. */
#ifndef GSQ_CORE_PLAN_H
#define GSQ_CORE_PLAN_H

#include <gradsqueeze.h>

/* Checks the current call, claims its tensors, and finds out whether it needs a survey. */
gsq_status gsq_plan_open(gsq_context *ctx);

/* Chooses each tensor's codec, and allocates state and scratch. */
gsq_status gsq_plan_complete(gsq_context *ctx);

#endif
