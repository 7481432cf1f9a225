/* Rounding with second-order error compensation, after GPTQ (Frantar et al., 2022).
 *
 * A row of weights that is off by e moves the layer's outputs by e'He. Inputs are rounded one after
 * another, and after each the weights of the others move to where they best make up for its error.
 * With V'V = the inverse of H, an error r at input j moves input i by -r V[j][i] / V[j][j], and
 * adds (r / V[j][j])^2 to the loss. A kernel does that inside a tile of inputs, and BLAS between
 * tiles.
 *
 * A group's scale is chosen when its turn comes, by rounding the group with each candidate and
 * comparing those losses. A drift G first moves the weights to the least-squares answer W + G/H.
 *
 * Costs: K^3 / 3 multiply-adds for the factor; for each weight K / 2 to 2 K in BLAS and up to
 * 17 x TILE / 2 in the kernel. Memory for K^2 floats.
 */
#include "base/memory.h"
#include "kernels/quant_feedback.h"
#include "quant/hessian.h"
#include "quant/pack.h"
#include "quant/qtensor.h"
#include "quant/range.h"

#include <float.h>
#include <limits.h>
#include <stdlib.h>

enum { TILE = 128, CANDIDATES = 16 };

/* A grid, and the zero points that go with it. */
typedef struct {
    gsq_strip_grid grid;
    gsq_strip zero, loss;
} strip_choice;

typedef struct {
    gsq_strip levels[TILE], errors[TILE];
    float share[TILE * TILE], cost[TILE];
} tile_scratch;

typedef struct {
    const gsq_source *weights, *drift; /* the drift may be NULL */
    gsq_gptq_settings settings;
    gsq_mapping mapping;
    gsq_hessian hessian;
    const gsq_quant_feedback_kernels *kernels;
    size_t first_row, rows;   /* of the present strip */
    gsq_strip *strip, *spare; /* one for each input, in the Hessian's order */
    float *row;
    tile_scratch *tile;
    void *codes; /* of the whole tensor, unpacked */
    double loss, energy;
} solver;

static const int strip_rows = GSQ_STRIP;
static const float one = 1, minus_one = -1;

static void load_strip(const solver *job, const gsq_source *from, float factor, gsq_strip *to)
{
    size_t width = job->hessian.width;
    memset(to, 0, width * sizeof *to);
    for (size_t l = 0; l < job->rows; l++) {
        const float *row = gsq_source_read(from, (job->first_row + l) * width, width, job->row);
        for (size_t j = 0; j < width; j++)
            to[j].of[l] = factor * row[job->hessian.order[j]];
    }
}

/* Multiplies the spare strip from the right by V or, with "T", its transpose; or divides it. */
static void apply_factor(const solver *job, gsq_blas_triangular *routine, const char *transpose)
{
    int width = (int)job->hessian.width;
    routine("R", "U", transpose, "N", &strip_rows, &width, &one, job->hessian.factor, &width,
            job->spare->of, &strip_rows, 1, 1, 1, 1);
}

static void add_drift(solver *job)
{
    load_strip(job, job->drift, 1 / job->hessian.unit, job->spare);
    apply_factor(job, job->hessian.lapack.strmm, "T");
    apply_factor(job, job->hessian.lapack.strmm, "N");
    for (size_t j = 0; j < job->hessian.width; j++)
        for (size_t l = 0; l < GSQ_STRIP; l++)
            job->strip[j].of[l] += job->spare[j].of[l];
}

/* The size of the outputs, in the units of the loss. */
static void add_energy(solver *job)
{
    memcpy(job->spare, job->strip, job->hessian.width * sizeof *job->spare);
    apply_factor(job, job->hessian.lapack.strsm, "N");
    for (size_t j = 0; j < job->hessian.width; j++)
        for (size_t l = 0; l < job->rows; l++)
            job->energy += (double)job->spare[j].of[l] * job->spare[j].of[l];
}

static gsq_feedback load_feedback(const solver *job, size_t first, size_t n)
{
    tile_scratch *tile = job->tile;
    float pivot[TILE];
    for (size_t j = 0; j < n; j++) {
        const float *column = gsq_hessian_at(&job->hessian, first, first + j);
        pivot[j] = 1 / column[j];
        tile->cost[j] = pivot[j] * pivot[j];
        for (size_t k = 0; k < j; k++)
            tile->share[j * n + k] = column[k] * pivot[k];
    }
    return (gsq_feedback){n, tile->share, tile->cost};
}

static float storable(gsq_dtype dtype, float scale)
{
    switch (dtype) {
    case GSQ_F16: return gsq_from_f16(gsq_to_f16(gsq_lane_clamp(scale, 0x1p-24F, 0x1.ffcp15F)));
    case GSQ_BF16: return gsq_from_bf16(gsq_to_bf16(gsq_lane_clamp(scale, FLT_MIN, 0x1.fep127F)));
    default: return gsq_lane_clamp(scale, FLT_MIN, FLT_MAX);
    }
}

/* The parameters for a range that has been stretched by `factor`. */
static gsq_qparam candidate_param(const solver *job, gsq_interval range, float factor)
{
    const gsq_scheme *scheme = &job->mapping.scheme;
    gsq_qparam param;
    if (job->settings.mirror) { /* the side that reaches further gets the extra code */
        int32_t middle = gsq_scheme_middle(scheme);
        float half = (float)(middle - gsq_scheme_lowest(scheme));
        float longer = gsq_interval_magnitude(range),
              shorter = gsq_lane_min(-range.low, range.high);
        param = (gsq_qparam){longer > 0 ? gsq_lane_max(longer / half, shorter / (half - 1)) : 1,
                             middle - (range.high > -range.low)};
    } else {
        param = gsq_scheme_param(scheme, range);
    }
    param.scale = storable(job->settings.scale_dtype, factor * param.scale);
    return param;
}

static void make_choice(const solver *job, const gsq_interval *ranges, float factor,
                        strip_choice *choice)
{
    const gsq_scheme *scheme = &job->mapping.scheme;
    for (size_t l = 0; l < GSQ_STRIP; l++) {
        gsq_qparam param = candidate_param(job, ranges[l], factor);
        choice->grid.scale.of[l] = param.scale;
        choice->grid.low.of[l] = (float)(gsq_scheme_lowest(scheme) - param.zero_point);
        choice->grid.high.of[l] = (float)(gsq_scheme_highest(scheme) - param.zero_point);
        choice->zero.of[l] = (float)param.zero_point;
        choice->loss.of[l] = 0;
    }
}

/* Fewer bits and more values call for more clipping. A scale may also grow a little, since the
 * compensation moves weights beyond their first range. */
static float candidate_factor(const solver *job, size_t n, int index)
{
    float reach = exp2f(-(float)job->mapping.scheme.bits / 2) * (n > TILE ? 1.6F : 1);
    return 1 + gsq_lane_min(reach, 0.7F) * (0.4F - 1.4F * (float)index / (CANDIDATES - 1));
}

static void keep_better(const strip_choice *other, strip_choice *best)
{
    for (size_t l = 0; l < GSQ_STRIP; l++) {
        if (other->loss.of[l] < best->loss.of[l]) { /* the rest is the same for all candidates */
            best->loss.of[l] = other->loss.of[l];
            best->grid.scale.of[l] = other->grid.scale.of[l];
        }
    }
}

/* For the n inputs from `first` on. The trials leave out the compensation between tiles. */
static void choose_grid(const solver *job, size_t first, size_t n, strip_choice *best)
{
    gsq_interval ranges[GSQ_STRIP] = {0};
    for (size_t j = first; j < first + n; j++)
        for (size_t l = 0; l < GSQ_STRIP; l++)
            ranges[l] = gsq_interval_join((gsq_interval){job->strip[j].of[l], job->strip[j].of[l]},
                                          ranges[l]);
    if (gsq_range_is_plain(job->mapping.scheme.method)) {
        make_choice(job, ranges, 1, best);
        return;
    }
    strip_choice trials[CANDIDATES];
    for (int c = 0; c < CANDIDATES; c++)
        make_choice(job, ranges, candidate_factor(job, n, c), &trials[c]);
    for (size_t at = first; at < first + n; at += TILE) {
        gsq_feedback feedback = load_feedback(job, at, gsq_min(TILE, first + n - at));
        for (int c = 0; c < CANDIDATES; c++)
            job->kernels->round(&feedback, job->strip + at, &trials[c].grid, job->tile->levels,
                                job->tile->errors, &trials[c].loss);
    }
    *best = trials[0];
    for (int c = 1; c < CANDIDATES; c++)
        keep_better(&trials[c], best);
    best->loss = (gsq_strip){0};
}

static void store_codes(solver *job, size_t first, size_t n, const gsq_strip *zero)
{
    for (size_t l = 0; l < job->rows; l++) {
        size_t row = (job->first_row + l) * job->hessian.width;
        for (size_t j = 0; j < n; j++)
            gsq_set_unpacked(job->codes, job->mapping.scheme.bits,
                             row + job->hessian.order[first + j],
                             (int32_t)(job->tile->levels[j].of[l] + zero->of[l]));
    }
}

/* Moves all later inputs for the errors of the tile that was just rounded. */
static void pass_errors_on(solver *job, size_t first, size_t n)
{
    const gsq_hessian *hessian = &job->hessian;
    int depth = (int)n, width = (int)hessian->width, later = (int)(hessian->width - first - n);
    if (!later)
        return;
    gsq_strip *errors = job->tile->errors;
    for (size_t j = 0; j < n; j++) {
        float pivot = 1 / *gsq_hessian_at(hessian, first + j, first + j);
        for (size_t l = 0; l < GSQ_STRIP; l++)
            errors[j].of[l] *= pivot;
    }
    hessian->lapack.sgemm("N", "N", &strip_rows, &later, &depth, &minus_one, errors->of,
                          &strip_rows, gsq_hessian_at(hessian, first, first + n), &width, &one,
                          job->strip[first + n].of, &strip_rows, 1, 1);
}

/* Rounds the group that starts at `first` in the Hessian's order, and returns its size. */
static size_t round_group(solver *job, size_t first)
{
    const gsq_param_layout *layout = &job->mapping.layout;
    size_t width = job->hessian.width, groups = gsq_div_up(width, layout->run);
    size_t group = job->hessian.order[first] / layout->run;
    size_t end = first + gsq_min(layout->run, width - group * layout->run);
    strip_choice choice;
    choose_grid(job, first, end - first, &choice);
    for (size_t at = first, n; (n = gsq_min(TILE, end - at)) > 0; at += n) {
        gsq_feedback feedback = load_feedback(job, at, n);
        job->kernels->round(&feedback, job->strip + at, &choice.grid, job->tile->levels,
                            job->tile->errors, &choice.loss);
        store_codes(job, at, n, &choice.zero);
        pass_errors_on(job, at, n);
    }
    for (size_t l = 0; l < job->rows; l++) {
        size_t param = (job->first_row + l) * groups + group;
        job->mapping.scale[param] = choice.grid.scale.of[l];
        job->mapping.zero[param] = choice.zero.of[l];
        job->loss += choice.loss.of[l];
    }
    return end - first;
}

static gsq_status round_strips(solver *job, bool measure)
{
    size_t width = job->hessian.width, rows = job->weights->count / width;
    for (; job->first_row < rows; job->first_row += GSQ_STRIP) {
        job->rows = gsq_min(GSQ_STRIP, rows - job->first_row);
        load_strip(job, job->weights, 1, job->strip);
        if (job->drift)
            add_drift(job);
        if (measure)
            add_energy(job);
        for (size_t at = 0; at < width;)
            at += round_group(job, at);
    }
    GSQ_QUANT_NEED(isfinite(job->loss), "the errors of tensor '%.200s' are too large for f32",
                   job->weights->name);
    return GSQ_OK;
}

static gsq_status solve(solver *job, gsq_qtensor **quantized, double *error)
{
    const gsq_source *weights = job->weights;
    size_t width = job->hessian.width;
    int bits = job->mapping.scheme.bits;
    job->strip = gsq_array_alloc(2 * width, sizeof *job->strip);
    job->row = gsq_array_alloc(width, sizeof *job->row);
    job->tile = gsq_array_alloc(1, sizeof *job->tile);
    job->codes = gsq_array_alloc(weights->count, bits > 8 ? 2 : 1);
    if (!job->strip || !job->row || !job->tile || !job->codes)
        return GSQ_ERR_MEMORY;
    job->spare = job->strip + width;
    GSQ_TRY(round_strips(job, error));
    GSQ_TRY(gsq_qtensor_alloc(weights->tensor, weights->count, &job->mapping, quantized));
    gsq_pack(weights->count, job->codes, bits, (*quantized)->codes);
    if (error)
        *error = job->energy > 0 ? sqrt(job->loss / job->energy) : 0;
    return GSQ_OK;
}

static void release(solver *job)
{
    gsq_array_free(job->strip);
    gsq_array_free(job->row);
    gsq_array_free(job->tile);
    gsq_array_free(job->codes);
    gsq_hessian_free(&job->hessian);
    gsq_mapping_free(&job->mapping);
}

static gsq_status read_settings(const gsq_gptq_settings *given, gsq_gptq_settings *settings)
{
    *settings = (gsq_gptq_settings)GSQ_GPTQ_INIT;
    if (!given)
        return GSQ_OK;
    GSQ_QUANT_NEED(given->size == sizeof *given, "start the settings from GSQ_GPTQ_INIT");
    GSQ_QUANT_NEED(given->damping >= 1e-6 && given->damping <= 1e6,
                   "damping must be from 1e-6 to 1e6, not %g", given->damping);
    GSQ_QUANT_NEED((unsigned)given->scale_dtype <= GSQ_BF16, "scale_dtype is unknown");
    *settings = *given;
    return GSQ_OK;
}

static gsq_status check_scheme(const gsq_scheme *scheme, bool mirror)
{
    GSQ_QUANT_NEED(scheme->type != GSQ_QUANT_FP16, "GPTQ needs an integer format, not fp16");
    GSQ_QUANT_NEED(scheme->per == GSQ_PER_GROUP || (scheme->per == GSQ_PER_CHANNEL &&
                                                    (scheme->axis == 0 || scheme->axis == -2)),
                   "GPTQ needs a scale for each group, or for each channel of axis 0");
    GSQ_QUANT_NEED(gsq_range_is_plain(scheme->method) || scheme->method == GSQ_RANGE_MSE,
                   "GPTQ chooses ranges by minmax or mse");
    GSQ_QUANT_NEED(!mirror || (!scheme->symmetric && scheme->bits > 1),
                   "mirror needs an asymmetric scheme of 2 bits or more");
    return GSQ_OK;
}

static gsq_status check_tensors(const gsq_source *weights, const gsq_source *hessian,
                                const gsq_source *drift)
{
    GSQ_QUANT_NEED(weights->tensor->ndim == 2 && weights->count,
                   "tensor '%.200s' must be a matrix of outputs x inputs that is not empty",
                   weights->name);
    size_t width = weights->tensor->shape[1];
    const gsq_tensor *matrix = hessian->tensor;
    GSQ_QUANT_NEED(matrix->ndim == 2 && matrix->shape[0] == width && matrix->shape[1] == width &&
                       width <= INT_MAX,
                   "tensor '%.200s' takes %zu inputs, so its Hessian must be %zu x %zu",
                   weights->name, width, width, width);
    GSQ_TRY(gsq_source_check_finite(weights));
    if (!drift)
        return GSQ_OK;
    GSQ_TRY(gsq_source_match(drift, weights->tensor));
    return gsq_source_check_finite(drift);
}

static gsq_status prepare(solver *job, const gsq_source *hessian, const gsq_scheme *given,
                          const gsq_gptq_settings *settings)
{
    const gsq_source *weights = job->weights;
    gsq_scheme scheme;
    gsq_param_layout layout;
    GSQ_TRY(read_settings(settings, &job->settings));
    GSQ_TRY(gsq_scheme_read(given, &scheme));
    GSQ_TRY(check_scheme(&scheme, job->settings.mirror));
    GSQ_TRY(check_tensors(weights, hessian, job->drift));
    GSQ_TRY(gsq_param_layout_make(&scheme, weights->tensor, weights->count, &layout));
    GSQ_TRY(gsq_mapping_alloc(&scheme, &layout, &job->mapping));
    return gsq_hessian_make(hessian, weights->tensor->shape[1], layout.run, job->settings.damping,
                            &job->hessian);
}

gsq_status gsq_gptq(const gsq_tensor *weights, const gsq_tensor *hessian, const gsq_tensor *drift,
                    const gsq_scheme *scheme, const gsq_gptq_settings *settings,
                    gsq_qtensor **quantized, double *error)
{
    gsq_source weight_source, hessian_source, drift_source;
    GSQ_QUANT_NEED_POINTER(quantized);
    GSQ_QUANT_NEED_POINTER(hessian);
    GSQ_TRY(gsq_source_open(weights, &weight_source));
    GSQ_TRY(gsq_source_open(hessian, &hessian_source));
    GSQ_TRY(drift ? gsq_source_open(drift, &drift_source) : GSQ_OK);
    solver job = {.weights = &weight_source,
                  .drift = drift ? &drift_source : NULL,
                  .kernels = gsq_quant_feedback_kernels_for(gsq_simd_best())};
    uint64_t mode = gsq_fp_enter();
    gsq_status status = prepare(&job, &hessian_source, scheme, settings);
    if (status == GSQ_OK)
        status = solve(&job, quantized, error);
    gsq_fp_leave(mode);
    release(&job);
    return status;
}
