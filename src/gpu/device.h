/* A context's hold on one GPU: a private stream, memory and kernels. No MPI.
 *
 * Work is queued on the private stream, in order. As in the transport, failures are sticky:
 * whatever follows one does nothing, and gsq_gpu_status reports it. Any thread may call, one at a
 * time, with any CUDA context current or none; only making and dropping marks may run beside the
 * rest. */
#ifndef GSQ_GPU_DEVICE_H
#define GSQ_GPU_DEVICE_H

#include "gpu/driver.h"
#include "gpu/kernel_list.h"

typedef struct gsq_gpu gsq_gpu;

/* Opens the CUDA context of that memory; or else the current one, if it is on the same device; or
 * else that device's primary one. It has no kernels yet. */
gsq_status gsq_gpu_open(const gsq_location *memory, gsq_gpu **opened);
void gsq_gpu_close(gsq_gpu *gpu);

/* Fails if the memory belongs to another GPU or CUDA context; `name` is its tensor's. */
gsq_status gsq_gpu_check_location(const gsq_gpu *gpu, const gsq_location *memory, const char *name);

gsq_status gsq_gpu_load_kernels(gsq_gpu *gpu);
void gsq_gpu_unload_kernels(gsq_gpu *gpu);
bool gsq_gpu_has_kernels(const gsq_gpu *gpu);

/* ---- Marks: places in a caller's stream ---- */

gsq_status gsq_gpu_mark(const gsq_gpu *gpu, void *stream, CUevent *mark);
void gsq_gpu_drop_mark(const gsq_gpu *gpu, CUevent *mark);

/* Whether the work before the mark has ended, well or not. */
bool gsq_gpu_reached(gsq_gpu *gpu, CUevent mark);

/* ---- Memory. Running out of it is not sticky. ---- */

/* Freeing waits for all work on the device. That may include an NCCL kernel, which waits for a rank
 * that waits for this one. So within a collective, memory is only put aside. */
void gsq_gpu_defer_frees(gsq_gpu *gpu, bool defer);
void gsq_gpu_free_deferred(gsq_gpu *gpu);

/* Zeroed floats on the device. */
gsq_status gsq_gpu_alloc(gsq_gpu *gpu, size_t count, float **array);
void gsq_gpu_free(gsq_gpu *gpu, float *array);

typedef enum {
    GSQ_ON_GPU,
    GSQ_PINNED /* host memory that kernels read and write at the same address */
} gsq_gpu_space;

/* Scratch that only grows, and then loses its contents. Starts as {0}. */
typedef struct {
    void *data;
    size_t capacity;
    gsq_gpu *gpu;
    gsq_gpu_space space;
} gsq_gpu_buffer;

gsq_status gsq_gpu_reserve(gsq_gpu *gpu, gsq_gpu_space space, gsq_gpu_buffer *buffer, size_t bytes);
void gsq_gpu_buffer_free(gsq_gpu_buffer *buffer);

/* ---- Work ---- */

/* Between any two kinds of memory, which must stay as they are until it has ended. */
void gsq_gpu_copy(gsq_gpu *gpu, void *to, const void *from, size_t bytes);
/* `count` elements of 2 or 4 bytes. */
void gsq_gpu_fill(gsq_gpu *gpu, void *to, uint32_t bits, size_t width, size_t count);
/* A grid of x by y blocks of GSQ_GPU_THREADS threads. */
void gsq_gpu_launch(gsq_gpu *gpu, gsq_gpu_kernel kernel, size_t x, size_t y, void *argument);

/* Each launch, and each copy by the driver, costs microseconds. So these two share launches among
 * many arrays, and have their effect at some time before gsq_gpu_finish returns. */

/* Between device and pinned memory. */
void gsq_gpu_copy_in_batch(gsq_gpu *gpu, void *to, const void *from, size_t bytes);
/* Raises *largest to the largest magnitude in the array, or to NaN. Needs the kernels. */
void gsq_gpu_measure_in_batch(gsq_gpu *gpu, size_t n, const void *array, gsq_dtype dtype,
                              float *largest);

/* A fence is passed when the work queued before it has ended, or after a failure. It is never 0. */
uint64_t gsq_gpu_fence(gsq_gpu *gpu);
bool gsq_gpu_passed(gsq_gpu *gpu, uint64_t fence);
/* Whether a fence has not yet been seen to pass, so that its poller must not sleep in MPI. */
bool gsq_gpu_is_busy(const gsq_gpu *gpu);

/* Waits for all queued work, and returns gsq_gpu_status. */
gsq_status gsq_gpu_finish(gsq_gpu *gpu);
gsq_status gsq_gpu_status(const gsq_gpu *gpu);
bool gsq_gpu_has_failed(const gsq_gpu *gpu);

/* Copies device memory to the host and waits. The bytes stay until the next call, and are zeros
 * after a failure. */
enum { GSQ_GPU_READ_BYTES = 1 << 20 };
void *gsq_gpu_read(gsq_gpu *gpu, const void *from, size_t bytes);
/* The pinned memory that it uses, as scratch. */
void *gsq_gpu_window(const gsq_gpu *gpu);

/* For benchmarks. */
CUstream gsq_gpu_stream(const gsq_gpu *gpu);

#endif
