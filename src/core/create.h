#ifndef GSQ_CORE_CREATE_H
#define GSQ_CORE_CREATE_H

#include "core/context.h"

/* Collective. gsq_create for any back end. The context owns `world`, and a failure frees it. */
gsq_status gsq_context_create(gsq_group world, const char *options, gsq_context **ctx);

#endif
