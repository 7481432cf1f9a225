#include "tensor/finite.h"

#include "base/numbers.h"
#include "base/tensor.h"
#include "tensor/values.h"

#include <math.h>

enum { JOB_ELEMENTS = 1 << 16 };

typedef struct {
    const gsq_item *item;
    const char *values;
    size_t count;
    atomic_bool found;
} search;

/* From the end, so that the start is in the cache for the pass that follows. */
static void search_job(void *argument, size_t index, size_t worker)
{
    search *s = argument;
    gsq_dtype dtype = s->item->buffers.dtype;
    size_t at = (gsq_div_up(s->count, JOB_ELEMENTS) - 1 - index) * JOB_ELEMENTS,
           n = gsq_min(JOB_ELEMENTS, s->count - at);
    const void *values = s->values + at * gsq_dtype_size(dtype);
    (void)worker;
    bool finite =
        dtype == GSQ_F64
            ? gsq_doubles_finite(n, values)
            : isfinite(gsq_array_kernels_for(s->item->view.simd)->largest(n, values, dtype));
    if (!finite)
        s->found = true;
}

static void run(search *s, gsq_workers *workers, float *probe)
{
    const gsq_item *item = s->item;
    size_t jobs = gsq_div_up(s->count, JOB_ELEMENTS);
    if (item->buffers.gpu)
        gsq_gpu_measure_in_batch(item->buffers.gpu, s->count, s->values, item->buffers.dtype,
                                 probe);
    else if (workers && jobs > 1)
        gsq_workers_run(workers, jobs, search_job, s);
    else
        for (size_t index = 0; index < jobs; index++)
            search_job(s, index, 0);
    if (s->found)
        *probe = INFINITY;
}

void gsq_probe_input(const gsq_item *item, gsq_workers *workers, float *probe)
{
    run(&(search){.item = item, .values = item->buffers.input, .count = item->buffers.count},
        workers, probe);
}

void gsq_probe_output(const gsq_item *item, gsq_workers *workers, float *probe)
{
    run(&(search){.item = item,
                  .values = item->buffers.output,
                  .count = item->buffers.output_count},
        workers, probe);
}
