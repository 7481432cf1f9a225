/* Extra operations for vector/linear.c, which documents them. NEON has no masks, and Arm cores
 * stop fetching lines by themselves once they see that a run of them is being overwritten. */
#ifndef GSQ_KERNELS_NEON_LINEAR_VEC_H
#define GSQ_KERNELS_NEON_LINEAR_VEC_H

#include "kernels/vec.h"

#define load_part vf32_load_n
#define store_part vf32_store_n
#define stream_line vf32_store
#define stream_fence() ((void)0)

#endif
