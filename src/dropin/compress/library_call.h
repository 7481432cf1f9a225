/* One sum's call to the library, which waits in the context's queue beside those of other sums. */
#ifndef GSQ_DROPIN_COMPRESS_LIBRARY_CALL_H
#define GSQ_DROPIN_COMPRESS_LIBRARY_CALL_H

#include "core/request.h"
#include "dropin/compress/decision.h"
#include "dropin/compress/report.h"

/* It must not move until its request is done. */
typedef struct {
    char name[GSQ_RECORD_NAME_SIZE];
    gsq_tensor tensor;
    gsq_dropin_terms terms;
    gsq_request request;
    double seconds_before; /* of the context */
} gsq_library_call;

/* Collective, and blocks. Gives the communicator a context if it has none. */
gsq_status gsq_library_open(gsq_communicator *comm);

/* Local, and changes nothing else. A decision without a record makes a call that all ranks refuse.
 */
void gsq_library_describe(gsq_library_call *call, const gsq_communicator *comm, const gsq_sum *sum,
                          const gsq_decision *decision);

/* Whether the call may start while earlier ones are under way, and while that one is. Ranks need
 * not agree on these. */
bool gsq_library_may_queue(const gsq_library_call *call, const gsq_communicator *comm);
bool gsq_library_may_follow(const gsq_library_call *call, const gsq_library_call *earlier,
                            const gsq_communicator *comm);

/* Collective, but does not block. The call writes nothing until it has been confirmed, and is
 * refused if it is withdrawn; all ranks do the same of these two. */
void gsq_library_start(gsq_library_call *call, gsq_communicator *comm, const gsq_sum *sum,
                       const gsq_decision *decision);
void gsq_library_confirm(gsq_library_call *call, gsq_communicator *comm, const gsq_sum *sum,
                         const gsq_decision *decision);
void gsq_library_withdraw(gsq_library_call *call);

/* Once its request is done. Fills in the entry, if the call has succeeded. */
gsq_status gsq_library_conclude(const gsq_library_call *call, const gsq_communicator *comm,
                                gsq_report_entry *entry);

#endif
