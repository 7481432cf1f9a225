/* A GPU's kernels are used only after they have given the CPU's bytes on that GPU. */
#ifndef GSQ_GPU_SELFTEST_H
#define GSQ_GPU_SELFTEST_H

#include "gpu/device.h"

/* Loads the kernels and tests them. After a failure, which says why, the GPU has none. */
gsq_status gsq_gpu_start_kernels(gsq_gpu *gpu);

#endif
