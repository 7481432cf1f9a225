#include "gpu/twins.h"

#include "base/tensor.h"
#include "kernels/array.h"

twins twins_open(layout where, const char *options)
{
    cuda_use(0);
    twins t = {.scale = 1, .host_context = job_open(where, "%s", options)};
    t.gpu_context = job_open(where, "%s", options);
    return t;
}

void twins_close(twins *t)
{
    job_close(t->host_context);
    job_close(t->gpu_context);
    for (size_t i = 0; i < t->count; i++) {
        char *second = (char *)t->gpu[i].data - gsq_dtype_size(t->gpu[i].dtype);
        (t->on_gpu[i] ? cuda_free : free)(second);
        free(t->host[i].data);
    }
}

static size_t count_of(const gsq_tensor *tensor)
{
    return tensor->shape[0] * (tensor->ndim == 2 ? tensor->shape[1] : 1);
}

size_t tensor_bytes(const gsq_tensor *tensor)
{
    return count_of(tensor) * gsq_dtype_size(tensor->dtype);
}

void twins_add(twins *t, const char *name, gsq_dtype dtype, size_t rows, size_t width, bool on_gpu)
{
    ck_assert_uint_lt(t->count, MOST_TWINS);
    gsq_tensor tensor = {
        .name = name, .dtype = dtype, .ndim = width ? 2 : 1, .shape = {rows, width}};
    size_t bytes = tensor_bytes(&tensor), shift = gsq_dtype_size(dtype);
    t->host[t->count] = t->gpu[t->count] = tensor;
    t->host[t->count].data = job_alloc(bytes, 1);
    t->gpu[t->count].data =
        (char *)(on_gpu ? cuda_alloc(shift + bytes) : job_alloc(shift + bytes, 1)) + shift;
    t->on_gpu[t->count++] = on_gpu;
}

/* Of every four rows one is small, and one is zero. */
void twins_fill(twins *t)
{
    static const float row_scales[] = {1, 1e-3F, 1, 0};
    for (const gsq_tensor *tensor = t->host; tensor < t->host + t->count; tensor++) {
        size_t n = count_of(tensor);
        float *values = job_inputs(t->step++, n);
        for (size_t i = 0; i < n; i++)
            values[i] *= t->scale * (tensor->ndim == 2 ? row_scales[i / tensor->shape[1] % 4] : 1);
        gsq_array_kernels_for(GSQ_SIMD_SCALAR)->narrow(n, values, 1, tensor->dtype, tensor->data);
        free(values);
    }
}

void twins_upload(twins *t)
{
    for (size_t i = 0; i < t->count; i++)
        cuda_copy(t->gpu[i].data, t->host[i].data, tensor_bytes(&t->host[i]));
}

void twins_assert_equal(const twins *t)
{
    for (size_t i = 0; i < t->count; i++) {
        size_t bytes = tensor_bytes(&t->host[i]), at = 0;
        const char *expected = t->host[i].data;
        char *actual = job_alloc(bytes, 1);
        cuda_copy(actual, t->gpu[i].data, bytes);
        while (at < bytes && actual[at] == expected[at])
            at++;
        ck_assert_msg(at == bytes, "tensor %zu differs from the host's at byte %zu of %zu", i, at,
                      bytes);
        free(actual);
    }
}

void twins_reduce(twins *t, gsq_op op)
{
    assert_ok(gsq_allreduce_many(t->host_context, t->host, t->count, op));
    assert_ok(gsq_allreduce_many(t->gpu_context, t->gpu, t->count, op));
    twins_assert_equal(t);
}

void twins_run(twins *t, int steps, gsq_op op)
{
    while (steps--) {
        twins_fill(t);
        twins_upload(t);
        twins_reduce(t, op);
    }
}

void twins_assert_memory(const twins *t, const char *name, const char *memory)
{
    gsq_tensor_stats stats = job_tensor_stats(t->gpu_context, name);
    ck_assert_msg(strcmp(stats.memory, memory) == 0, "'%s' was %s (%s), not %s", name, stats.memory,
                  stats.staged_because, memory);
}
