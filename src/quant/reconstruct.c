/* Learnt rounding, after AdaRound (Nagel et al., 2020).
 *
 * Each weight's choice between the codes below and above it is relaxed to a share `up` from 0 to 1,
 * and Adam minimises the output error e'He plus a penalty on undecided shares. The penalty is the
 * variance that rounding up with probability `up` would add, times a hardness that rises from 0.
 * At hardness 1 the loss is linear in each share, so its minima are true roundings.
 *
 * Blocks of inputs are learnt in turn, each making up for the errors of those before it. Coordinate
 * descent on the codes then takes what gains remain. A layer's outputs are independent, so 16 are
 * learnt at once, and each keeps nearest rounding unless it has beaten that.
 *
 * Costs: iterations x weights x block multiply-adds, and K^2 floats.
 */
#include "quant/reconstruct.h"

#include "base/memory.h"
#include "quant/gram.h"
#include "quant/pack.h"
#include "quant/qtensor.h"

/* One weight. `step` is relative to the largest of its row; the rest is in steps from zero. */
typedef struct {
    float exact, step, low, high, nearest, code;
    int32_t zero_point;
} cell;

typedef struct {
    const gsq_source *weights;
    const gsq_mapping *mapping;
    gsq_reconstruct_settings settings;
    gsq_gram gram;
    cell (*cells)[GSQ_LANES];
    gsq_panel_row *errors, *pull, *earlier_pull;
    gsq_soft_row *soft;
    void *codes; /* of the whole tensor, unpacked */
} learner;

static float error_of(const cell *weight)
{
    return (weight->code - weight->exact) * weight->step;
}

static void load_row(learner *job, size_t row, size_t lane)
{
    size_t width = job->gram.width;
    float largest = 0;
    for (size_t j = 0; j < width; j++) {
        size_t one = 1;
        float scratch, value = *gsq_source_read(job->weights, row * width + j, 1, &scratch);
        gsq_quant_grid grid = gsq_mapping_grid(job->mapping, row * width + j, &one);
        cell *weight = &job->cells[j][lane];
        *weight = (cell){.exact = value * (1 / *grid.scale),
                         .step = *grid.scale,
                         .zero_point = (int32_t)*grid.zero};
        if (value != 0) { /* zeros, which may have been pruned, have only their own code */
            weight->low = grid.low - *grid.zero;
            weight->high = grid.high - *grid.zero;
            largest = gsq_lane_max(largest, weight->step);
        }
        weight->code = weight->nearest =
            rintf(gsq_lane_clamp(weight->exact, weight->low, weight->high));
    }
    for (size_t j = 0; j < width; j++) {
        cell *weight = &job->cells[j][lane];
        weight->step = weight->low < weight->high ? weight->step / largest : 0;
    }
}

static void refresh_errors(learner *job, size_t from, size_t to)
{
    for (size_t j = from; j < to; j++)
        for (size_t l = 0; l < GSQ_LANES; l++)
            job->errors[j].lane[l] = error_of(&job->cells[j][l]);
}

/* Starts each share at the weight's own value, and its code at the lower of the two. */
static void soften(learner *job, size_t j, gsq_soft_row *soft)
{
    *soft = (gsq_soft_row){.energy = *gsq_gram_at(&job->gram, j, j).data};
    for (size_t l = 0; l < GSQ_LANES; l++) {
        cell *weight = &job->cells[j][l];
        if (weight->low == weight->high)
            continue;
        weight->code = gsq_lane_clamp(floorf(weight->exact), weight->low, weight->high - 1);
        soft->base[l] = error_of(weight);
        soft->span[l] = weight->step;
        soft->up[l] = gsq_lane_clamp(weight->exact - weight->code, 0, 1);
        job->errors[j].lane[l] = soft->base[l] + soft->up[l] * soft->span[l];
    }
}

static void learn_block(learner *job, size_t first, size_t n)
{
    const gsq_gram *gram = &job->gram;
    gsq_panel_row *errors = job->errors + first;
    memset(job->earlier_pull, 0, n * sizeof *job->pull);
    gram->kernels->multiply(n, first, gsq_gram_at(gram, first, 0), job->errors, job->earlier_pull);
    for (size_t j = 0; j < n; j++)
        soften(job, first + j, &job->soft[j]);
    for (size_t i = 1; i <= job->settings.iterations; i++) {
        float progress = (float)i / (float)job->settings.iterations;
        memcpy(job->pull, job->earlier_pull, n * sizeof *job->pull);
        gram->kernels->multiply(n, n, gsq_gram_at(gram, first, first), errors, job->pull);
        gram->kernels->descend(n, job->pull, progress * progress,
                               (float)job->settings.learning_rate, job->soft, errors);
    }
    for (size_t j = 0; j < n; j++)
        for (size_t l = 0; l < GSQ_LANES; l++)
            job->cells[first + j][l].code += job->soft[j].span[l] > 0 && job->soft[j].up[l] > 0.5F;
    refresh_errors(job, first, first + n);
}

/* Gives the weights of one input their best codes while all others stay. */
static bool improve_input(learner *job, size_t j)
{
    const gsq_gram *gram = &job->gram;
    float energy = *gsq_gram_at(gram, j, j).data;
    gsq_panel_row change = {0};
    bool changed = false;
    for (size_t l = 0; l < GSQ_LANES; l++) {
        cell *weight = &job->cells[j][l];
        float move = weight->step > 0 ? -job->pull[j].lane[l] / (energy * weight->step) : 0;
        if (!(fabsf(move) > 0.501F))
            continue;
        float code = rintf(gsq_lane_clamp(weight->code + move, weight->low, weight->high));
        change.lane[l] = (code - weight->code) * weight->step;
        changed = changed || code != weight->code;
        weight->code = code;
    }
    gsq_strided column = {gsq_gram_at(gram, j, 0).data, 1, 0}; /* the matrix is symmetric */
    if (changed)
        gram->kernels->multiply(gram->width, 1, column, &change, job->pull);
    return changed;
}

static void polish(learner *job)
{
    enum { MAX_SWEEPS = 16 };
    size_t width = job->gram.width;
    memset(job->pull, 0, width * sizeof *job->pull);
    job->gram.kernels->multiply(width, width, gsq_gram_at(&job->gram, 0, 0), job->errors,
                                job->pull);
    bool changed = true;
    for (int sweep = 0; changed && sweep < MAX_SWEEPS; sweep++) {
        changed = false;
        for (size_t j = 0; j < width; j++)
            changed |= improve_input(job, j);
    }
    refresh_errors(job, 0, width);
}

static void store_row(learner *job, size_t row, size_t lane, bool learnt)
{
    size_t width = job->gram.width;
    for (size_t j = 0; j < width; j++) {
        const cell *weight = &job->cells[j][lane];
        int32_t code = (int32_t)(learnt ? weight->code : weight->nearest) + weight->zero_point;
        gsq_set_unpacked(job->codes, job->mapping->scheme.bits, row * width + j, code);
    }
}

static void learn_rows(learner *job, size_t first, size_t rows)
{
    size_t width = job->gram.width;
    double before[GSQ_LANES], after[GSQ_LANES];
    memset(job->cells, 0, width * sizeof *job->cells);
    for (size_t l = 0; l < rows; l++)
        load_row(job, first + l, l);
    refresh_errors(job, 0, width);
    gsq_gram_output_error(&job->gram, job->errors, before);
    for (size_t j = 0; j < width; j += job->settings.block)
        learn_block(job, j, gsq_min(job->settings.block, width - j));
    polish(job);
    gsq_gram_output_error(&job->gram, job->errors, after);
    for (size_t l = 0; l < rows; l++) /* a gain within rounding error is none */
        store_row(job, first + l, l, after[l] < 0.99 * before[l]);
}

static gsq_status learn(learner *job, gsq_qtensor **quantized)
{
    const gsq_source *weights = job->weights;
    size_t width = job->gram.width, rows = weights->count / width;
    size_t block = job->settings.block = gsq_min(job->settings.block, width);
    job->cells = gsq_array_alloc(width, sizeof *job->cells);
    job->errors = gsq_array_alloc(2 * width + block, sizeof *job->errors);
    job->soft = gsq_array_alloc(block, sizeof *job->soft);
    job->codes = gsq_array_alloc(weights->count, sizeof(uint16_t));
    gsq_status status = GSQ_ERR_MEMORY;
    if (job->cells && job->errors && job->soft && job->codes)
        status = gsq_qtensor_alloc(weights->tensor, weights->count, job->mapping, quantized);
    if (status == GSQ_OK) {
        job->pull = job->errors + width;
        job->earlier_pull = job->pull + width;
        for (size_t row = 0; row < rows; row += GSQ_LANES)
            learn_rows(job, row, gsq_min(GSQ_LANES, rows - row));
        gsq_pack(weights->count, job->codes, job->mapping->scheme.bits, (*quantized)->codes);
    }
    gsq_array_free(job->cells);
    gsq_array_free(job->errors);
    gsq_array_free(job->soft);
    gsq_array_free(job->codes);
    return status;
}

static gsq_status read_settings(const gsq_reconstruct_settings *given,
                                gsq_reconstruct_settings *settings)
{
    *settings = (gsq_reconstruct_settings)GSQ_RECONSTRUCT_INIT;
    if (!given)
        return GSQ_OK;
    GSQ_QUANT_NEED(given->size == sizeof *given, "start the settings from GSQ_RECONSTRUCT_INIT");
    GSQ_QUANT_NEED(given->block, "block must be at least 1");
    GSQ_QUANT_NEED(given->learning_rate > 0 && given->learning_rate <= 1,
                   "learning_rate must be above 0 and at most 1, not %g", given->learning_rate);
    *settings = *given;
    return GSQ_OK;
}

gsq_status gsq_reconstruct_mapped(const gsq_source *weights, const gsq_mapping *mapping,
                                  const gsq_tensor *inputs,
                                  const gsq_reconstruct_settings *settings, gsq_qtensor **quantized)
{
    learner job = {.weights = weights, .mapping = mapping};
    gsq_source samples;
    GSQ_TRY(read_settings(settings, &job.settings));
    GSQ_TRY(gsq_source_open(inputs, &samples));
    if (!weights->count || !samples.count || mapping->scheme.type == GSQ_QUANT_FP16)
        return gsq_qtensor_encode(weights, mapping, quantized);
    size_t width = weights->count / (weights->tensor->ndim > 1 ? weights->tensor->shape[0] : 1);
    size_t given = inputs->ndim ? inputs->shape[inputs->ndim - 1] : 1;
    GSQ_QUANT_NEED(given == width,
                   "tensor '%.200s' takes %zu inputs, but the samples' last axis has %zu",
                   weights->name, width, given);
    GSQ_QUANT_NEED(width <= GSQ_RECONSTRUCT_MAX_WIDTH,
                   "tensor '%.200s' takes %zu inputs; reconstruction's limit is %d", weights->name,
                   width, GSQ_RECONSTRUCT_MAX_WIDTH);
    GSQ_TRY(gsq_source_check_finite(weights));
    GSQ_TRY(gsq_gram_make(&samples, width, &job.gram));
    gsq_status status = learn(&job, quantized);
    gsq_gram_free(&job.gram);
    return status;
}

static gsq_status reconstruct(const gsq_source *weights, const gsq_tensor *inputs,
                              const gsq_scheme *scheme, const gsq_reconstruct_settings *settings,
                              gsq_qtensor **quantized)
{
    gsq_mapping mapping;
    GSQ_TRY(gsq_mapping_make(weights, scheme, NULL, 0, &mapping));
    gsq_status status = gsq_reconstruct_mapped(weights, &mapping, inputs, settings, quantized);
    gsq_mapping_free(&mapping);
    return status;
}

gsq_status gsq_reconstruct(const gsq_tensor *weights, const gsq_tensor *inputs,
                           const gsq_scheme *scheme, const gsq_reconstruct_settings *settings,
                           gsq_qtensor **quantized)
{
    gsq_source source;
    GSQ_QUANT_NEED_POINTER(quantized);
    GSQ_TRY(gsq_source_open(weights, &source));
    GSQ_QUANT_RETURN(reconstruct(&source, inputs, scheme, settings, quantized));
}
