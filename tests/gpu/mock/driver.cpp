/* Stands for libcuda.so.1, with two devices. Streams run as late as CUDA allows, and device memory
 * faults when the host touches it, so missing synchronisation shows. Kernels run in the emulator.
 *
 * MOCK_CUDA_NO_WAITS=caller or =private makes events on the program's streams, or on those with a
 * priority, claim to have happened at once: as if that wait had been removed from the library. */
#include "gpu/cuda.h"
#include "gpu/emulator.hpp"
#include "gpu/mock/controls.h"
#include "gpu/task.h"

#include <algorithm>
#include <cfenv>
#include <cstdlib>
#include <deque>
#include <dlfcn.h>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <sys/mman.h>
#include <vector>

#define EXPORT extern "C" __attribute__((visibility("default")))

extern "C" {
__attribute__((visibility("default"))) mock_cuda_controls mock_cuda;
}

struct CUctx_st {
    int ordinal;
};

struct CUstream_st {
    CUcontext context;
    bool is_private;
    std::deque<std::function<void()>> work;
    uint64_t done;
    bool capturing = false;
};

struct CUevent_st {
    CUcontext context;
    CUstream stream;
    uint64_t position;
    unsigned queries;
};

namespace {

enum : CUresult {
    INVALID_VALUE = 1,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    ILLEGAL_ADDRESS = 700,
    CAPTURE_UNSUPPORTED = 900
};
enum class space { device, managed, pinned };
constexpr size_t PAGE = 64 << 10, DEVICES = 2;
constexpr int LOCATION_DEVICE = 1;

struct allocation {
    size_t size;
    char *mapping;
    size_t mapped;
    space kind = space::device;
    CUcontext context;
    unsigned long long id;
    bool is_virtual = false; /* made by cuMemCreate */
    bool has_context = true; /* that and a pool's memory belong to none */
    bool host_has_access = kind != space::device;
};

/* Never destroyed, since programs call the driver while they exit. */
struct driver {
    std::recursive_mutex lock;
    CUctx_st contexts[DEVICES] = {{0}, {1}};
    CUstream_st legacy[DEVICES] = {{&contexts[0], false, {}, 0}, {&contexts[1], false, {}, 0}};
    std::set<CUstream> streams = {&legacy[0], &legacy[1]};
    std::set<CUevent> events; /* those of a failed or reset context stay the driver's to free */
    std::map<CUdeviceptr, allocation> memory;
    unsigned long long allocations = 0;
    int captures = 0;
} &state = *new driver; /* NOLINT(cert-err58-cpp) */

thread_local CUcontext context_stack[8];
thread_local size_t context_depth;
thread_local CUstreamCaptureMode capture_mode;

CUcontext current()
{
    return context_stack[context_depth];
}

#define LOCKED                                                                                     \
    std::lock_guard<std::recursive_mutex> guard(state.lock);                                       \
    if (!mock_cuda.initialised)                                                                    \
    return CUDA_ERROR_NOT_INITIALIZED

#define IN_CONTEXT                                                                                 \
    LOCKED;                                                                                        \
    if (!current() || mock_cuda.failed)                                                            \
    return current() ? ILLEGAL_ADDRESS : INVALID_CONTEXT

/* For the calls that a capture anywhere in the process forbids. */
#define NOT_IN_CAPTURE                                                                             \
    IN_CONTEXT;                                                                                    \
    if (state.captures && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED)                          \
    return CAPTURE_UNSUPPORTED

bool counts_down(size_t &counter)
{
    return counter && (counter == 1 || !counter--);
}

/* ---- Memory ---- */

void protect(const allocation &a, int access)
{
    if (!a.host_has_access)
        mprotect(a.mapping, a.mapped - PAGE, access);
}

allocation *find(CUdeviceptr address, size_t size = 1)
{
    auto after = state.memory.upper_bound(address);
    if (after == state.memory.begin())
        return nullptr;
    auto &[start, found] = *--after;
    return address + size <= start + found.size ? &found : nullptr;
}

/* It starts as NaN, and ends within 16 bytes of a page that always faults. */
CUresult allocate(CUdeviceptr *pointer, size_t size, space kind)
{
    NOT_IN_CAPTURE;
    if (!size)
        return INVALID_VALUE;
    size_t mapped = (size + PAGE - 1) / PAGE * PAGE + PAGE;
    void *mapping = counts_down(mock_cuda.allocations_until_failure)
                        ? MAP_FAILED
                        : mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    allocation a = {size,      static_cast<char *>(mapping), mapped, kind,
                    current(), ++state.allocations};
    mprotect(mapping, mapped - PAGE, PROT_READ | PROT_WRITE);
    char *start = a.mapping + mapped - PAGE - (size + 15) / 16 * 16;
    std::memset(start, 0xff, size);
    protect(a, PROT_NONE);
    state.memory[ *pointer = reinterpret_cast<CUdeviceptr>(start)] = a;
    mock_cuda.live_objects++;
    return CUDA_SUCCESS;
}

CUresult release(CUdeviceptr pointer)
{
    LOCKED;
    auto found = state.memory.find(pointer);
    if (found == state.memory.end())
        std::abort();
    munmap(found->second.mapping, found->second.mapped);
    state.memory.erase(found);
    mock_cuda.frees++;
    mock_cuda.live_objects--;
    return CUDA_SUCCESS;
}

void release_memory(CUcontext context)
{
    for (auto entry = state.memory.begin(); entry != state.memory.end();) {
        auto doomed = entry++;
        if (doomed->second.context == context)
            release(doomed->first);
    }
}

/* ---- Streams ---- */

/* The handles 1 and 2 are the legacy and the per-thread stream. */
CUstream resolve(CUstream stream)
{
    return reinterpret_cast<uintptr_t>(stream) <= 2 ? &state.legacy[current()->ordinal] : stream;
}

void run_until(CUstream stream, uint64_t position)
{
    if (stream->done >= position)
        return;
    std::fenv_t callers;
    std::fegetenv(&callers);
    std::fesetenv(FE_DFL_ENV);
    for (auto &entry : state.memory)
        protect(entry.second, PROT_READ | PROT_WRITE);
    for (; stream->done < position; stream->done++, stream->work.pop_front())
        if (!mock_cuda.failed)
            stream->work.front()();
    for (auto &entry : state.memory)
        protect(entry.second, PROT_NONE);
    std::fesetenv(&callers);
}

uint64_t end_of(CUstream stream)
{
    return stream->done + stream->work.size();
}

CUresult enqueue(CUstream stream, std::function<void()> work)
{
    IN_CONTEXT;
    if (resolve(stream)->context != current())
        return INVALID_HANDLE;
    resolve(stream)->work.emplace_back([work = std::move(work)] {
        if (!(mock_cuda.failed = counts_down(mock_cuda.work_until_failure)))
            work();
    });
    return CUDA_SUCCESS;
}

template <typename T> CUresult fill(CUdeviceptr to, T value, size_t count, CUstream stream)
{
    LOCKED;
    if (!find(to, count * sizeof value) || to % sizeof value)
        return INVALID_VALUE;
    return enqueue(stream, [=] { std::fill_n(reinterpret_cast<T *>(to), count, value); });
}

bool waits_are_removed(CUstream stream)
{
    const char *which = std::getenv("MOCK_CUDA_NO_WAITS");
    return which && which == std::string(stream->is_private ? "private" : "caller");
}

} // namespace

#define DECLARE(name, parameters) EXPORT CUresult cu##name parameters;
GSQ_CUDA_FUNCTIONS(DECLARE)

/* ---- Devices and contexts ---- */

CUresult cuInit(unsigned flags)
{
    mock_cuda.initialised = true;
    return flags ? INVALID_VALUE : CUresult{CUDA_SUCCESS};
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "the mock driver refused";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    LOCKED;
    *device = ordinal;
    return static_cast<size_t>(ordinal) < DEVICES ? CUresult{CUDA_SUCCESS} : INVALID_DEVICE;
}

CUresult cuDeviceGetCount(int *count)
{
    LOCKED;
    *count = DEVICES;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice)
{
    std::snprintf(name, static_cast<size_t>(size), "mock GPU");
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    LOCKED;
    *context = &state.contexts[device];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice)
{
    return CUDA_SUCCESS;
}

/* Streams and events are dead afterwards, though the mock does not notice their use. */
EXPORT CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    LOCKED;
    release_memory(&state.contexts[device]);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    LOCKED;
    *context = current();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    IN_CONTEXT;
    *device = current()->ordinal;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    context_stack[context_depth] = context;
    return CUDA_SUCCESS;
}

/* It can allocate, but has no default stream of its own. */
EXPORT CUresult cuCtxCreate(CUcontext *context, void *, int, unsigned, CUdevice device)
{
    return cuCtxSetCurrent(*context = new CUctx_st{device});
}

EXPORT CUresult cuCtxDestroy(CUcontext context)
{
    LOCKED;
    release_memory(context);
    delete context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    if (!context)
        return INVALID_CONTEXT;
    context_stack[++context_depth] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    *context = context_stack[context_depth--];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
    IN_CONTEXT;
    *least = 0;
    *greatest = -5;
    return CUDA_SUCCESS;
}

/* ---- Memory ---- */

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *which, void **values,
                                CUdeviceptr pointer)
{
    LOCKED;
    if (mock_cuda.failed)
        return ILLEGAL_ADDRESS;
    const allocation *a = find(pointer);
    for (unsigned i = 0; i < count; i++) {
        auto give = [&](auto value) {
            *static_cast<decltype(value) *>(values[i]) = a ? value : decltype(value){};
        };
        switch (which[i]) {
        case CU_POINTER_ATTRIBUTE_CONTEXT: give(a && a->has_context ? a->context : nullptr); break;
        case CU_POINTER_ATTRIBUTE_BUFFER_ID: give(a ? a->id : 0); break;
        case CU_POINTER_ATTRIBUTE_IS_MANAGED: give(int{a && a->kind == space::managed}); break;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: give(a ? a->context->ordinal : 0); break;
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
            give(int{a && a->kind == space::pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE});
            break;
        default: return INVALID_VALUE;
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    LOCKED;
    const allocation *a = find(reinterpret_cast<CUdeviceptr>(address));
    if (!a || !a->is_virtual)
        return INVALID_VALUE;
    *handle = a->id;
    mock_cuda.live_objects++;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle)
{
    LOCKED;
    mock_cuda.live_objects--;
    return CUDA_SUCCESS;
}

/* The handle is only the type of location, which is the third int of the properties. */
EXPORT CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t, const int *properties,
                            uint64_t)
{
    *handle = static_cast<CUmemGenericAllocationHandle>(properties[2]);
    return CUDA_SUCCESS;
}

EXPORT CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t, CUdeviceptr,
                                    uint64_t)
{
    return allocate(address, size, space::device);
}

EXPORT CUresult cuMemMap(CUdeviceptr address, size_t, size_t, CUmemGenericAllocationHandle handle,
                         uint64_t)
{
    LOCKED;
    allocation *a = find(address);
    a->kind = handle == LOCATION_DEVICE ? space::device : space::pinned;
    a->is_virtual = true;
    a->has_context = false;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuMemSetAccess(CUdeviceptr address, size_t, const int *location, size_t)
{
    LOCKED;
    if (*location != LOCATION_DEVICE) {
        protect(*find(address), PROT_READ | PROT_WRITE);
        find(address)->host_has_access = true;
    }
    return CUDA_SUCCESS;
}

EXPORT CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t size, CUstream)
{
    LOCKED;
    CUresult result = allocate(pointer, size, space::device);
    if (result == CUDA_SUCCESS)
        find(*pointer)->has_context = false;
    return result;
}

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t size)
{
    return allocate(pointer, size, space::device);
}

EXPORT CUresult cuMemAllocManaged(CUdeviceptr *pointer, size_t size, unsigned)
{
    return allocate(pointer, size, space::managed);
}

CUresult cuMemFree(CUdeviceptr pointer)
{
    return release(pointer);
}

CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned)
{
    CUdeviceptr address = 0;
    CUresult result = allocate(&address, size, space::pinned);
    *pointer = reinterpret_cast<void *>(address);
    return result;
}

CUresult cuMemFreeHost(void *pointer)
{
    return release(reinterpret_cast<CUdeviceptr>(pointer));
}

/* Pageable memory too is touched late: the documentation only says that it "might" be waited for.
 */
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    LOCKED;
    const allocation *target = find(to), *source = find(from);
    if ((target && !find(to, size)) || (source && !find(from, size)) ||
        (to < from + size && from < to + size))
        return INVALID_VALUE;
    if ((target && target->kind != space::pinned) != (source && source->kind != space::pinned))
        mock_cuda.copied_bytes += size;
    return enqueue(stream, [=] {
        std::memcpy(reinterpret_cast<void *>(to), reinterpret_cast<void *>(from), size);
    });
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream)
{
    return fill(to, value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream)
{
    return fill(to, value, count, stream);
}

/* ---- Streams and events ---- */

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
    IN_CONTEXT;
    if (flags != CU_STREAM_NON_BLOCKING)
        return INVALID_VALUE;
    state.streams.insert(*stream = new CUstream_st{current(), priority != 0, {}, 0});
    mock_cuda.live_objects++;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
    LOCKED;
    run_until(stream, end_of(stream));
    state.streams.erase(stream);
    delete stream;
    mock_cuda.live_objects--;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    IN_CONTEXT;
    *status = resolve(stream)->capturing;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuStreamBeginCapture(CUstream stream, int)
{
    LOCKED;
    state.captures++;
    stream->capturing = true;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuStreamEndCapture(CUstream stream, void **)
{
    LOCKED;
    state.captures--;
    stream->capturing = false;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    std::swap(*mode, capture_mode);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    NOT_IN_CAPTURE;
    run_until(resolve(stream), end_of(resolve(stream)));
    return mock_cuda.failed ? ILLEGAL_ADDRESS : CUresult{CUDA_SUCCESS};
}

CUresult cuEventCreate(CUevent *event, unsigned)
{
    IN_CONTEXT;
    *event = new CUevent_st{current(), nullptr, 0, 0};
    state.events.insert(*event);
    mock_cuda.live_objects++;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    LOCKED;
    state.events.erase(event);
    delete event;
    mock_cuda.live_objects--;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    IN_CONTEXT;
    if (event->context != resolve(stream)->context)
        return INVALID_HANDLE;
    *event = {event->context, resolve(stream), end_of(resolve(stream)), 0};
    return CUDA_SUCCESS;
}

/* Work happens only for a caller who keeps asking. */
CUresult cuEventQuery(CUevent event)
{
    NOT_IN_CAPTURE;
    CUstream stream = event->stream;
    if (!state.streams.count(stream) || waits_are_removed(stream))
        return CUDA_SUCCESS;
    if (stream->done < event->position && event->queries++ < 3)
        return CUDA_ERROR_NOT_READY;
    run_until(stream, event->position);
    return mock_cuda.failed ? ILLEGAL_ADDRESS : CUresult{CUDA_SUCCESS};
}

/* ---- Kernels ---- */

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    IN_CONTEXT;
    if (counts_down(mock_cuda.allocations_until_failure))
        return CUDA_ERROR_OUT_OF_MEMORY;
    *module = reinterpret_cast<CUmodule>(current());
    mock_cuda.live_objects += image != nullptr;
    return image ? CUresult{CUDA_SUCCESS} : INVALID_VALUE;
}

CUresult cuModuleUnload(CUmodule)
{
    LOCKED;
    mock_cuda.live_objects--;
    return CUDA_SUCCESS;
}

static void *own_symbol(const char *name)
{
    static void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return dlsym(self, name);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule, const char *name)
{
    *function = static_cast<CUfunction>(own_symbol(name));
    return *function ? CUresult{CUDA_SUCCESS} : NOT_FOUND;
}

/* The emulator could read any of the host's memory, but a GPU only what is pinned for it. */
static void check_reach(const gsq_gpu_task &task)
{
    const void *pointers[] = {task.input,
                              task.residual,
                              task.encoding,
                              task.output,
                              task.term_counts[0] ? task.terms[0] : nullptr,
                              task.term_counts[1] ? task.terms[1] : nullptr};
    for (const void *pointer : pointers) {
        if (pointer && task.n && !find(reinterpret_cast<CUdeviceptr>(pointer))) {
            std::fputs("mock driver: a kernel was given pageable memory\n", stderr);
            std::abort();
        }
    }
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra)
{
    LOCKED;
    void *argument = *static_cast<void **>(parameters[0]);
    if (!grid_x || !grid_y || grid_y > 65535 || grid_z * block_y * block_z != 1 || shared_bytes ||
        block_x != GSQ_GPU_THREADS || extra || !find(reinterpret_cast<CUdeviceptr>(argument)))
        return INVALID_VALUE;
    mock_cuda.launches++;
    return enqueue(stream, [=] {
        std::for_each_n(static_cast<const gsq_gpu_task *>(argument), grid_x, check_reach);
        if (!mock_cuda.skips_kernels)
            emulator_launch(reinterpret_cast<void (*)(void *)>(function), {grid_x, grid_y},
                            argument);
    });
}

EXPORT CUresult cuGetProcAddress(const char *name, void **function, int, uint64_t)
{
    *function = own_symbol(name);
    return *function ? CUresult{CUDA_SUCCESS} : NOT_FOUND;
}
