#include "dropin/device.h"

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <string.h>

/* From the CUDA driver's interface. */
enum { CUDA_SUCCESS = 0, CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2, CU_MEMORYTYPE_HOST = 1 };

typedef void (*function)(void);

static int count_loads(struct dl_phdr_info *object, size_t size, void *loads)
{
    (void)size;
    *(unsigned long long *)loads = object->dlpi_adds;
    return 1;
}

/* Searching is slow, so it is repeated only when the process has loaded something new. */
static void *driver(void)
{
    static _Atomic(void *) found;
    static atomic_ullong searched_at;
    unsigned long long loads = 0;
    if (found || (dl_iterate_phdr(count_loads, &loads), loads == searched_at))
        return found;
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!library && dlsym(RTLD_DEFAULT, "cuPointerGetAttribute"))
        library = dlopen(NULL, RTLD_LAZY);
    dlerror();
    if (library)
        found = library;
    searched_at = loads;
    return library;
}

static function driver_function(const char *name)
{
    void *library = driver(), *symbol = library ? dlsym(library, name) : NULL;
    function found;
    memcpy((void *)&found, (void *)&symbol, sizeof found);
    return found;
}

/* The driver refuses a pointer that it knows nothing of. */
bool gsq_device_holds(const gsq_sum *sum)
{
    typedef int (*query)(void *value, int attribute, unsigned long long pointer);
    query ask = (query)driver_function("cuPointerGetAttribute");
    const void *buffers[] = {gsq_sum_input(sum), sum->recv};
    for (int i = 0; ask && i < 2; i++) {
        unsigned type = 0;
        if (ask(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (uintptr_t)buffers[i]) == CUDA_SUCCESS &&
            type > CU_MEMORYTYPE_HOST)
            return true;
    }
    return false;
}

void *gsq_device_context(void)
{
    int (*get)(void **) = (int (*)(void **))driver_function("cuCtxGetCurrent");
    void *context = NULL;
    return get && get(&context) == CUDA_SUCCESS ? context : NULL;
}

void gsq_device_use_context(void *context)
{
    int (*set)(void *) = context ? (int (*)(void *))driver_function("cuCtxSetCurrent") : NULL;
    if (set)
        set(context);
}
