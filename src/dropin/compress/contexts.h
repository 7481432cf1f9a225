/* The library contexts behind the program's communicators. Destroying a context blocks until all
 * its ranks do it, but programs free a communicator whenever each rank likes. So a context is first
 * retired, and destroyed later, when its ranks are known to be together. */
#ifndef GSQ_DROPIN_COMPRESS_CONTEXTS_H
#define GSQ_DROPIN_COMPRESS_CONTEXTS_H

#include <gradsqueeze.h>

enum { GSQ_MOST_CONTEXTS = 64 };

/* Collective. `id` is above 0 and unique in the job. First destroys the contexts that have been
 * retired by all their ranks, if those are in `comm`. Only after GSQ_ERR_MEMORY is it worth
 * trying again. */
gsq_status gsq_contexts_open(MPI_Comm comm, int64_t id, gsq_context **ctx);

/* Local. Frees the state and the scratch at once. */
void gsq_contexts_retire(gsq_context *ctx);

/* Collective over the job, when all are retired. */
void gsq_contexts_finish(void);

#endif
