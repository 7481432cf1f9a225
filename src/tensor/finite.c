#include "tensor/finite.h"

#include "base/numbers.h"
#include "base/tensor.h"
#include "kernels/array.h"

#include <math.h>

enum { TASK = 1 << 16 }; /* elements */

typedef struct {
    const gsq_item *item;
    const char *values;
    size_t count;
    atomic_bool found;
} search;

static bool doubles_are_finite(size_t n, const double *values)
{
    bool finite = true;
    for (size_t i = 0; i < n; i++)
        finite &= isfinite(values[i]) != 0;
    return finite;
}

/* From the end, so that the start is in the cache for the pass that follows. */
static void search_task(void *argument, size_t index, size_t worker)
{
    search *s = argument;
    gsq_dtype dtype = s->item->buffers.dtype;
    size_t at = (gsq_div_up(s->count, TASK) - 1 - index) * TASK, n = gsq_min(TASK, s->count - at);
    const void *values = s->values + at * gsq_dtype_size(dtype);
    (void)worker;
    bool finite =
        dtype == GSQ_F64
            ? doubles_are_finite(n, values)
            : isfinite(gsq_array_kernels_for(s->item->view.simd)->largest(n, values, dtype));
    if (!finite)
        s->found = true;
}

static void run(search *s, gsq_workers *workers, float *probe)
{
    const gsq_item *item = s->item;
    size_t tasks = gsq_div_up(s->count, TASK);
    if (item->buffers.gpu)
        gsq_gpu_measure_in_batch(item->buffers.gpu, s->count, s->values, item->buffers.dtype,
                                 probe);
    else if (workers && tasks > 1)
        gsq_workers_run(workers, tasks, search_task, s);
    else
        for (size_t index = 0; index < tasks; index++)
            search_task(s, index, 0);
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
