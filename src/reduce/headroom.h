/* Keeps F16 results finite when only the library would make them overflow.
 *
 * A residual or momentum piles up over the steps: topk at 1% returns an input of 1000 as 100,000
 * every hundredth step. Such a result saturates, and the excess goes back into the residual. The
 * noise of a rotated codec can be several times its input, and is just cut off. A sum whose inputs
 * overflow must still give Inf, for loss scalers. To tell the two apart, each rank's largest
 * magnitude is summed in the negotiation, which costs a reading pass but no message. */
#ifndef GSQ_REDUCE_HEADROOM_H
#define GSQ_REDUCE_HEADROOM_H

#include "coll/negotiation.h"
#include "coll/routes.h"

/* Fills the payload of a proposal that has none. The transactions have their codecs and state. */
void gsq_headroom_measure(gsq_proposal *proposal, const gsq_array_kernels *kernels,
                          const gsq_transaction *txns, size_t n, int ranks);

/* After the negotiation: lets the items saturate whose inputs fit. */
void gsq_headroom_decide(const gsq_proposal *proposal, const gsq_routes *routes,
                         gsq_transaction *txns, size_t n);

#endif
