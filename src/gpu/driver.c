#include "gpu/driver.h"

#include "base/error.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

static const char library_name[] = "libcuda.so.1";
static _Atomic(void *) library;
static gsq_cuda table;

static gsq_cuda_function as_function(void *symbol)
{
    gsq_cuda_function function;
    memcpy((void *)&function, (void *)&symbol, sizeof function);
    return function;
}

/* The symbol without a suffix keeps the four parameters that it had in CUDA 11. */
gsq_cuda_function gsq_cuda_find(const char *name)
{
    enum { LEGACY_STREAM = 1 };
    typedef CUresult (*finder)(const char *name, void **function, int version, uint64_t flags);
    finder find = (finder)as_function(dlsym(library, "cuGetProcAddress"));
    void *found = NULL;
    if (!find || find(name, &found, GSQ_CUDA_VERSION, LEGACY_STREAM) != CUDA_SUCCESS)
        return NULL;
    return as_function(found);
}

static void fill_table(void)
{
    table.complete = true;
#define FIND(name, parameters)                                                                     \
    table.name = (CUresult(*) parameters)gsq_cuda_find("cu" #name);                                \
    table.complete &= table.name != NULL;
    GSQ_CUDA_FUNCTIONS(FIND)
    /* Device memory must be recognised under any driver, if only to be refused. */
    table.PointerGetAttributes = (__typeof__(table.PointerGetAttributes))as_function(
        dlsym(library, "cuPointerGetAttributes"));
}

static int count_loads(struct dl_phdr_info *object, size_t size, void *loads)
{
    (void)size;
    *(unsigned long long *)loads = object->dlpi_adds;
    return 1;
}

/* Searching is slow, so it is repeated only when the process has loaded something new. */
static bool is_loaded(void)
{
    static atomic_ullong searched_at;
    unsigned long long loads = 0;
    if (library || (dl_iterate_phdr(count_loads, &loads), loads == searched_at))
        return library;
    void *found = dlopen(library_name, RTLD_LAZY | RTLD_NOLOAD);
    dlerror();
    if (found)
        library = found;
    searched_at = loads;
    return found;
}

const gsq_cuda *gsq_cuda_driver(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!is_loaded())
        return NULL;
    pthread_once(&once, fill_table);
    return table.PointerGetAttributes ? &table : NULL;
}

gsq_status gsq_cuda_start(const gsq_cuda **cuda)
{
    if (!dlopen(library_name, RTLD_LAZY))
        return GSQ_FAIL(GSQ_ERR_DEVICE, "there is no CUDA driver: %s", dlerror());
    if (!(*cuda = gsq_cuda_driver()) || !table.complete)
        return GSQ_FAIL(GSQ_ERR_DEVICE, "the CUDA driver is a stub, or older than CUDA 11.4");
    return gsq_cuda_check(table.Init(0), "cannot start the CUDA driver");
}

gsq_status gsq_cuda_check(CUresult result, const char *what)
{
    if (result == CUDA_SUCCESS)
        return GSQ_OK;
    const char *text = NULL;
    table.GetErrorString(result, &text);
    return GSQ_FAIL(result == CUDA_ERROR_OUT_OF_MEMORY ? GSQ_ERR_MEMORY : GSQ_ERR_DEVICE,
                    "%s: %s (CUDA error %u)", what, text ? text : "unknown", (unsigned)result);
}

/* The kernel can try to read it without a fault. */
static bool is_unreadable(const void *pointer)
{
    char byte;
    struct iovec to = {&byte, 1}, from = {(void *)pointer, 1};
    return process_vm_readv(getpid(), &to, 1, &from, 1, 0) < 0 && errno == EFAULT;
}

/* The driver calls that host memory whether or not cuMemSetAccess has mapped it for the CPU. */
static bool is_from_mem_create(const void *pointer)
{
    CUmemGenericAllocationHandle handle;
    if (!table.complete ||
        table.MemRetainAllocationHandle(&handle, (void *)pointer) != CUDA_SUCCESS)
        return false;
    table.MemRelease(handle);
    return true;
}

/* The query gives zeros for memory that it does not know. It fails while CUDA is not initialised,
 * and may also pass on the fault of an earlier kernel. */
gsq_location gsq_locate(const void *pointer)
{
    gsq_location at = {GSQ_MEMORY_HOST, 0, NULL, 0};
    unsigned type = 0, managed = 0;
    CUpointer_attribute which[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                   CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_BUFFER_ID};
    void *values[] = {&type, &managed, &at.ordinal, (void *)&at.context, &at.allocation};
    if (!pointer || !gsq_cuda_driver())
        return at;
    CUresult result =
        table.PointerGetAttributes(sizeof which / sizeof *which, which, values, (uintptr_t)pointer);
    if (result != CUDA_SUCCESS) {
        bool lost = result != CUDA_ERROR_NOT_INITIALIZED && is_unreadable(pointer);
        return (gsq_location){lost ? GSQ_MEMORY_LOST : GSQ_MEMORY_HOST, 0, NULL, 0};
    }
    if (managed)
        at.kind = GSQ_MEMORY_MANAGED;
    else if (type == CU_MEMORYTYPE_DEVICE)
        at.kind = GSQ_MEMORY_DEVICE;
    else if (type == CU_MEMORYTYPE_HOST && is_from_mem_create(pointer) && is_unreadable(pointer))
        at.kind = GSQ_MEMORY_UNREADABLE;
    return at;
}

gsq_status gsq_need_cpu_access(const void *pointer, const char *what)
{
    gsq_memory_kind kind = gsq_locate(pointer).kind;
    if (kind == GSQ_MEMORY_HOST || kind == GSQ_MEMORY_MANAGED)
        return GSQ_OK;
    return GSQ_FAIL(GSQ_ERR_ARGUMENT,
                    "%s is in CUDA memory that the CPU cannot reach, which only reductions take; "
                    "copy it to the host",
                    what);
}
