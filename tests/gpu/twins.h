/* Tensors that exist twice, on the host and on the GPU, with a context for each. The host's results
 * are the reference. */
#ifndef GSQ_TESTS_GPU_TWINS_H
#define GSQ_TESTS_GPU_TWINS_H

#include "gpu/program.h"
#include "support/job.h"

enum { MOST_TWINS = 8 };

typedef struct {
    gsq_context *host_context, *gpu_context;
    size_t count;
    gsq_tensor host[MOST_TWINS], gpu[MOST_TWINS];
    bool on_gpu[MOST_TWINS]; /* else the second is in host memory too */
    float scale;             /* of the inputs; 1 at first */
    int step;
} twins;

twins twins_open(layout where, const char *options);
void twins_close(twins *t);

/* A matrix, or with a width of 0 a vector. It is aligned for its elements only. */
void twins_add(twins *t, const char *name, gsq_dtype dtype, size_t rows, size_t width, bool on_gpu);

size_t tensor_bytes(const gsq_tensor *tensor);

/* Gives the first of each pair the next step's input; then, the second a copy of the first. */
void twins_fill(twins *t);
void twins_upload(twins *t);

/* Reduces both lists, and asserts that they then hold the same bytes. */
void twins_reduce(twins *t, gsq_op op);
void twins_assert_equal(const twins *t);

/* So many times: fill, upload and reduce. */
void twins_run(twins *t, int steps, gsq_op op);

void twins_assert_memory(const twins *t, const char *name, const char *memory);

#endif
