/* A call of only a few small, exact tensors is summed inside its negotiation, at no extra latency.
 */
#ifndef GSQ_REDUCE_INLINE_PAYLOAD_H
#define GSQ_REDUCE_INLINE_PAYLOAD_H

#include "coll/negotiation.h"
#include "state/transaction.h"

bool gsq_inline_fits(const gsq_transaction *txns, size_t n);
void gsq_inline_pack(gsq_negotiation *negotiation, gsq_transaction *txns, size_t n);

/* `sent` is what the negotiation cost; the tensors share it by size. */
void gsq_inline_unpack(gsq_negotiation *negotiation, gsq_transaction *txns, size_t n,
                       uint64_t sent);

#endif
