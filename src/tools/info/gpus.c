#include "tools/info/gpus.h"

#include "base/error.h"
#include "gpu/selftest.h"

static void describe_gpu(FILE *out, const gsq_cuda *cuda, int ordinal)
{
    char name[128] = "unnamed";
    CUdevice device;
    if (cuda->DeviceGet(&device, ordinal) == CUDA_SUCCESS)
        cuda->DeviceGetName(name, sizeof name, device);
    fprintf(out, "  GPU %d: %s, ", ordinal, name);

    gsq_gpu *gpu;
    if (gsq_gpu_open(&(gsq_location){GSQ_MEMORY_DEVICE, ordinal, NULL, 0}, &gpu) != GSQ_OK) {
        fprintf(out, "not usable: %s\n", gsq_last_error());
        return;
    }
    if (gsq_gpu_start_kernels(gpu) == GSQ_OK)
        fputs("usable: the kernels pass their known-answer test\n", out);
    else
        fprintf(out, "%s: %s\n",
                gsq_gpu_has_failed(gpu) ? "not usable" : "usable only through host memory",
                gsq_last_error());
    gsq_gpu_close(gpu);
}

static gsq_status count_gpus(const gsq_cuda **cuda, int *count)
{
    GSQ_TRY(gsq_cuda_start(cuda));
    GSQ_TRY(gsq_cuda_check((*cuda)->DeviceGetCount(count), "cannot count the GPUs"));
    return *count ? GSQ_OK : GSQ_FAIL(GSQ_ERR_DEVICE, "the CUDA driver sees no GPU");
}

void describe_gpus(FILE *out)
{
    const gsq_cuda *cuda = NULL;
    int count = 0;
    if (count_gpus(&cuda, &count) != GSQ_OK)
        fprintf(out, "  GPU: none usable: %s\n", gsq_last_error());
    for (int ordinal = 0; ordinal < count; ordinal++)
        describe_gpu(out, cuda, ordinal);
}
