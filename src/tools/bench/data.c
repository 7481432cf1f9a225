/* Drawing every value afresh would take longer than the reductions being timed. So each chunk
 * mixes windows, placed at random, of a pool that fits the cache: a cos t + b sin t of two normal
 * values is normal again, and the random angle keeps values from repeating. */
#include "data.h"

#include "base/numbers.h"
#include "element.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

enum { POOL_WINDOWS = 1 << 16, POOL = POOL_WINDOWS + DATA_CHUNK };
enum { SEED_RADIUS = 1, SEED_ANGLE, SEED_SCALE, SEED_CHUNK, SEED_SPIKE };

static float normal_pool[POOL], log_normal_pool[POOL];

/* In (0, 1). */
static double uniform(uint64_t seed, uint64_t index)
{
    return ((double)(gsq_mix(seed, index) >> 12) + 0.5) * 0x1p-52;
}

static void prepare_pools(void)
{
    static bool prepared;
    for (size_t i = 0; !prepared && i < POOL; i++) { /* Box and Muller */
        double radius = sqrt(-2 * log(uniform(SEED_RADIUS, i)));
        double angle = 2 * M_PI * uniform(SEED_ANGLE, i);
        normal_pool[i] = (float)(radius * cos(angle));
        log_normal_pool[i] = (float)exp(radius * sin(angle) - 1); /* mean square 1 */
    }
    prepared = true;
}

static double tensor_scale(const data_source *source, size_t tensor)
{
    double exponent = -7 + 3 * (2 * uniform(SEED_SCALE, tensor) - 1);
    if (source->kind == DATA_HEAVY)
        exponent += 2 * sin(0.1 * (double)source->step + (double)tensor);
    return exp2(source->kind == DATA_FAINT ? exponent - 10 : exponent);
}

static void draw_dense(float *restrict values, const data_source *source, size_t tensor,
                       size_t start)
{
    prepare_pools();
    uint64_t stream = gsq_mix(gsq_mix(SEED_CHUNK, source->step), (uint64_t)source->rank);
    uint64_t bits = gsq_mix(gsq_mix(stream, tensor), start);
    const float *first = normal_pool + bits % POOL_WINDOWS;
    const float *second = normal_pool + (bits >> 16) % POOL_WINDOWS;
    const float *tail = log_normal_pool + (bits >> 32) % POOL_WINDOWS;
    double angle = 2 * M_PI * (double)(bits >> 48) * 0x1p-16;
    double scale = tensor_scale(source, tensor);
    float a = (float)(scale * cos(angle));
    float b = (float)(scale * sin(angle));

    for (size_t i = 0; i < DATA_CHUNK; i++)
        values[i] = a * first[i] + b * second[i];
    if (source->kind == DATA_HEAVY)
        for (size_t i = 0; i < DATA_CHUNK; i++)
            values[i] *= tail[i];
}

static void draw_spike(float *values, const data_source *source, size_t tensor, size_t start,
                       size_t count)
{
    size_t place = gsq_mix(SEED_SPIKE, tensor) % count;
    float height = (float)(1 + source->rank % 4) * 0x1p-10F;
    memset(values, 0, DATA_CHUNK * sizeof *values);
    if (place >= start && place - start < DATA_CHUNK)
        values[place - start] = tensor % 2 ? -height : height;
}

size_t data_chunk(const data_source *source, const workload *w, size_t tensor, size_t start,
                  void *to)
{
    float values[DATA_CHUNK];
    size_t count = tensor_count(&w->tensors[tensor]);
    if (source->kind == DATA_SPIKES)
        draw_spike(values, source, tensor, start, count);
    else
        draw_dense(values, source, tensor, start);
    size_t n = gsq_min(DATA_CHUNK, count - start);
    elements_store(to, w->dtype, values, n);
    return n;
}

void data_fill(const data_source *source, const workload *w)
{
    for (size_t t = 0; t < w->n; t++) {
        char *data = w->tensors[t].data;
        size_t count = tensor_count(&w->tensors[t]);
        for (size_t start = 0; start < count; start += DATA_CHUNK)
            data_chunk(source, w, t, start, data + start * gsq_dtype_size(w->dtype));
    }
}
