/* This rank's GPU, for --gpu. A failure aborts the job. */
#ifndef BENCH_GPU_H
#define BENCH_GPU_H

#include <stddef.h>

/* Collective. The ranks of a host take its GPUs in turn. Stops the job if any rank has none. */
void gpu_start(void);
const char *gpu_name(void);

void *gpu_allocate(size_t bytes);
void gpu_free(void *memory);
void *gpu_allocate_pinned(size_t bytes);
void gpu_free_pinned(void *memory);

/* In either direction. Returns when the bytes have arrived. */
void gpu_copy(void *to, const void *from, size_t bytes);

#endif
