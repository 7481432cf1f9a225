#include "encode/linear.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "kernels/array.h"

#include <math.h>
#include <string.h>

static const gsq_linear_round *round_of(const gsq_linear_ops *ops, gsq_linear_pass round)
{
    return round == GSQ_LINEAR_BASIS ? ops->basis : ops->factors;
}

static size_t count_of(const gsq_linear_round *round, const gsq_codec_view *view)
{
    return round ? round->count(view) : 0;
}

static size_t padded(size_t floats)
{
    return gsq_round_up(floats, GSQ_CACHE_LINE / sizeof(float));
}

bool gsq_linear_pays(const gsq_item *item)
{
    const gsq_linear_ops *ops = item->codec->linear;
    const gsq_codec_view *view = &item->view;
    size_t half = view->count / 2;
    if (half == 0)
        return false;
    size_t basis = count_of(ops->basis, view);
    size_t factors = count_of(ops->factors, view);
    if (factors == 0 || (ops->basis && basis == 0))
        return false;
    return basis <= half && factors <= half - basis;
}

size_t gsq_linear_memory(const gsq_item *item)
{
    const gsq_linear_ops *ops = item->codec->linear;
    const gsq_codec_view *view = &item->view;
    size_t floats = padded(count_of(ops->basis, view)) + 2 * padded(count_of(ops->factors, view));
    size_t work = ops->work_size ? ops->work_size(view) : 0;
    return floats * sizeof(float) + gsq_round_up(work, GSQ_CACHE_LINE);
}

void gsq_linear_init(gsq_linear_step *step, const gsq_access *access, const gsq_item *item,
                     void *memory)
{
    const gsq_linear_ops *ops = item->codec->linear;
    const gsq_codec_view *view = &item->view;
    size_t columns = ops->columns ? ops->columns(view) : view->count;
    columns = gsq_max(gsq_min(columns, view->count), 1);
    *step = (gsq_linear_step){.access = access,
                              .item = item,
                              .output = gsq_values_place(item, 0, view->count),
                              .ops = ops,
                              .view = *view,
                              .grid = gsq_linear_grid_of(view->count, columns)};
    if (item->buffers.dtype == GSQ_F32 && item->pre.clip == 1 && !item->pre.velocity &&
        !item->pre.drain)
        step->input = item->buffers.input;

    float *next = memory;
    for (gsq_linear_pass round = GSQ_LINEAR_BASIS; round <= GSQ_LINEAR_FACTORS; round++) {
        step->counts[round] = count_of(round_of(ops, round), view);
        step->sums[round] = step->counts[round] ? next : NULL;
        next += padded(step->counts[round]);
    }
    step->withdrawn = next;
    step->view.work = ops->work_size ? next + padded(step->counts[GSQ_LINEAR_FACTORS]) : NULL;
}

gsq_linear_split gsq_linear_split_of(const gsq_linear_step *step, gsq_linear_pass pass)
{
    return pass <= GSQ_LINEAR_FACTORS ? round_of(step->ops, pass)->split : GSQ_LINEAR_BY_ROWS;
}

static bool is_first(const gsq_linear_step *step, gsq_linear_pass pass)
{
    return pass == (step->ops->basis ? GSQ_LINEAR_BASIS : GSQ_LINEAR_FACTORS);
}

/* ---- Tiles ---- */

/* A tile as runs of neighbouring elements: one if it spans whole rows, else one a row. */
typedef struct {
    size_t offset, length, count;
} runs;

static runs runs_of(const gsq_linear_tile *tile)
{
    size_t offset = tile->row * tile->stride + tile->column;
    if (tile->columns == tile->stride)
        return (runs){offset, tile->rows * tile->columns, 1};
    return (runs){offset, tile->columns, tile->rows};
}

static void hold_input(gsq_linear_step *step, const gsq_linear_tile *tile, float *scratch)
{
    const gsq_array_kernels *kernels = step->access->kernels;
    runs run = runs_of(tile);
    for (size_t i = 0; i < run.count; i++) {
        size_t offset = run.offset + i * tile->stride;
        const float *input = gsq_access_read(step->access, step->item, offset, run.length, scratch);
        float *held = step->item->residual + offset;
        kernels->add(run.length, held, input, held);
        if (!kernels->all_finite(run.length, held))
            step->nonfinite = true;
    }
}

/* Projecting a tile as its input joins the residual saves a trip through memory. */
static void hold_and_project(gsq_linear_step *step, gsq_linear_pass pass,
                             const gsq_linear_tile *tile, float *scratch)
{
    const gsq_linear_round *round = round_of(step->ops, pass);
    size_t offset = runs_of(tile).offset;
    float *held = step->item->residual + offset;
    if (step->input && round->add_and_project) {
        round->add_and_project(&step->view, tile, step->input + offset, held, step->sums[pass]);
        return;
    }
    hold_input(step, tile, scratch);
    if (!step->nonfinite)
        round->project(&step->view, tile, held, NULL, step->sums[pass]);
}

static void expand_output(const gsq_linear_step *step, const gsq_linear_tile *tile,
                          gsq_linear_mode mode, float *values)
{
    if (!step->nonfinite) {
        step->ops->expand(&step->view, tile, step->sums[GSQ_LINEAR_BASIS],
                          step->sums[GSQ_LINEAR_FACTORS], mode, values);
        return;
    }
    for (size_t i = 0; i < tile->rows; i++)
        for (size_t j = 0; j < tile->columns; j++)
            values[i * tile->stride + j] = NAN;
}

static void write_output(const gsq_linear_step *step, const gsq_linear_tile *tile, float *scratch)
{
    runs run = runs_of(tile);
    if (step->output) {
        gsq_linear_mode mode = step->cold ? GSQ_LINEAR_STORE_COLD : GSQ_LINEAR_STORE;
        expand_output(step, tile, mode, step->output + run.offset);
        return;
    }
    gsq_linear_tile packed = *tile;
    packed.stride = tile->columns;
    expand_output(step, &packed, GSQ_LINEAR_STORE, scratch);
    gsq_item divided = *step->item; /* gsq_linear_summed has divided the factors */
    divided.post.divisor = 1;
    for (size_t i = 0; i < run.count; i++)
        gsq_access_write(step->access, &divided, run.offset + i * tile->stride, run.length,
                         scratch + i * run.length);
}

static void work_on_tile(gsq_linear_step *step, gsq_linear_pass pass, const gsq_linear_tile *tile,
                         float *scratch)
{
    if (pass == GSQ_LINEAR_OUTPUT) {
        write_output(step, tile, scratch);
    } else if (is_first(step, pass)) {
        hold_and_project(step, pass, tile, scratch);
    } else if (!step->nonfinite) {
        float *held = step->item->residual + runs_of(tile).offset;
        const float *basis = step->sums[GSQ_LINEAR_BASIS];
        if (pass == GSQ_LINEAR_FACTORS)
            step->ops->factors->project(&step->view, tile, held, basis, step->sums[pass]);
        else
            step->ops->expand(&step->view, tile, basis, step->withdrawn, GSQ_LINEAR_ADD, held);
    }
}

/* ---- Passes ---- */

void gsq_linear_open(gsq_linear_step *step, gsq_linear_pass pass)
{
    if (is_first(step, pass) && step->ops->begin)
        step->ops->begin(&step->view);
    if (pass <= GSQ_LINEAR_FACTORS)
        memset(step->sums[pass], 0, step->counts[pass] * sizeof(float));
}

void gsq_linear_work(gsq_linear_step *step, gsq_linear_pass pass, const gsq_linear_region *region,
                     float *scratch)
{
    size_t width = step->grid.panel_width;
    for (size_t column = region->column; column < region->column_end;) {
        size_t end = gsq_min((column / width + 1) * width, region->column_end);
        for (size_t band = region->band; band < region->band_end; band++) {
            gsq_linear_tile tile = gsq_linear_grid_tile(&step->grid, band, column, end);
            if (tile.columns)
                work_on_tile(step, pass, &tile, scratch);
        }
        column = end;
    }
}

void gsq_linear_close(gsq_linear_step *step, gsq_linear_pass pass)
{
    if (pass > GSQ_LINEAR_FACTORS)
        return;
    /* The flag needs no room of its own: a NaN survives any sum, as does a factor's overflow. */
    if (step->nonfinite)
        step->sums[pass][0] = NAN;
    if (pass == GSQ_LINEAR_FACTORS)
        step->access->kernels->scale(step->counts[pass], step->sums[pass], -1.0F, step->withdrawn);
}

static bool is_finite(const gsq_linear_step *step, gsq_linear_pass round)
{
    return step->access->kernels->all_finite(step->counts[round], step->sums[round]);
}

void gsq_linear_summed(gsq_linear_step *step, gsq_linear_pass round)
{
    const gsq_linear_ops *ops = step->ops;
    if (!is_finite(step, round))
        step->nonfinite = true;
    else if (round == GSQ_LINEAR_BASIS && ops->refine)
        ops->refine(&step->view, step->sums[round]);
    else if (round == GSQ_LINEAR_FACTORS && ops->finish)
        ops->finish(&step->view, step->sums[GSQ_LINEAR_BASIS], step->sums[round]);
    /* Dividing the factors spares a pass over the output. */
    float divisor = step->item->post.divisor;
    if (round == GSQ_LINEAR_FACTORS && divisor != 1)
        step->access->kernels->narrow(step->counts[round], step->sums[round], divisor, GSQ_F32,
                                      step->sums[round]);
}

static void run_pass(gsq_linear_step *step, gsq_linear_pass pass, float *scratch)
{
    gsq_linear_region whole = gsq_linear_grid_whole(&step->grid);
    gsq_linear_open(step, pass);
    gsq_linear_work(step, pass, &whole, scratch);
    gsq_linear_close(step, pass);
}

void gsq_linear_compress(gsq_linear_step *step, float *scratch)
{
    if (step->ops->basis) {
        run_pass(step, GSQ_LINEAR_BASIS, scratch);
        gsq_linear_summed(step, GSQ_LINEAR_BASIS);
    }
    run_pass(step, GSQ_LINEAR_FACTORS, scratch);
    run_pass(step, GSQ_LINEAR_RESIDUAL, scratch);
    gsq_linear_summed(step, GSQ_LINEAR_FACTORS);
}

void gsq_linear_decompress(gsq_linear_step *step, float *scratch)
{
    step->nonfinite = !is_finite(step, GSQ_LINEAR_BASIS) || !is_finite(step, GSQ_LINEAR_FACTORS);
    run_pass(step, GSQ_LINEAR_OUTPUT, scratch);
}
