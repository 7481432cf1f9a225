/* What a CUDA program does, for tests: on the mock driver or, with GSQ_TEST_GPU=real, on a GPU.
 * Free of Check and MPI. Any failure ends the process. */
#ifndef GSQ_TESTS_GPU_PROGRAM_H
#define GSQ_TESTS_GPU_PROGRAM_H

#include "gpu/device.h"
#include "gpu/mock/controls.h"

/* Loads the driver, if need be, and leaves it uninitialised. NULL on a real GPU. */
mock_cuda_controls *cuda_mock(void);

/* Initialises the driver, and makes a device's primary context current. */
const gsq_cuda *cuda_use(int ordinal);

#define CUDA_MUST(call) cuda_must(call, #call)
void cuda_must(CUresult result, const char *what);

/* Calls a function that the library's table lacks: CUDA_CALL(cuFoo, (int, void *), 1, NULL). */
#define CUDA_CALL(name, parameters, ...)                                                           \
    cuda_must(((CUresult(*) parameters)gsq_cuda_find(#name))(__VA_ARGS__), #name)

void *cuda_alloc(size_t bytes);
void cuda_free(void *memory);

/* On the legacy stream, and waited for. */
void cuda_copy(void *to, const void *from, size_t bytes);
void *cuda_upload(const void *values, size_t bytes);

/* The library's hold on the current context, with tested kernels. */
gsq_gpu *cuda_open_gpu(void);

#endif
