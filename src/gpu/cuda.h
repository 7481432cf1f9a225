/* The part of the CUDA driver's interface that the library uses, as of CUDA 11.4, so that building
 * needs no CUDA header. tests/gpu/declarations.sh compares it with NVIDIA's. */
#ifndef GSQ_GPU_CUDA_H
#define GSQ_GPU_CUDA_H

#include <stddef.h>
#include <stdint.h>

enum { GSQ_CUDA_VERSION = 11040 };

#define GSQ_CUDA_CONSTANTS(X)                                                                      \
    X(CUDA_SUCCESS, 0)                                                                             \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                 \
    X(CUDA_ERROR_NOT_INITIALIZED, 3)                                                               \
    X(CUDA_ERROR_NOT_READY, 600)                                                                   \
    X(CU_POINTER_ATTRIBUTE_CONTEXT, 1)                                                             \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                                         \
    X(CU_POINTER_ATTRIBUTE_BUFFER_ID, 7)                                                           \
    X(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)                                                          \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                                      \
    X(CU_MEMORYTYPE_HOST, 1)                                                                       \
    X(CU_MEMORYTYPE_DEVICE, 2)                                                                     \
    X(CU_MEMHOSTALLOC_DEVICEMAP, 2)                                                                \
    X(CU_STREAM_NON_BLOCKING, 1)                                                                   \
    X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                                                            \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                           \
    X(CU_EVENT_DISABLE_TIMING, 2)

#ifndef CUDA_VERSION
#define GSQ_CUDA_ENUMERATOR(name, value) name = (value),
enum { GSQ_CUDA_CONSTANTS(GSQ_CUDA_ENUMERATOR) };
typedef unsigned CUresult, CUpointer_attribute, CUstreamCaptureStatus, CUstreamCaptureMode;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr, CUmemGenericAllocationHandle;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
#endif

/* Each is cuNAME, and returns a CUresult. */
#define GSQ_CUDA_FUNCTIONS(X)                                                                      \
    X(Init, (unsigned flags))                                                                      \
    X(GetErrorString, (CUresult error, const char **text))                                         \
    X(DeviceGet, (CUdevice * device, int ordinal))                                                 \
    X(DeviceGetCount, (int *count))                                                                \
    X(DeviceGetName, (char *name, int size, CUdevice device))                                      \
    X(DevicePrimaryCtxRetain, (CUcontext * context, CUdevice device))                              \
    X(DevicePrimaryCtxRelease, (CUdevice device))                                                  \
    X(CtxGetCurrent, (CUcontext * context))                                                        \
    X(CtxGetDevice, (CUdevice * device))                                                           \
    X(CtxSetCurrent, (CUcontext context))                                                          \
    X(CtxPushCurrent, (CUcontext context))                                                         \
    X(CtxPopCurrent, (CUcontext * context))                                                        \
    X(CtxGetStreamPriorityRange, (int *least, int *greatest))                                      \
    X(PointerGetAttributes,                                                                        \
      (unsigned count, CUpointer_attribute *which, void **values, CUdeviceptr pointer))            \
    X(MemRetainAllocationHandle, (CUmemGenericAllocationHandle * handle, void *address))           \
    X(MemRelease, (CUmemGenericAllocationHandle handle))                                           \
    X(MemAlloc, (CUdeviceptr * pointer, size_t size))                                              \
    X(MemFree, (CUdeviceptr pointer))                                                              \
    X(MemHostAlloc, (void **pointer, size_t size, unsigned flags))                                 \
    X(MemFreeHost, (void *pointer))                                                                \
    X(MemcpyAsync, (CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream))               \
    X(MemsetD16Async, (CUdeviceptr to, unsigned short value, size_t count, CUstream stream))       \
    X(MemsetD32Async, (CUdeviceptr to, unsigned value, size_t count, CUstream stream))             \
    X(StreamCreateWithPriority, (CUstream * stream, unsigned flags, int priority))                 \
    X(StreamDestroy, (CUstream stream))                                                            \
    X(StreamIsCapturing, (CUstream stream, CUstreamCaptureStatus * status))                        \
    X(ThreadExchangeStreamCaptureMode, (CUstreamCaptureMode * mode))                               \
    X(StreamSynchronize, (CUstream stream))                                                        \
    X(EventCreate, (CUevent * event, unsigned flags))                                              \
    X(EventDestroy, (CUevent event))                                                               \
    X(EventRecord, (CUevent event, CUstream stream))                                               \
    X(EventQuery, (CUevent event))                                                                 \
    X(ModuleLoadData, (CUmodule * module, const void *image))                                      \
    X(ModuleUnload, (CUmodule module))                                                             \
    X(ModuleGetFunction, (CUfunction * function, CUmodule module, const char *name))               \
    X(LaunchKernel, (CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,       \
                     unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,  \
                     CUstream stream, void **parameters, void **extra))

#endif
