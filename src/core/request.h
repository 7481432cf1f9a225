/* The way from a public call into the queue, and back out. */
#ifndef GSQ_CORE_REQUEST_H
#define GSQ_CORE_REQUEST_H

#include "core/context.h"

/* Puts the request's call into the queue. The caller sets `call` and `names`, and keeps the request
 * and the call's descriptors until it is done. */
void gsq_request_enqueue(gsq_context *ctx, gsq_request *request);

/* Makes a call and waits for it. If it has failed already, gsq_last_error() says why. */
gsq_status gsq_request_run(gsq_context *ctx, const gsq_call *call);

/* Starts a call, with its own copy of the descriptors. Without memory for one it takes part in the
 * call at once, to fail it on all ranks. */
gsq_status gsq_request_post(gsq_context *ctx, const gsq_call *call, gsq_request **request);

/* Collective. Completes the reductions already started, then has the ranks agree that all can go on
 * (`status`, explained by gsq_last_error()) and that all mean to do what `statement` says, such as
 * "a call to gsq_save". Afterwards the caller has the context's state to itself. */
gsq_status gsq_context_negotiate(gsq_context *ctx, gsq_status status, const char *statement);

#endif
