/* Looking through a tensor's buffers for Inf and NaN. No MPI. */
#ifndef GSQ_CORE_FINITE_H
#define GSQ_CORE_FINITE_H

#include "comm/item.h"
#include "comm/workers.h"
#include "gpu/task.h"

/* `workers` may be NULL. An item on a GPU needs the scratch of gsq_gpu_largest. */
bool gsq_input_is_finite(const gsq_item *item, gsq_workers *workers, gsq_gpu_task *gpu_scratch);
bool gsq_output_is_finite(const gsq_item *item, gsq_workers *workers, gsq_gpu_task *gpu_scratch);

#endif
