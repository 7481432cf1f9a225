/* trace=FILE: a timeline of all ranks in the Trace Event format, which Perfetto opens. After each
 * call the ranks send their times to rank 0, so memory stays flat, no shared file system is needed,
 * and the file is whole JSON even if the job is killed. */
#ifndef GSQ_OBSERVE_TRACE_H
#define GSQ_OBSERVE_TRACE_H

#include "state/transaction.h"
#include "transport/transport.h"

typedef struct gsq_trace gsq_trace;

/* Local. If another context has that file, rank 0 takes a numbered one beside it and says so. */
gsq_status gsq_trace_open(const char *path, gsq_transport *transport, const gsq_group *group,
                          gsq_trace **trace);
void gsq_trace_close(gsq_trace *trace);

/* Makes this moment time zero. Call it as the ranks leave an exchange, to align their clocks. */
void gsq_trace_set_origin(gsq_trace *trace);

gsq_status gsq_trace_reserve(gsq_trace *trace, size_t tensors);

/* Records a finished call, which waited for the other ranks from `started` until `negotiated`.
 * The calls of a training step share a `step_id`, which is not 0. */
void gsq_trace_start(gsq_trace *trace, const gsq_transaction *txns, size_t n, uint64_t step_id,
                     double started, double negotiated);
gsq_step gsq_trace_advance(gsq_trace *trace);

#endif
