/* Asking whether the CUDA driver is loaded takes the loader's lock, which costs more than all else
 * that the drop-in adds to a small allreduce. Most small buffers lie in the main thread's stack or
 * the brk heap, where nothing else can be mapped, so those need no question. */
#ifndef GSQ_DROPIN_STAGING_HOST_REGIONS_H
#define GSQ_DROPIN_STAGING_HOST_REGIONS_H

#include <stdbool.h>

/* Once, before other threads ask. Without /proc there are no such regions. */
void gsq_find_host_regions(void);

/* If false, it may still be host memory. */
bool gsq_in_host_region(const void *pointer);

#endif
