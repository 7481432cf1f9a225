#include "dropin/staging/device.h"

#include "base/clock.h"
#include "base/memory.h"
#include "dropin/async/worker.h"
#include "dropin/job.h"
#include "gpu/selftest.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

/* Smaller copies gain nothing from pinning, and many of them may be under way. */
enum { LEAST_PINNED_BYTES = 64 << 10 };

struct gsq_device {
    int ordinal;
    CUcontext context;
    atomic_bool broken;
    pthread_mutex_t lock; /* for the rest */
    gsq_gpu *gpu;
    gsq_gpu_buffer picked, bounce;
    bool bounce_in_use, tried_kernels;
    struct gsq_device *next;
};

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static gsq_device *devices;

static void require(gsq_status status)
{
    if (status != GSQ_OK)
        gsq_job_abort(gsq_last_error());
}

/* ---- Finding ---- */

static gsq_device *open_device(const gsq_location *memory)
{
    gsq_device *device = gsq_calloc(1, sizeof *device);
    if (!device || gsq_gpu_open(memory, &device->gpu) != GSQ_OK) {
        free(device);
        return NULL;
    }
    device->ordinal = memory->ordinal;
    device->context = memory->context;
    pthread_mutex_init(&device->lock, NULL);
    return device;
}

static gsq_device *device_of(const gsq_location *memory)
{
    pthread_mutex_lock(&list_lock);
    gsq_device *device = devices;
    while (device && (device->broken || device->ordinal != memory->ordinal ||
                      device->context != memory->context))
        device = device->next;
    if (!device && (device = open_device(memory)))
        LL_PREPEND(devices, device);
    pthread_mutex_unlock(&list_lock);
    return device;
}

/* The program may have reset its GPU, which gives the new context the old one's handle. */
static gsq_device *mark_default_stream(const gsq_location *memory, CUevent *mark)
{
    for (int attempt = 0; attempt < 2; attempt++) {
        gsq_device *device = device_of(memory);
        if (!device || gsq_gpu_mark(device->gpu, NULL, mark) == GSQ_OK)
            return device;
        if (attempt == 0)
            device->broken = true;
    }
    gsq_job_abort(gsq_last_error());
}

static bool is_unreachable(gsq_location memory)
{
    return memory.kind != GSQ_MEMORY_HOST && memory.kind != GSQ_MEMORY_MANAGED;
}

bool gsq_is_unreachable(const void *pointer)
{
    return is_unreachable(gsq_locate(pointer));
}

gsq_buffers gsq_buffers_find(const gsq_mpi_call *call)
{
    const void *input = gsq_mpi_call_input(call), *output = call->recv;
    gsq_location in = gsq_locate(input), out = input == output ? in : gsq_locate(output);
    if (in.kind == GSQ_MEMORY_HOST && out.kind == GSQ_MEMORY_HOST)
        return (gsq_buffers){0};
    if (in.kind == GSQ_MEMORY_LOST || out.kind == GSQ_MEMORY_LOST)
        gsq_job_abort("the GPU that holds an allreduce's buffer has failed");
    gsq_buffers found = {.on_gpu = true,
                         .input_on_host = in.kind == GSQ_MEMORY_HOST,
                         .input_unreachable = is_unreachable(in),
                         .output_unreachable = is_unreachable(out)};
    bool by_input = in.kind == GSQ_MEMORY_DEVICE || out.kind == GSQ_MEMORY_HOST;
    if (!(found.device = mark_default_stream(by_input ? &in : &out, &found.ready)))
        GSQ_WARN_ONCE("rank %d: %s", gsq_job.rank, gsq_last_error());
    if (gsq_cuda_driver()->complete)
        gsq_cuda_driver()->CtxGetCurrent(&found.context);
    return found;
}

static bool is_ready(const gsq_buffers *buffers)
{
    pthread_mutex_lock(&buffers->device->lock);
    bool ready = gsq_gpu_reached(buffers->device->gpu, buffers->ready);
    pthread_mutex_unlock(&buffers->device->lock);
    return ready;
}

void gsq_buffers_await(const gsq_buffers *buffers)
{
    if (buffers->context)
        gsq_cuda_driver()->CtxSetCurrent(buffers->context);
    if (!buffers->device)
        return;
    for (double start = gsq_now(); !is_ready(buffers);)
        gsq_async_pause(start);
    gsq_gpu_drop_mark(buffers->device->gpu, &(CUevent){buffers->ready});
}

/* ---- Copying ---- */

void gsq_device_copy(gsq_device *device, void *to, const void *from, size_t bytes)
{
    pthread_mutex_lock(&device->lock);
    gsq_gpu_copy(device->gpu, to, from, bytes);
    require(gsq_gpu_finish(device->gpu));
    pthread_mutex_unlock(&device->lock);
}

/* A copy costs microseconds however small it is, so near elements come in one. */
static void gather_near(gsq_gpu *gpu, char *to, const char *from, const size_t *indices, size_t n,
                        size_t width)
{
    size_t bytes = (indices[n - 1] - indices[0] + 1) * width;
    const char *span = gsq_gpu_read(gpu, from + indices[0] * width, bytes);
    for (size_t i = 0; i < n; i++)
        memcpy(to + i * width, span + (indices[i] - indices[0]) * width, width);
}

/* Without kernels, the driver copies each element by itself. */
static void try_kernels(gsq_device *device)
{
    if (!device->tried_kernels && !gsq_options_context(gsq_job.options)->gpu_staging)
        gsq_gpu_start_kernels(device->gpu);
    device->tried_kernels = true;
}

static void gather_far(gsq_device *device, char *to, const char *from, const size_t *indices,
                       size_t n, size_t width)
{
    bool pinned = gsq_gpu_reserve(device->gpu, GSQ_PINNED, &device->picked, n * width) == GSQ_OK;
    char *picked = pinned ? device->picked.data : to;
    try_kernels(device);
    for (size_t i = 0; i < n; i++)
        (pinned ? gsq_gpu_copy_in_batch : gsq_gpu_copy)(device->gpu, picked + i * width,
                                                        from + indices[i] * width, width);
    gsq_gpu_finish(device->gpu);
    memmove(to, picked, n * width);
}

void gsq_device_gather(gsq_device *device, void *to, const void *from, const size_t *indices,
                       size_t n, size_t width)
{
    pthread_mutex_lock(&device->lock);
    if ((indices[n - 1] - indices[0] + 1) * width <= GSQ_GPU_READ_BYTES)
        gather_near(device->gpu, to, from, indices, n, width);
    else
        gather_far(device, to, from, indices, n, width);
    require(gsq_gpu_status(device->gpu));
    pthread_mutex_unlock(&device->lock);
}

/* ---- Memory ---- */

void *gsq_device_borrow(gsq_device *device, size_t bytes)
{
    void *memory = NULL;
    pthread_mutex_lock(&device->lock);
    if (bytes >= LEAST_PINNED_BYTES && !device->bounce_in_use &&
        gsq_gpu_reserve(device->gpu, GSQ_PINNED, &device->bounce, bytes) == GSQ_OK) {
        device->bounce_in_use = true;
        memory = device->bounce.data;
    }
    pthread_mutex_unlock(&device->lock);
    return memory ? memory : gsq_array_alloc_unset(bytes, 1);
}

void gsq_device_return(gsq_device *device, void *memory)
{
    pthread_mutex_lock(&device->lock);
    if (memory == device->bounce.data)
        device->bounce_in_use = false;
    else
        gsq_array_free(memory);
    pthread_mutex_unlock(&device->lock);
}

void *gsq_device_reserve(gsq_device *device, gsq_device_scratch *scratch, size_t bytes)
{
    if (scratch->device != device)
        gsq_device_scratch_free(scratch);
    scratch->device = device;
    pthread_mutex_lock(&device->lock);
    gsq_status status = gsq_gpu_reserve(device->gpu, GSQ_ON_GPU, &scratch->buffer, bytes);
    pthread_mutex_unlock(&device->lock);
    return status == GSQ_OK ? scratch->buffer.data : NULL;
}

void gsq_device_scratch_free(gsq_device_scratch *scratch)
{
    if (!scratch->device)
        return;
    pthread_mutex_lock(&scratch->device->lock);
    gsq_gpu_buffer_free(&scratch->buffer);
    pthread_mutex_unlock(&scratch->device->lock);
}

void *gsq_device_stream(const gsq_device *device)
{
    return gsq_gpu_stream(device->gpu);
}

void gsq_devices_finish(void)
{
    for (gsq_device *device; (device = devices);) {
        devices = device->next;
        gsq_gpu_buffer_free(&device->picked);
        gsq_gpu_buffer_free(&device->bounce);
        gsq_gpu_close(device->gpu);
        pthread_mutex_destroy(&device->lock);
        free(device);
    }
}
