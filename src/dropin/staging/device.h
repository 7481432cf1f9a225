/* The program's GPU memory: finding it, and copying it. CUDA is asked only if the program has
 * loaded its driver. Thread-safe. A GPU that fails ends the job, since the other ranks would wait.
 */
#ifndef GSQ_DROPIN_STAGING_DEVICE_H
#define GSQ_DROPIN_STAGING_DEVICE_H

#include "dropin/sum.h"
#include "gpu/device.h"

/* Whether the CPU would fault on it. */
bool gsq_is_unreachable(const void *pointer);

/* In the caller's thread. Does not wait. */
gsq_buffers gsq_buffers_find(const gsq_mpi_call *call);

/* Once for each, before they are touched. It also makes the caller's CUDA context this thread's,
 * which a CUDA-aware MPI needs. */
void gsq_buffers_await(const gsq_buffers *buffers);

/* These wait until the bytes have arrived. */
void gsq_device_copy(gsq_device *device, void *to, const void *from, size_t bytes);
/* Packs the n elements of `width` bytes at these rising indices into host memory. `from` is not
 * pageable, since a kernel may read it. */
void gsq_device_gather(gsq_device *device, void *to, const void *from, const size_t *indices,
                       size_t n, size_t width);

/* Host memory for copies: pinned if the device's own is free. NULL without memory. */
void *gsq_device_borrow(gsq_device *device, size_t bytes);
void gsq_device_return(gsq_device *device, void *memory);

/* GPU memory that only grows. Starts as {0}. */
typedef struct {
    gsq_device *device;
    gsq_gpu_buffer buffer;
} gsq_device_scratch;

/* NULL without memory. */
void *gsq_device_reserve(gsq_device *device, gsq_device_scratch *scratch, size_t bytes);
void gsq_device_scratch_free(gsq_device_scratch *scratch);

/* A stream that holds none of the program's work. */
void *gsq_device_stream(const gsq_device *device);

/* When no sum is under way. */
void gsq_devices_finish(void);

#endif
