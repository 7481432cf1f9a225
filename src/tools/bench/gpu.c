#include "gpu.h"

#include "base/error.h"
#include "gpu/driver.h"
#include "job.h"

static const gsq_cuda *cuda;
static char name[128];

static gsq_status open_gpu(void)
{
    static const char what[] = "cannot open a GPU";
    int count, place;
    CUdevice device;
    CUcontext context;
    MPI_Comm_rank(job.host, &place);
    GSQ_TRY(gsq_cuda_start(&cuda));
    GSQ_TRY(gsq_cuda_check(cuda->DeviceGetCount(&count), what));
    GSQ_TRY(gsq_cuda_check(cuda->DeviceGet(&device, count ? place % count : 0), what));
    GSQ_TRY(gsq_cuda_check(cuda->DeviceGetName(name, sizeof name, device), what));
    GSQ_TRY(gsq_cuda_check(cuda->DevicePrimaryCtxRetain(&context, device), what));
    return gsq_cuda_check(cuda->CtxSetCurrent(context), what);
}

void gpu_start(void)
{
    int failed = (int)-job_max(open_gpu() == GSQ_OK ? -job.ranks : -job.rank);
    if (failed == job.ranks)
        return;
    char reason[GSQ_ERROR_SIZE];
    snprintf(reason, sizeof reason, "%s", gsq_last_error());
    MPI_Bcast(reason, sizeof reason, MPI_CHAR, failed, MPI_COMM_WORLD);
    JOB_FAIL("--gpu: rank %d: %s", failed, reason);
}

const char *gpu_name(void)
{
    return name;
}

static void require(CUresult result, const char *what)
{
    if (gsq_cuda_check(result, what) != GSQ_OK)
        job_abort(gsq_last_error());
}

void *gpu_allocate(size_t bytes)
{
    CUdeviceptr memory = 0;
    require(cuda->MemAlloc(&memory, bytes), "cannot put this workload on the GPU");
    return (void *)(uintptr_t)memory;
}

void gpu_free(void *memory)
{
    require(cuda->MemFree((uintptr_t)memory), "cannot free GPU memory");
}

void *gpu_allocate_pinned(size_t bytes)
{
    void *memory = NULL;
    require(cuda->MemHostAlloc(&memory, bytes, 0), "cannot pin memory for this workload");
    return memory;
}

void gpu_free_pinned(void *memory)
{
    require(cuda->MemFreeHost(memory), "cannot free pinned memory");
}

void gpu_copy(void *to, const void *from, size_t bytes)
{
    static const char what[] = "cannot copy between host and GPU";
    require(cuda->MemcpyAsync((uintptr_t)to, (uintptr_t)from, bytes, NULL), what);
    require(cuda->StreamSynchronize(NULL), what);
}
