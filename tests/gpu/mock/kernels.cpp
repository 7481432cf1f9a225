#include "gpu/kernels.cu"
