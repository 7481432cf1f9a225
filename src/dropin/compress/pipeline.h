/* The large sums that are under way on a communicator. Each passes three points, in the program's
 * order:
 *
 *     admitted   its sample is on its way to the other ranks
 *     started    it has been decided on, and the library or MPI has it
 *     finished
 *
 * Many sums may lie between two of them, and share their round trips there. A sum whose decision
 * can be predicted even starts while its sample travels.
 *
 * Ranks need not agree on how far they are. The samples, the library's calls, MPI's sums and the
 * retries each have a channel of their own, on which all ranks make the same calls in the same
 * order. A rank blocks only for its oldest sum, which needs nothing of any later one. */
#ifndef GSQ_DROPIN_COMPRESS_PIPELINE_H
#define GSQ_DROPIN_COMPRESS_PIPELINE_H

#include "dropin/compress/operation.h"

/* In the program's order, by the thread that takes the communicator's sums. */
void gsq_sum_pipeline_add(gsq_communicator *comm, gsq_operation *op);

/* Does what it can for all sums, and takes the oldest out once that has finished. */
gsq_step gsq_sum_pipeline_advance(gsq_communicator *comm);

#endif
