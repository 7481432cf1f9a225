/* Driving the queue: from a caller's thread, or from a progress thread. */
#ifndef GSQ_CORE_PROGRESS_H
#define GSQ_CORE_PROGRESS_H

#include "core/context.h"

/* Between these, no other thread touches the context's state. */
void gsq_progress_pause(gsq_context *ctx);
void gsq_progress_resume(gsq_context *ctx);

/* Works until the request is done. */
void gsq_progress_finish(gsq_context *ctx, const gsq_request *request);

/* Sees to it that the queue moves, without waiting for other ranks. */
void gsq_progress_nudge(gsq_context *ctx, const gsq_request *request);

/* While paused, with no call in the queue: waits for transfers of the caller's own, under the same
 * watch for stalls. `activity` names them: "a checkpoint". */
gsq_status gsq_progress_transfer(gsq_context *ctx, const size_t *pending, const char *activity);

/* Leaves the context fit only to be destroyed, for the reason in gsq_last_error(). */
gsq_status gsq_progress_break_down(gsq_context *ctx, gsq_status status);

void gsq_progress_stop(gsq_queue *queue);

#endif
