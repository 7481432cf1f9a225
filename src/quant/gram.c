#include "quant/gram.h"

#include "base/memory.h"

#include <float.h>

enum { CHUNK = 96 }; /* samples at a time */

/* Added to the diagonal, so that directions which the samples miss are not free to go wrong. */
static const float damping = 0.01F;

/* Adds a chunk of samples to the upper triangle, a panel of columns at a time. */
static void add_samples(gsq_gram *gram, const float *chunk, size_t samples, gsq_panel_row *sums)
{
    gsq_panel_row panel[CHUNK];
    for (size_t column = 0; column < gram->width; column += GSQ_LANES) {
        size_t lanes = gsq_min(GSQ_LANES, gram->width - column), rows = column + lanes;
        memset(panel, 0, sizeof panel);
        for (size_t i = 0; i < samples; i++)
            memcpy(panel + i, chunk + i * gram->width + column, lanes * sizeof *chunk);
        memset(sums, 0, rows * sizeof *sums);
        gram->kernels->multiply(rows, samples, (gsq_strided){chunk, 1, gram->width}, panel, sums);
        for (size_t i = 0; i < rows; i++) {
            float *restrict to = gram->matrix + i * gram->stride + column;
            for (size_t l = 0; l < GSQ_LANES; l++)
                to[l] += sums[i].lane[l];
        }
    }
}

static void complete(gsq_gram *gram)
{
    float *matrix = gram->matrix;
    double trace = 0;
    for (size_t i = 0; i < gram->width; i++)
        trace += matrix[i * gram->stride + i];
    double factor = trace > 0 ? (double)gram->width / trace : 0;
    for (size_t i = 0; i < gram->width; i++) {
        for (size_t j = i; j < gram->width; j++) {
            float value = (float)(factor * matrix[i * gram->stride + j]);
            matrix[i * gram->stride + j] = matrix[j * gram->stride + i] = value;
        }
        matrix[i * gram->stride + i] += damping;
    }
}

gsq_status gsq_gram_make(const gsq_source *inputs, size_t width, gsq_gram *gram)
{
    gsq_interval range;
    GSQ_TRY(gsq_source_bounds(inputs, &range));
    /* An odd number of cache lines a row spreads the rows over the cache's sets. */
    *gram = (gsq_gram){.kernels = gsq_quant_rounding_kernels_for(gsq_simd_best()),
                       .samples = inputs->count / width,
                       .width = width,
                       .stride = (gsq_div_up(width, GSQ_LANES) | 1) * GSQ_LANES};
    gram->inputs = gsq_array_alloc(inputs->count, sizeof(float));
    gram->matrix = gsq_array_alloc(width * gram->stride, sizeof(float));
    gsq_panel_row *sums = gsq_array_alloc(width, sizeof *sums);
    bool allocated = gram->inputs && gram->matrix && sums;
    if (allocated) {
        inputs->array->scale(inputs->count, gsq_source_read(inputs, 0, inputs->count, gram->inputs),
                             1 / gsq_lane_max(gsq_interval_magnitude(range), FLT_MIN),
                             gram->inputs);
        for (size_t at = 0; at < gram->samples; at += CHUNK)
            add_samples(gram, gram->inputs + at * width, gsq_min(CHUNK, gram->samples - at), sums);
        complete(gram);
    } else {
        gsq_gram_free(gram);
    }
    gsq_array_free(sums);
    return allocated ? GSQ_OK : GSQ_ERR_MEMORY;
}

void gsq_gram_free(gsq_gram *gram)
{
    gsq_array_free(gram->inputs);
    gsq_array_free(gram->matrix);
}

void gsq_gram_output_error(const gsq_gram *gram, const gsq_panel_row *errors,
                           double sums[GSQ_LANES])
{
    memset(sums, 0, GSQ_LANES * sizeof *sums);
    for (size_t at = 0; at < gram->samples; at += CHUNK) {
        gsq_panel_row outputs[CHUNK] = {0};
        size_t samples = gsq_min(CHUNK, gram->samples - at);
        gsq_strided chunk = {gram->inputs + at * gram->width, gram->width, 1};
        gram->kernels->multiply(samples, gram->width, chunk, errors, outputs);
        for (size_t i = 0; i < samples; i++)
            for (size_t l = 0; l < GSQ_LANES; l++)
                sums[l] += (double)outputs[i].lane[l] * outputs[i].lane[l];
    }
}
