/* A context owns the parts below, and hands each step of a call only those that it needs. */
#ifndef GSQ_CORE_CONTEXT_H
#define GSQ_CORE_CONTEXT_H

#include "core/environment.h"
#include "core/progress.h"

#ifdef GSQ_WITHOUT_MPI
#define MPI_IN_PLACE ((void *)-1) /* no caller has it, and so none passes it */
#endif

struct gsq_context {
    /* Set up by gsq_create. */
    gsq_group world; /* the library's duplicate of the caller's communicator */
    gsq_environment environment;
    gsq_machine *machine;
    gsq_hosts hosts;
    gsq_rank_map rank_map;
    gsq_compute compute;

    /* Written by the caller's thread. */
    gsq_progress progress;
    gsq_placement placement;
    uint64_t step;

    /* Written by whichever thread makes progress. */
    gsq_reduction reduction;
    gsq_store store;
    gsq_routes routes;
    gsq_transport transport;
    gsq_link link;
    gsq_strays strays;
    gsq_stats totals;
};

/* On rank 0, prints what summary=on and report=only ask for at the context's end. */
void gsq_context_print_reports(gsq_context *ctx);

/* For public functions: fails if ctx is NULL. */
#define GSQ_NEED_CONTEXT(ctx)                                                                      \
    GSQ_TRY((ctx) ? GSQ_OK : GSQ_FAIL(GSQ_ERR_ARGUMENT, "%s got a NULL context", __func__))

#endif
