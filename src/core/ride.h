/* A call of only a few small, exact tensors is summed inside its agreement, at no extra latency. */
#ifndef GSQ_CORE_RIDE_H
#define GSQ_CORE_RIDE_H

#include "comm/agreement.h"
#include "core/claim.h"

bool gsq_ride_fits(const gsq_claim *claims, size_t n);
void gsq_ride_board(gsq_ballot *ballot, const gsq_array_kernels *kernels, gsq_claim *claims,
                    size_t n);

/* `sent` is what the agreement cost; the tensors share it by size. */
void gsq_ride_alight(gsq_ballot *ballot, const gsq_array_kernels *kernels, gsq_claim *claims,
                     size_t n, uint64_t sent);

#endif
