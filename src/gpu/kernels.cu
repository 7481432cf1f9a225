/* All GPU kernels, as one module. Each takes one pointer. */
#include "gpu/kernels/block.cuh"
