#ifndef GSQ_CORE_CONTEXT_H
#define GSQ_CORE_CONTEXT_H

#include "comm/watch.h"
#include "core/placement.h"
#include "core/queue.h"
#include "core/reduction.h"
#include "core/routes.h"
#include "core/trace.h"

/* What rank 0 found in its environment, or this rank in its own. Each may be NULL. */
typedef struct {
    char *file_path, *file_text, *variable;
} gsq_environment;

struct gsq_context {
    gsq_group world; /* the library's duplicate of the caller's communicator */
    gsq_environment environment;
    gsq_store store;
    gsq_machine *machine;
    gsq_hosts hosts;
    gsq_engine engine;
    gsq_routes routes;
    gsq_placement placement;
    gsq_reduction reduction;
    gsq_queue queue;
    gsq_watch watch;
    gsq_trace *trace; /* NULL if not tracing */
    gsq_stats totals;
    uint64_t step; /* the caller's */
};

/* Collective. Completes the reductions already started, then has the ranks agree that all can go on
 * (`status`, explained by gsq_last_error()) and that all mean to do what `statement` says, such as
 * "a call to gsq_save". Afterwards the caller has the context's state to itself. */
gsq_status gsq_context_agree(gsq_context *ctx, gsq_status status, const char *statement);

/* For public functions: fails if ctx is NULL. */
#define GSQ_NEED_CONTEXT(ctx)                                                                      \
    GSQ_TRY((ctx) ? GSQ_OK : GSQ_FAIL(GSQ_ERR_ARGUMENT, "%s got a NULL context", __func__))

#endif
