/* Device memory. The CUDA driver is asked only if the program has loaded it. */
#ifndef GSQ_DROPIN_DEVICE_H
#define GSQ_DROPIN_DEVICE_H

#include "dropin/sum.h"

bool gsq_device_holds(const gsq_sum *sum);

/* A CUDA-aware MPI needs the caller's CUDA context on the thread that calls it. */
void *gsq_device_context(void);
void gsq_device_use_context(void *context);

#endif
