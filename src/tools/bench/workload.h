/* What one call reduces: named tensors, laid end to end in one buffer. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include <gradsqueeze/types.h>

#include <stdbool.h>

typedef enum { WORKLOAD_MODEL, WORKLOAD_COUNT, WORKLOAD_BYTES, WORKLOAD_TENSORS } workload_kind;

typedef struct {
    char title[64];
    workload_kind kind;
    bool nonblocking; /* each tensor has a request of its own */
    gsq_dtype dtype;
    gsq_tensor *tensors;
    size_t n;
    size_t count, bytes; /* of all tensors together */
    /* A call too short to time alone is repeated, each time on its own copy of the buffer. */
    size_t batch;
    char *buffer;
    size_t selected; /* copy */
    /* With --gpu, reductions work on a twin of the buffer. Plain ones pass through `pinned`. */
    char *gpu_buffer, *pinned;
} workload;

typedef struct {
    const char *name;
    void (*add_tensors)(workload *w, const char *prefix); /* of their names */
} network;

typedef struct {
    workload_kind kind;
    const network *model;
    size_t tensors, size;
    bool nonblocking;
} workload_spec;

void workload_create(workload *w, const workload_spec *spec, gsq_dtype dtype, size_t scale);
void workload_use_gpu(workload *w);
void workload_destroy(workload *w);

/* Appends a tensor whose shape ends at the first 0. */
void workload_add(workload *w, const size_t *shape, const char *name_format, ...)
    __attribute__((format(printf, 3, 4)));

/* Point the tensors at one copy of the buffer, and return that copy: on the host, or where it is
 * reduced. */
void *workload_select(workload *w, size_t copy);
void *workload_select_for_call(workload *w, size_t copy);

/* Take the selected copy to where it is reduced, and back to the host. */
void workload_upload(workload *w);
void workload_download(workload *w);

size_t tensor_count(const gsq_tensor *tensor);

#endif
