#include "gpu/cases.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_MIRRORS = 16, ALIGNMENT = 16 };

static struct {
    void *host;
    char *device;
    size_t bytes;
} mirrors[MOST_MIRRORS];
static size_t mirror_count;

static void must(gsq_status status)
{
    if (status == GSQ_OK)
        return;
    fprintf(stderr, "%s\n", gsq_last_error());
    _Exit(EXIT_FAILURE);
}

gsq_gpu *case_gpu(void)
{
    static gsq_gpu *gpu;
    if (!gpu) {
        cuda_use(0);
        gpu = cuda_open_gpu();
    }
    return gpu;
}

void *case_pinned(size_t bytes)
{
    static gsq_gpu_buffer buffer;
    must(gsq_gpu_reserve(case_gpu(), GSQ_PINNED, &buffer, bytes));
    return buffer.data;
}

void *case_mirror(void *host, size_t bytes)
{
    if (!host)
        return NULL;
    gsq_gpu *gpu = case_gpu();
    size_t shift = (uintptr_t)host % ALIGNMENT;
    char *device = (char *)cuda_alloc(shift + bytes) + shift;
    gsq_gpu_copy(gpu, device, host, bytes);
    mirrors[mirror_count].host = host;
    mirrors[mirror_count].device = device;
    mirrors[mirror_count++].bytes = bytes;
    return device;
}

void case_finish(void)
{
    for (size_t i = 0; i < mirror_count; i++)
        gsq_gpu_copy(case_gpu(), mirrors[i].host, mirrors[i].device, mirrors[i].bytes);
    must(gsq_gpu_finish(case_gpu()));
    for (; mirror_count; mirror_count--) {
        char *device = mirrors[mirror_count - 1].device;
        cuda_free(device - (uintptr_t)device % ALIGNMENT);
    }
}

const char *case_compare(const kernel_case *test)
{
    const char *fault = kernel_compare(test, GSQ_SIMD_NEON);
    return fault ? strstr(fault, "n = ") : NULL;
}
