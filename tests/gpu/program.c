#include "gpu/program.h"

#include "gpu/selftest.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Noreturn void give_up(const char *why)
{
    fprintf(stderr, "%s\n", why);
    _Exit(EXIT_FAILURE);
}

#ifdef GSQ_WITHOUT_NVCC
/* The mock has the kernels compiled in, so a build without nvcc can test them too. */
const void *gsq_gpu_image(void)
{
    return "";
}
#endif

mock_cuda_controls *cuda_mock(void)
{
    const char *which = getenv("GSQ_TEST_GPU"), *top = getenv("top_builddir");
    if (which && strcmp(which, "real") == 0)
        return NULL;
    char path[4096];
    snprintf(path, sizeof path, "%s/tests/gpu/mock/libcuda.so.1", top ? top : ".");
    void *mock = dlopen(path, RTLD_NOW);
    if (!mock)
        give_up(dlerror());
    return dlsym(mock, "mock_cuda");
}

void cuda_must(CUresult result, const char *what)
{
    if (gsq_cuda_check(result, what) != GSQ_OK)
        give_up(gsq_last_error());
}

const gsq_cuda *cuda_use(int ordinal)
{
    const gsq_cuda *cuda;
    CUdevice device;
    CUcontext context;
    cuda_mock();
    if (gsq_cuda_start(&cuda) != GSQ_OK)
        give_up(gsq_last_error());
    CUDA_MUST(cuda->DeviceGet(&device, ordinal));
    CUDA_MUST(cuda->DevicePrimaryCtxRetain(&context, device));
    CUDA_MUST(cuda->CtxSetCurrent(context));
    return cuda;
}

void *cuda_alloc(size_t bytes)
{
    CUdeviceptr memory;
    CUDA_MUST(gsq_cuda_driver()->MemAlloc(&memory, bytes ? bytes : 1));
    return (void *)(uintptr_t)memory;
}

void cuda_free(void *memory)
{
    CUDA_MUST(gsq_cuda_driver()->MemFree((uintptr_t)memory));
}

void cuda_copy(void *to, const void *from, size_t bytes)
{
    const gsq_cuda *cuda = gsq_cuda_driver();
    if (bytes)
        CUDA_MUST(cuda->MemcpyAsync((uintptr_t)to, (uintptr_t)from, bytes, NULL));
    CUDA_MUST(cuda->StreamSynchronize(NULL));
}

void *cuda_upload(const void *values, size_t bytes)
{
    void *memory = cuda_alloc(bytes);
    cuda_copy(memory, values, bytes);
    return memory;
}

gsq_gpu *cuda_open_gpu(void)
{
    gsq_gpu *gpu;
    void *memory = cuda_alloc(1);
    gsq_location location = gsq_locate(memory);
    if (gsq_gpu_open(&location, &gpu) != GSQ_OK || gsq_gpu_start_kernels(gpu) != GSQ_OK)
        give_up(gsq_last_error());
    cuda_free(memory);
    return gpu;
}
