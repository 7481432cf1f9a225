/* Looking through a tensor's buffers for Inf and NaN. */
#ifndef GSQ_TENSOR_FINITE_H
#define GSQ_TENSOR_FINITE_H

#include "sys/workers.h"
#include "tensor/item.h"

/* Each makes *probe Inf or NaN if a value is. For an item on a GPU that happens at some time before
 * gsq_gpu_finish returns. `workers` may be NULL. */
void gsq_probe_input(const gsq_item *item, gsq_workers *workers, float *probe);
void gsq_probe_output(const gsq_item *item, gsq_workers *workers, float *probe);

#endif
