#include "gpu/device.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/tensor.h"
#include "gpu/task.h"
#include "kernels/lane.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Fences share events in turn. Waiting for a later fence in place of an earlier one is harmless. */
enum { EVENTS = 32 };
enum { TASKS_IN_BATCH = 1024, LARGEST_BATCHED_COPY = 32 << 10, MEASURED_IN_TASK = 64 << 10 };

/* Tasks that wait for one launch. */
typedef struct {
    gsq_gpu_kernel kernel;
    size_t count;
    gsq_gpu_buffer tasks;
    float *largest[TASKS_IN_BATCH]; /* where each one's result goes, or NULL */
} task_batch;

typedef struct retired {
    void *memory;
    gsq_gpu_space space;
    struct retired *next;
} retired;

struct gsq_gpu {
    const gsq_cuda *cuda;
    CUcontext context;
    int ordinal;
    bool retained; /* the context is the primary one, and was retained here */
    CUdevice device;
    CUstream stream;
    CUmodule module;
    CUfunction kernels[GSQ_KERNELS];
    CUevent events[EVENTS];
    uint64_t fences, passed;
    CUresult failure;
    bool was_reset;
    gsq_gpu_buffer window; /* for gsq_gpu_read */
    unsigned long long window_allocation;
    task_batch batch;
    bool defers_frees;
    retired *retired;
};

/* Runs a driver call in the GPU's context, and leaves the thread as it was. In any but the relaxed
 * mode, our calls would fail while the program captures a graph, and would spoil that too. */
#define IN_CONTEXT(gpu, result, call)                                                              \
    do {                                                                                           \
        CUcontext popped_;                                                                         \
        CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;                                \
        if (((result) = (gpu)->cuda->CtxPushCurrent((gpu)->context)) == CUDA_SUCCESS) {            \
            (gpu)->cuda->ThreadExchangeStreamCaptureMode(&mode_);                                  \
            (result) = (gpu)->cuda->call;                                                          \
            (gpu)->cuda->ThreadExchangeStreamCaptureMode(&mode_);                                  \
            (gpu)->cuda->CtxPopCurrent(&popped_);                                                  \
        }                                                                                          \
    } while (0)

#define STICKY(gpu, call)                                                                          \
    do {                                                                                           \
        if (!gsq_gpu_has_failed(gpu))                                                              \
            IN_CONTEXT(gpu, (gpu)->failure, call);                                                 \
    } while (0)

/* Nothing can be done about a failure to free. */
#define RELEASE(gpu, call)                                                                         \
    do {                                                                                           \
        CUresult ignored_;                                                                         \
        if (is_alive(gpu))                                                                         \
            IN_CONTEXT(gpu, ignored_, call);                                                       \
    } while (0)

/* A program may reset its device before it destroys our context. Handing the driver a dead handle
 * would crash, but asking it about an address is safe. */
static bool is_alive(const gsq_gpu *gpu)
{
    return !gpu->window.data || gsq_locate(gpu->window.data).allocation == gpu->window_allocation;
}

static gsq_status report_reset(const gsq_gpu *gpu)
{
    return GSQ_FAIL(
        GSQ_ERR_DEVICE,
        "the CUDA context on GPU %d has failed or was reset, and the state in it is lost",
        gpu->ordinal);
}

bool gsq_gpu_has_failed(const gsq_gpu *gpu)
{
    return gpu->failure != CUDA_SUCCESS || gpu->was_reset;
}

gsq_status gsq_gpu_status(const gsq_gpu *gpu)
{
    if (gpu->failure == CUDA_SUCCESS)
        return gpu->was_reset ? report_reset(gpu) : GSQ_OK;
    char what[40];
    snprintf(what, sizeof what, "GPU %d has failed", gpu->ordinal);
    gsq_cuda_check(gpu->failure, what);
    return GSQ_ERR_DEVICE;
}

/* ---- Opening ---- */

/* Memory of a pool or of cuMemCreate names no context. The caller's streams are in its current one.
 */
static gsq_status choose_context(gsq_gpu *gpu, const char *what)
{
    CUdevice current;
    GSQ_TRY(gsq_cuda_check(gpu->cuda->DeviceGet(&gpu->device, gpu->ordinal), what));
    if (gpu->cuda->CtxGetDevice(&current) == CUDA_SUCCESS && current == gpu->device)
        return gsq_cuda_check(gpu->cuda->CtxGetCurrent(&gpu->context), what);
    GSQ_TRY(gsq_cuda_check(gpu->cuda->DevicePrimaryCtxRetain(&gpu->context, gpu->device), what));
    gpu->retained = true;
    return GSQ_OK;
}

static gsq_status set_up(gsq_gpu *gpu)
{
    static const char what[] = "cannot open the GPU";
    if (!gpu->context)
        GSQ_TRY(choose_context(gpu, what));
    /* Short kernels that other ranks wait for should not queue behind the backward pass. */
    int least = 0, greatest = 0;
    STICKY(gpu, CtxGetStreamPriorityRange(&least, &greatest));
    STICKY(gpu, StreamCreateWithPriority(&gpu->stream, CU_STREAM_NON_BLOCKING, greatest));
    for (size_t i = 0; i < EVENTS; i++)
        STICKY(gpu, EventCreate(&gpu->events[i], CU_EVENT_DISABLE_TIMING));
    GSQ_TRY(gsq_cuda_check(gpu->failure, what));
    GSQ_TRY(gsq_gpu_reserve(gpu, GSQ_PINNED, &gpu->window, GSQ_GPU_READ_BYTES));
    gpu->window_allocation = gsq_locate(gpu->window.data).allocation;
    return gsq_gpu_reserve(gpu, GSQ_PINNED, &gpu->batch.tasks,
                           TASKS_IN_BATCH * sizeof(gsq_gpu_task));
}

gsq_status gsq_gpu_open(const gsq_location *memory, gsq_gpu **opened)
{
    const gsq_cuda *cuda = gsq_cuda_driver();
    if (!cuda || !cuda->complete)
        return GSQ_FAIL(GSQ_ERR_DEVICE, "GPU memory needs a driver for CUDA 11.4 or later");
    gsq_gpu *gpu = gsq_calloc(1, sizeof *gpu);
    if (!gpu)
        return GSQ_ERR_MEMORY;
    *gpu = (gsq_gpu){.cuda = cuda, .context = memory->context, .ordinal = memory->ordinal};
    gsq_status status = set_up(gpu);
    if (status == GSQ_OK)
        *opened = gpu;
    else
        gsq_gpu_close(gpu);
    return status;
}

void gsq_gpu_close(gsq_gpu *gpu)
{
    if (!gpu)
        return;
    gsq_gpu_defer_frees(gpu, false);
    gsq_gpu_free_deferred(gpu);
    gsq_gpu_unload_kernels(gpu);
    gsq_gpu_buffer_free(&gpu->batch.tasks);
    for (size_t i = 0; i < EVENTS && gpu->events[i]; i++)
        RELEASE(gpu, EventDestroy(gpu->events[i]));
    if (gpu->stream)
        RELEASE(gpu, StreamDestroy(gpu->stream));
    gsq_gpu_buffer_free(&gpu->window);
    if (gpu->retained)
        gpu->cuda->DevicePrimaryCtxRelease(gpu->device);
    free(gpu);
}

gsq_status gsq_gpu_check_location(const gsq_gpu *gpu, const gsq_location *memory, const char *name)
{
    if (memory->kind != GSQ_MEMORY_DEVICE)
        return GSQ_OK;
    if (memory->ordinal != gpu->ordinal)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT,
                        "tensor '%.200s' is on GPU %d, but this context works on GPU %d; create a "
                        "context for each GPU",
                        name, memory->ordinal, gpu->ordinal);
    if (memory->context && memory->context != gpu->context)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT,
                        "tensor '%.200s' is in another CUDA context than this context's first GPU "
                        "tensor; create a context for each",
                        name);
    return GSQ_OK;
}

gsq_status gsq_gpu_load_kernels(gsq_gpu *gpu)
{
#define KERNEL_NAME(name) "gsq_" #name,
    static const char *const names[] = {GSQ_GPU_KERNELS(KERNEL_NAME)};
    CUresult result;
    CUmodule module = NULL;
    IN_CONTEXT(gpu, result, ModuleLoadData(&module, gsq_gpu_image()));
    gpu->module = result == CUDA_SUCCESS ? module : NULL;
    for (size_t i = 0; i < GSQ_KERNELS && result == CUDA_SUCCESS; i++)
        IN_CONTEXT(gpu, result, ModuleGetFunction(&gpu->kernels[i], module, names[i]));
    if (result != CUDA_SUCCESS)
        gsq_gpu_unload_kernels(gpu);
    return gsq_cuda_check(result, "cannot load the GPU kernels");
}

void gsq_gpu_unload_kernels(gsq_gpu *gpu)
{
    if (gpu->module)
        RELEASE(gpu, ModuleUnload(gpu->module));
    gpu->module = NULL;
}

bool gsq_gpu_has_kernels(const gsq_gpu *gpu)
{
    return gpu->module;
}

CUstream gsq_gpu_stream(const gsq_gpu *gpu)
{
    return gpu->stream;
}

/* ---- Marks ---- */

gsq_status gsq_gpu_mark(const gsq_gpu *gpu, void *stream, CUevent *mark)
{
    if (!is_alive(gpu))
        return report_reset(gpu);
    CUresult result;
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    IN_CONTEXT(gpu, result, StreamIsCapturing(stream, &capture));
    if (result == CUDA_SUCCESS && capture != CU_STREAM_CAPTURE_STATUS_NONE)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "a reduction cannot be captured in a CUDA graph");
    CUevent event = NULL;
    if (result == CUDA_SUCCESS)
        IN_CONTEXT(gpu, result, EventCreate(&event, CU_EVENT_DISABLE_TIMING));
    if (result == CUDA_SUCCESS)
        IN_CONTEXT(gpu, result, EventRecord(event, stream));
    if (result != CUDA_SUCCESS)
        gsq_gpu_drop_mark(gpu, &event);
    *mark = event;
    return gsq_cuda_check(result, "cannot record an event on the caller's stream");
}

void gsq_gpu_drop_mark(const gsq_gpu *gpu, CUevent *mark)
{
    if (*mark)
        RELEASE(gpu, EventDestroy(*mark));
    *mark = NULL;
}

static bool has_happened(gsq_gpu *gpu, CUevent event)
{
    STICKY(gpu, EventQuery(event));
    if (gpu->failure != CUDA_ERROR_NOT_READY)
        return true;
    gpu->failure = CUDA_SUCCESS;
    return false;
}

bool gsq_gpu_reached(gsq_gpu *gpu, CUevent mark)
{
    gpu->was_reset = !is_alive(gpu);
    return has_happened(gpu, mark);
}

/* ---- Memory ---- */

static CUresult try_allocating(gsq_gpu *gpu, gsq_gpu_space space, size_t bytes, void **memory)
{
    CUresult result;
    CUdeviceptr address = 0;
    void *pinned = NULL;
    if (space == GSQ_PINNED)
        IN_CONTEXT(gpu, result, MemHostAlloc(&pinned, bytes, CU_MEMHOSTALLOC_DEVICEMAP));
    else
        IN_CONTEXT(gpu, result, MemAlloc(&address, bytes));
    *memory = space == GSQ_PINNED ? pinned : (void *)(uintptr_t)address;
    return result;
}

static gsq_status allocate(gsq_gpu *gpu, gsq_gpu_space space, size_t bytes, void **memory)
{
    GSQ_TRY(gsq_gpu_status(gpu));
    CUresult result = try_allocating(gpu, space, bytes, memory);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && gpu->retired) {
        gsq_gpu_free_deferred(gpu);
        result = try_allocating(gpu, space, bytes, memory);
    }
    char what[80];
    snprintf(what, sizeof what, "cannot allocate %zu bytes %s GPU %d", bytes,
             space == GSQ_PINNED ? "of pinned memory for" : "on", gpu->ordinal);
    return gsq_cuda_check(result, what);
}

static void free_now(gsq_gpu *gpu, gsq_gpu_space space, void *memory)
{
    RELEASE(gpu, StreamSynchronize(gpu->stream));
    if (space == GSQ_PINNED)
        RELEASE(gpu, MemFreeHost(memory));
    else
        RELEASE(gpu, MemFree((uintptr_t)memory));
}

static void release(gsq_gpu *gpu, gsq_gpu_space space, void *memory)
{
    if (!memory)
        return;
    retired *entry = gpu->defers_frees ? malloc(sizeof *entry) : NULL;
    if (!entry) {
        free_now(gpu, space, memory);
        return;
    }
    *entry = (retired){memory, space, gpu->retired};
    gpu->retired = entry;
}

void gsq_gpu_defer_frees(gsq_gpu *gpu, bool defer)
{
    gpu->defers_frees = defer;
}

void gsq_gpu_free_deferred(gsq_gpu *gpu)
{
    for (retired *entry; (entry = gpu->retired); free(entry)) {
        gpu->retired = entry->next;
        free_now(gpu, entry->space, entry->memory);
    }
}

gsq_status gsq_gpu_alloc(gsq_gpu *gpu, size_t count, float **array)
{
    void *memory;
    GSQ_TRY(allocate(gpu, GSQ_ON_GPU, count * sizeof(float), &memory));
    gsq_gpu_fill(gpu, memory, 0, sizeof(float), count);
    *array = memory;
    return GSQ_OK;
}

void gsq_gpu_free(gsq_gpu *gpu, float *array)
{
    release(gpu, GSQ_ON_GPU, array);
}

/* Allocating is slow and stalls the device, so a buffer grows by a quarter at least. */
gsq_status gsq_gpu_reserve(gsq_gpu *gpu, gsq_gpu_space space, gsq_gpu_buffer *buffer, size_t bytes)
{
    if (bytes <= buffer->capacity)
        return GSQ_OK;
    bytes = gsq_max(bytes, buffer->capacity + buffer->capacity / 4);
    gsq_gpu_buffer_free(buffer);
    void *memory;
    GSQ_TRY(allocate(gpu, space, bytes, &memory));
    *buffer = (gsq_gpu_buffer){memory, bytes, gpu, space};
    return GSQ_OK;
}

void gsq_gpu_buffer_free(gsq_gpu_buffer *buffer)
{
    release(buffer->gpu, buffer->space, buffer->data);
    *buffer = (gsq_gpu_buffer){0};
}

/* ---- Work ---- */

void gsq_gpu_copy(gsq_gpu *gpu, void *to, const void *from, size_t bytes)
{
    if (bytes)
        STICKY(gpu, MemcpyAsync((uintptr_t)to, (uintptr_t)from, bytes, gpu->stream));
}

void gsq_gpu_fill(gsq_gpu *gpu, void *to, uint32_t bits, size_t width, size_t count)
{
    if (count && width == sizeof(uint16_t))
        STICKY(gpu, MemsetD16Async((uintptr_t)to, (uint16_t)bits, count, gpu->stream));
    else if (count)
        STICKY(gpu, MemsetD32Async((uintptr_t)to, bits, count, gpu->stream));
}

void gsq_gpu_launch(gsq_gpu *gpu, gsq_gpu_kernel kernel, size_t x, size_t y, void *argument)
{
    void *parameters[] = {(void *)&argument};
    if (x && y)
        STICKY(gpu, LaunchKernel(gpu->kernels[kernel], (unsigned)x, (unsigned)y, 1, GSQ_GPU_THREADS,
                                 1, 1, 0, gpu->stream, parameters, NULL));
}

static void add_to_batch(gsq_gpu *gpu, gsq_gpu_kernel kernel, gsq_gpu_task task, float *largest)
{
    task_batch *batch = &gpu->batch;
    if (batch->count == TASKS_IN_BATCH || (batch->count && batch->kernel != kernel))
        gsq_gpu_finish(gpu);
    if (gsq_gpu_has_failed(gpu)) /* a reset takes the tasks' memory along */
        return;
    batch->kernel = kernel;
    batch->largest[batch->count] = largest;
    ((gsq_gpu_task *)batch->tasks.data)[batch->count++] = task;
}

/* Magnitudes compare as bits, so that NaN is the largest. */
static void collect_results(const task_batch *batch)
{
    const gsq_gpu_task *tasks = batch->tasks.data;
    for (size_t i = 0; i < batch->count; i++)
        if (batch->largest[i] && tasks[i].largest > gsq_float_bits(*batch->largest[i]))
            *batch->largest[i] = gsq_bits_float(tasks[i].largest);
}

void gsq_gpu_copy_in_batch(gsq_gpu *gpu, void *to, const void *from, size_t bytes)
{
    if (!gsq_gpu_has_kernels(gpu) || bytes > LARGEST_BATCHED_COPY)
        gsq_gpu_copy(gpu, to, from, bytes);
    else
        add_to_batch(gpu, GSQ_KERNEL_copy,
                     (gsq_gpu_task){.input = from, .output = to, .n = (uint32_t)bytes}, NULL);
}

void gsq_gpu_measure_in_batch(gsq_gpu *gpu, size_t n, const void *array, gsq_dtype dtype,
                              float *largest)
{
    for (size_t at = 0; at < n; at += MEASURED_IN_TASK) {
        gsq_gpu_task task = {.input = (const char *)array + at * gsq_dtype_size(dtype),
                             .input_type = (uint8_t)dtype,
                             .n = (uint32_t)gsq_min(MEASURED_IN_TASK, n - at)};
        add_to_batch(gpu, GSQ_KERNEL_largest, task, largest);
    }
}

uint64_t gsq_gpu_fence(gsq_gpu *gpu)
{
    gpu->fences++;
    STICKY(gpu, EventRecord(gpu->events[gpu->fences % EVENTS], gpu->stream));
    return gpu->fences;
}

bool gsq_gpu_passed(gsq_gpu *gpu, uint64_t fence)
{
    if (fence > gpu->passed && has_happened(gpu, gpu->events[fence % EVENTS]))
        gpu->passed = fence;
    return fence <= gpu->passed;
}

bool gsq_gpu_is_busy(const gsq_gpu *gpu)
{
    return gpu->passed < gpu->fences;
}

/* Also after a failed launch, which leaves earlier work running. */
gsq_status gsq_gpu_finish(gsq_gpu *gpu)
{
    gpu->was_reset = !is_alive(gpu);
    gsq_gpu_launch(gpu, gpu->batch.kernel, gpu->batch.count, 1, gpu->batch.tasks.data);
    if (gsq_gpu_has_failed(gpu))
        RELEASE(gpu, StreamSynchronize(gpu->stream));
    STICKY(gpu, StreamSynchronize(gpu->stream));
    if (!gsq_gpu_has_failed(gpu))
        collect_results(&gpu->batch);
    gpu->batch.count = 0;
    gpu->passed = gpu->fences;
    return gsq_gpu_status(gpu);
}

void *gsq_gpu_read(gsq_gpu *gpu, const void *from, size_t bytes)
{
    static char zeros[GSQ_GPU_READ_BYTES];
    gpu->was_reset = !is_alive(gpu);
    gsq_gpu_copy(gpu, gpu->window.data, from, bytes);
    STICKY(gpu, StreamSynchronize(gpu->stream));
    return gsq_gpu_has_failed(gpu) ? zeros : gpu->window.data;
}

void *gsq_gpu_window(const gsq_gpu *gpu)
{
    return gpu->window.data;
}
