/* Stands for the CUDA driver. One address is device memory, and it knows nothing of any other. */
#include <gradsqueeze/types.h>

GSQ_API void *mock_device_memory;
GSQ_API int cuPointerGetAttribute(void *value, int attribute, unsigned long long pointer);

int cuPointerGetAttribute(void *value, int attribute, unsigned long long pointer)
{
    enum { SUCCESS = 0, INVALID_VALUE = 1, MEMORY_TYPE = 2, DEVICE = 2 };
    if (attribute != MEMORY_TYPE || pointer != (uintptr_t)mock_device_memory)
        return INVALID_VALUE;
    *(unsigned *)value = DEVICE;
    return SUCCESS;
}
