#include "workload.h"

#include "base/numbers.h"
#include "element.h"
#include "gpu.h"
#include "job.h"

#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

enum { NAME_BYTES = 96, BATCH_BYTES = 1 << 20, BATCH_TENSORS = 1000 };

size_t tensor_count(const gsq_tensor *tensor)
{
    size_t count = 1;
    for (int i = 0; i < tensor->ndim; i++)
        count *= tensor->shape[i];
    return count;
}

void workload_add(workload *w, const size_t *shape, const char *name_format, ...)
{
    if ((w->n & (w->n - 1)) == 0) { /* full at every power of two */
        gsq_tensor *grown = job_allocate(2 * w->n, sizeof *grown);
        for (size_t i = 0; i < w->n; i++)
            grown[i] = w->tensors[i];
        free(w->tensors);
        w->tensors = grown;
    }
    char *name = job_allocate(NAME_BYTES, 1);
    va_list arguments;
    va_start(arguments, name_format);
    vsnprintf(name, NAME_BYTES, name_format, arguments);
    va_end(arguments);

    gsq_tensor tensor = {.name = name, .dtype = w->dtype};
    for (; shape[tensor.ndim]; tensor.ndim++)
        tensor.shape[tensor.ndim] = shape[tensor.ndim];
    w->tensors[w->n++] = tensor;
    w->count += tensor_count(&tensor);
}

static void add_tensors(workload *w, const workload_spec *spec, size_t scale)
{
    if (spec->kind == WORKLOAD_MODEL) {
        for (size_t copy = 0; copy < scale; copy++) {
            char prefix[32] = ""; /* so that the copies' names differ */
            if (copy > 0)
                snprintf(prefix, sizeof prefix, "copy%zu.", copy);
            spec->model->add_tensors(w, prefix);
        }
        if (scale == 1)
            snprintf(w->title, sizeof w->title, "%s", spec->model->name);
        else
            snprintf(w->title, sizeof w->title, "%s x %zu", spec->model->name, scale);
    } else if (spec->kind == WORKLOAD_TENSORS) {
        for (size_t i = 0; i < spec->tensors; i++)
            workload_add(w, (size_t[]){spec->size, 0}, "tensor.%zu", i);
        snprintf(w->title, sizeof w->title, "%zux%zu%s", spec->tensors, spec->size,
                 spec->nonblocking ? " as requests" : "");
    } else {
        size_t unit = spec->kind == WORKLOAD_BYTES ? gsq_dtype_size(w->dtype) : 1;
        workload_add(w, (size_t[]){gsq_div_up(spec->size, unit), 0}, "buffer");
        snprintf(w->title, sizeof w->title, "buffer");
    }
}

/* Memory is handed out lazily, so without this an oversized run would be killed half way. */
static void refuse_if_too_large(const workload *w)
{
    int neighbours;
    MPI_Comm_size(job.host, &neighbours);
    double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    if (job_max((double)w->bytes * neighbours > memory) > 0)
        JOB_FAIL("'%s' takes %.1f GB on each rank, which is more than the hosts' memory holds",
                 w->title, (double)w->bytes / 1e9);
}

void workload_create(workload *w, const workload_spec *spec, gsq_dtype dtype, size_t scale)
{
    *w = (workload){.kind = spec->kind, .nonblocking = spec->nonblocking, .dtype = dtype};
    add_tensors(w, spec, scale);
    w->bytes = w->count * gsq_dtype_size(dtype);
    refuse_if_too_large(w);
    w->batch = gsq_max(1, gsq_min(BATCH_BYTES / w->bytes, BATCH_TENSORS / w->n));
    w->buffer = job_allocate(w->batch, w->bytes);
}

void workload_use_gpu(workload *w)
{
    w->gpu_buffer = gpu_allocate(w->batch * w->bytes);
    w->pinned = gpu_allocate_pinned(w->bytes);
}

void workload_destroy(workload *w)
{
    if (w->gpu_buffer) {
        gpu_free(w->gpu_buffer);
        gpu_free_pinned(w->pinned);
    }
    for (size_t i = 0; i < w->n; i++)
        free((char *)w->tensors[i].name);
    free(w->tensors);
    free(w->buffer);
}

static void *point_at(workload *w, char *buffer, size_t copy)
{
    char *at = buffer + copy * w->bytes;
    w->selected = copy;
    for (size_t i = 0; i < w->n; i++) {
        w->tensors[i].data = at;
        at += tensor_count(&w->tensors[i]) * gsq_dtype_size(w->dtype);
    }
    return w->tensors[0].data;
}

void *workload_select(workload *w, size_t copy)
{
    return point_at(w, w->buffer, copy);
}

void *workload_select_for_call(workload *w, size_t copy)
{
    return point_at(w, w->gpu_buffer ? w->gpu_buffer : w->buffer, copy);
}

void workload_upload(workload *w)
{
    size_t at = w->selected * w->bytes;
    if (w->gpu_buffer)
        gpu_copy(w->gpu_buffer + at, w->buffer + at, w->bytes);
}

void workload_download(workload *w)
{
    void *host = workload_select(w, w->selected);
    if (w->gpu_buffer)
        gpu_copy(host, w->gpu_buffer + w->selected * w->bytes, w->bytes);
}
