/* What gsq-info says about GPUs. */
#ifndef GSQ_TOOLS_INFO_GPUS_H
#define GSQ_TOOLS_INFO_GPUS_H

#include <stdio.h>

/* A line for each GPU, whose kernels it tests, or one that says why there is none. Starts CUDA. */
void describe_gpus(FILE *out);

#endif
