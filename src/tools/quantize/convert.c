#include "tools/quantize/convert.h"

#include "base/memory.h"
#include "quant/source.h"
#include "tools/quantize/slab.h"

#include <math.h>

enum { COPY_BYTES = 1 << 20 };

typedef struct {
    const input_file *input;
    output_file *output;
    report *progress;
    tensor_error error;
    void *data[PARTS];      /* the plain values in the first, or the packed parts */
    gsq_qtensor *quantized; /* of the present slab */
} conversion;

static void release_data(conversion *job)
{
    for (int i = 0; i < PARTS; i++) {
        gsq_array_free(job->data[i]);
        job->data[i] = NULL;
    }
}

static gsq_status load(const conversion *job, file_span from, void **data)
{
    if (!(*data = gsq_array_alloc_unset(from.bytes, 1)))
        return GSQ_ERR_MEMORY;
    return input_read(job->input, from.offset, from.bytes, *data);
}

static gsq_status copy(conversion *job, uint64_t from, uint64_t to, uint64_t bytes)
{
    if (!(job->data[0] = gsq_array_alloc_unset(gsq_min(bytes, COPY_BYTES), 1)))
        return GSQ_ERR_MEMORY;
    for (uint64_t done = 0, n; (n = gsq_min(bytes - done, COPY_BYTES)) > 0; done += n) {
        GSQ_TRY(input_read(job->input, from + done, n, job->data[0]));
        GSQ_TRY(output_write(job->output, to + done, n, job->data[0]));
        report_advance(job->progress, n);
    }
    return GSQ_OK;
}

static gsq_status add_error(conversion *job, const gsq_tensor *tensor)
{
    gsq_metrics metrics = {.size = sizeof metrics};
    gsq_source source;
    GSQ_TRY(gsq_qtensor_compare(tensor, job->quantized, &metrics));
    GSQ_TRY(gsq_source_open(tensor, &source));
    double noise = metrics.mse * (double)source.count;
    job->error.noise += noise;
    job->error.largest = fmax(job->error.largest, metrics.max_error);
    if (noise > 0) {
        job->error.signal += noise * pow(10, metrics.snr / 10);
        return GSQ_OK;
    }
    /* The ratio of an exact slab says nothing of its power. */
    float scratch[GSQ_TILE];
    GSQ_EACH_TILE(at, n, source.count)
    {
        const float *values = gsq_source_read(&source, at, n, scratch);
        for (size_t i = 0; i < n; i++)
            job->error.signal += (double)values[i] * values[i];
    }
    return GSQ_OK;
}

static gsq_status quantise_slab(conversion *job, const slab *at, const gsq_scheme *scheme)
{
    gsq_tensor tensor = at->tensor;
    GSQ_TRY(load(job, at->plain, &job->data[0]));
    tensor.data = job->data[0];
    if (gsq_quantize(&tensor, scheme, NULL, 0, &job->quantized) != GSQ_OK)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "%s: %s; a rule 'NAME: none' keeps a tensor as it is",
                        job->input->path, gsq_last_error());
    GSQ_TRY(job->progress->quiet ? GSQ_OK : add_error(job, &tensor));
    gsq_qtensor_parts parts = {.size = sizeof parts};
    GSQ_TRY(gsq_qtensor_get_parts(job->quantized, &parts));
    const void *data[PARTS] = {parts.codes, parts.scales, parts.zero_points};
    for (int i = 0; i < PARTS; i++)
        GSQ_TRY(output_write(job->output, at->parts[i].offset, at->parts[i].bytes, data[i]));
    return GSQ_OK;
}

static gsq_status restore_slab(conversion *job, const slab *at, const gsq_scheme *scheme)
{
    for (int i = 0; i < PARTS; i++)
        GSQ_TRY(load(job, at->parts[i], &job->data[i]));
    gsq_qtensor_parts parts = {.size = sizeof parts,
                               .scheme = scheme,
                               .original = at->tensor,
                               .codes = job->data[PART_CODES],
                               .code_bytes = at->parts[PART_CODES].bytes,
                               .scales = job->data[PART_SCALES],
                               .scale_count = at->parts[PART_SCALES].bytes / sizeof(float),
                               .zero_points = job->data[PART_ZERO_POINTS],
                               .zero_point_bytes = at->parts[PART_ZERO_POINTS].bytes};
    GSQ_TRY(input_blame(job->input, gsq_qtensor_from_parts(&parts, &job->quantized)));
    release_data(job);
    gsq_tensor tensor = at->tensor;
    if (!(tensor.data = job->data[0] = gsq_array_alloc_unset(at->plain.bytes, 1)))
        return GSQ_ERR_MEMORY;
    GSQ_TRY(gsq_dequantize(job->quantized, &tensor));
    return output_write(job->output, at->plain.offset, at->plain.bytes, tensor.data);
}

static gsq_status convert_tensor(conversion *job, const model_tensor *tensor, bool restoring)
{
    const tensor_entry *plain = &tensor->plain;
    uint64_t packed = tensor->parts[0].offset;
    if (!tensor->quantised)
        return restoring ? copy(job, packed, plain->offset, plain->bytes)
                         : copy(job, plain->offset, packed, plain->bytes);
    for (slab at = {0}; at.done < plain->count;) {
        GSQ_TRY(slab_next(tensor, &at));
        GSQ_TRY((restoring ? restore_slab : quantise_slab)(job, &at, &tensor->scheme));
        release_data(job);
        gsq_qtensor_destroy(&job->quantized);
        report_advance(job->progress, at.plain.bytes);
    }
    return GSQ_OK;
}

gsq_status convert_tensors(const model *all, const input_file *input, output_file *output,
                           report *progress)
{
    for (size_t i = 0; i < all->count; i++) {
        conversion job = {.input = input, .output = output, .progress = progress};
        gsq_status status = convert_tensor(&job, &all->tensors[i], all->restoring);
        release_data(&job);
        gsq_qtensor_destroy(&job.quantized);
        GSQ_TRY(status);
        report_tensor(progress, &all->tensors[i], &job.error);
    }
    return GSQ_OK;
}
