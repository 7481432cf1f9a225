/* The CUDA driver, found at run time, and what it says about a pointer. Thread-safe. */
#ifndef GSQ_GPU_DRIVER_H
#define GSQ_GPU_DRIVER_H

#include "gpu/cuda.h"

#include <gradsqueeze/types.h>

#include <stdbool.h>

typedef void (*gsq_cuda_function)(void);

typedef struct {
#define GSQ_CUDA_MEMBER(name, parameters) CUresult(*name) parameters;
    GSQ_CUDA_FUNCTIONS(GSQ_CUDA_MEMBER)
    bool complete; /* a driver from before CUDA 11.4 has only PointerGetAttributes */
} gsq_cuda;

/* NULL unless the program has loaded the driver. This neither loads nor initialises it. */
const gsq_cuda *gsq_cuda_driver(void);

/* For tools, which have no program to do it: loads and initialises the driver. */
gsq_status gsq_cuda_start(const gsq_cuda **cuda);

/* Any other function of a complete driver, such as "cuMemAllocManaged"; or NULL. */
gsq_cuda_function gsq_cuda_find(const char *name);

/* Turns a result into a status, and a message that begins with `what`. */
gsq_status gsq_cuda_check(CUresult result, const char *what);

typedef enum {
    GSQ_MEMORY_HOST, /* pinned or not */
    GSQ_MEMORY_DEVICE,
    GSQ_MEMORY_MANAGED,
    GSQ_MEMORY_LOST,      /* not the CPU's, and the driver has failed and cannot say whose */
    GSQ_MEMORY_UNREADABLE /* on the host, but cuMemCreate's and not mapped for the CPU */
} gsq_memory_kind;

typedef struct {
    gsq_memory_kind kind;
    int ordinal;                   /* of the device */
    CUcontext context;             /* NULL if it came from a pool or from cuMemCreate */
    unsigned long long allocation; /* a number that no other allocation ever has, or 0 */
} gsq_location;

gsq_location gsq_locate(const void *pointer);

/* For all that runs on the CPU only: fails unless that can reach the memory. */
gsq_status gsq_need_cpu_access(const void *pointer, const char *what);

#endif
