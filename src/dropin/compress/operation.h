/* One large sum on its way through the pipeline. */
#ifndef GSQ_DROPIN_COMPRESS_OPERATION_H
#define GSQ_DROPIN_COMPRESS_OPERATION_H

#include "dropin/compress/library_call.h"
#include "dropin/compress/route.h"
#include "dropin/compress/sample_exchange.h"

struct gsq_operation {
    /* Set at the start, where the rest is zero. */
    gsq_communicator *comm;
    const gsq_sum *sum;
    gsq_route route;            /* may still be GSQ_UNROUTED */
    gsq_async_request *request; /* NULL if the sum is blocking */
    atomic_bool *slot_taken;    /* NULL unless it lies in static memory */

    gsq_operation *next;
    size_t open_before; /* earlier sums without a decision, when it was admitted */
    enum { GSQ_UNPREDICTED, GSQ_PREDICTED, GSQ_DECIDED } stage;
    enum { GSQ_WITH_NOBODY, GSQ_WITH_MPI, GSQ_WITH_LIBRARY } with;
    gsq_decision predicted, decision; /* their records are valid until it has started */
    bool has_request;                 /* MPI's, which follows */
    MPI_Request exact;
    int code;          /* MPI's */
    bool owes_handler; /* a non-blocking sum has failed, and MPI does not know */
    gsq_report_entry entry;
    char name[GSQ_RECORD_NAME_SIZE]; /* for the entry, since the record may go */
    gsq_sample_exchange exchange;
    gsq_library_call library;
};

/* The three points of pipeline.h. The last two return false while they have to wait. */
void gsq_operation_admit(gsq_operation *op);
bool gsq_operation_start(gsq_operation *op);
bool gsq_operation_finish(gsq_operation *op);

static inline bool gsq_operation_is_in_queue(const gsq_operation *op)
{
    return op->with == GSQ_WITH_LIBRARY && !op->library.request.done;
}

/* All of that at once, for a sum in host memory that needs no check and has none before it. It is
 * the same call to MPI that the pipeline would make. */
int gsq_operation_pass_on(gsq_communicator *comm, const gsq_sum *sum, gsq_route route,
                          MPI_Request *request);

#endif
