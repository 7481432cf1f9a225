/* The kernels in gpu/kernels.cu, each without its prefix gsq_. */
#ifndef GSQ_GPU_KERNEL_LIST_H
#define GSQ_GPU_KERNEL_LIST_H

/* gpu/block.c says which format each one takes. */
#define GSQ_GPU_BLOCK_KERNELS(X, stage)                                                            \
    X(stage##_bf16)                                                                                \
    X(stage##_fp16)                                                                                \
    X(stage##_int8)                                                                                \
    X(stage##_int4)                                                                                \
    X(stage##_onebit)                                                                              \
    X(stage##_rot05)                                                                               \
    X(stage##_rot1)                                                                                \
    X(stage##_rot2)                                                                                \
    X(stage##_rot4)

#define GSQ_GPU_KERNELS(X)                                                                         \
    GSQ_GPU_BLOCK_KERNELS(X, encode)                                                               \
    GSQ_GPU_BLOCK_KERNELS(X, decode)                                                               \
    X(largest)                                                                                     \
    X(copy)

#define GSQ_GPU_KERNEL_ENUMERATOR(name) GSQ_KERNEL_##name,
typedef enum { GSQ_GPU_KERNELS(GSQ_GPU_KERNEL_ENUMERATOR) GSQ_KERNELS } gsq_gpu_kernel;

/* The kernels as a fat binary; NULL in a build without nvcc. */
const void *gsq_gpu_image(void);

#endif
