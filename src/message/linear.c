/* A linear codec's payload: its basis, then its factors. */
#include "codecs/linear/step.h"
#include "message/kinds.h"

#include <string.h>

static size_t bound(const gsq_item *item)
{
    const gsq_linear_ops *ops = item->codec->linear;
    if (!gsq_linear_pays(ops, &item->view))
        return SIZE_MAX;
    size_t basis = ops->basis ? ops->basis->count(&item->view) : 0;
    return (basis + ops->factors->count(&item->view)) * sizeof(float);
}

static size_t memory(const gsq_item *item)
{
    return gsq_linear_memory(item->codec->linear, &item->view);
}

static void start(gsq_payload_job *job, gsq_linear_step *step)
{
    const gsq_item *item = job->item;
    gsq_linear_init(step, item->codec->linear, &item->view, job->memory);
    step->residual = item->residual;
    step->io = (gsq_linear_io){.read = gsq_payload_read, .write = gsq_payload_write, .user = job};
    if (item->buffers.dtype == GSQ_F32 && item->pre.clip == 1 && !item->pre.velocity)
        step->io.input = item->buffers.input;
    step->io.output = gsq_values_place(item, 0, item->buffers.count);
}

static size_t encode(gsq_payload_job *job, unsigned char *out)
{
    gsq_linear_step step;
    start(job, &step);
    gsq_linear_compress(&step, job->scratch);
    size_t size = 0;
    for (int round = 0; round < GSQ_LINEAR_ROUNDS; round++) {
        if (step.counts[round])
            memcpy(out + size, step.sums[round], step.counts[round] * sizeof(float));
        size += step.counts[round] * sizeof(float);
    }
    return step.nonfinite ? SIZE_MAX : size;
}

static bool decode(gsq_payload_job *job, const unsigned char *in, size_t size)
{
    gsq_linear_step step;
    start(job, &step);
    for (int round = 0; round < GSQ_LINEAR_ROUNDS; round++) {
        if (step.counts[round])
            memcpy(step.sums[round], in, step.counts[round] * sizeof(float));
        in += step.counts[round] * sizeof(float);
    }
    gsq_linear_decompress(&step, job->scratch);
    (void)size;
    return true;
}

const gsq_payload_kind gsq_linear_payload = {
    .bound = bound, .memory = memory, .encode = encode, .decode = decode};
