#include "policy/budget.h"

#include "base/numbers.h"
#include "codecs/registry.h"
#include "options/optimizer.h"
#include "tensor/access.h"

#include <math.h>

enum { RUN = 1024, STRATA = 16, MOST_RUNS = 2 * STRATA, INTERVALS_BETWEEN_LOOKS = 8 };

bool gsq_budget_is_due(const gsq_transaction *txn)
{
    size_t interval = txn->entry->settings.interval * INTERVALS_BETWEEN_LOOKS;
    return !txn->within_budget || txn->next.step % interval == 0;
}

/* ---- The sample ----
 *
 * The tensor is cut into strata, and each gives two runs at random: one with equal chances, and one
 * with chances in proportion to its sum of squares. So neither a period in the data misleads, nor
 * do a few rows that hold most of its norm. A run stands for 1 / its expected draws. */

typedef struct {
    size_t first, n;
    double squares, weight;
} run;

typedef struct {
    const gsq_array_kernels *kernels;
    const gsq_item *item;
    float *scratch; /* 2 GSQ_CHUNK */
    run runs[MOST_RUNS];
    size_t count;
} sample;

static const float *read_values(const sample *s, size_t first, size_t n)
{
    return gsq_values_floats(s->kernels, s->item, s->item->buffers.input, first, n, s->scratch);
}

static double uniform(uint64_t seed, uint64_t index)
{
    return (double)(gsq_mix(seed, index) >> 11) * 0x1p-53;
}

/* Of the runs from `begin` to `end`. Returns their sum of squares. */
static double draw_from_stratum(sample *s, size_t begin, size_t end, uint64_t seed)
{
    enum { AT_ONCE = GSQ_CHUNK / RUN }; /* since each read from a GPU waits for it */
    size_t size = end - begin, any = begin + gsq_mix(~seed, begin) % size;
    size_t stop = gsq_min(end * RUN, s->item->buffers.count);
    run *drawn = s->runs + s->count;
    const float *values = NULL;
    double total = 0;
    for (size_t i = begin; i < end; i++) {
        run r = {.first = i * RUN, .n = gsq_min(RUN, stop - i * RUN), .weight = 1};
        size_t place = (i - begin) % AT_ONCE;
        if (place == 0)
            values = read_values(s, r.first, gsq_min(GSQ_CHUNK, stop - r.first));
        r.squares = s->kernels->sum_squares(r.n, values + place * RUN);
        total += r.squares;
        if (size <= 2) {
            drawn[place] = r;
            continue;
        }
        if (i == any)
            drawn[0] = r;
        if (i == begin || uniform(seed, i) * total < r.squares)
            drawn[1] = r;
    }
    for (size_t i = 0; size > 2 && i < 2; i++) {
        double share = total > 0 ? drawn[i].squares / total : 1 / (double)size;
        drawn[i].weight = 1 / (1 / (double)size + share);
    }
    s->count += gsq_min(size, 2);
    return total;
}

/* Returns false if the input is not finite. */
static bool draw(sample *s, uint64_t seed)
{
    size_t runs = gsq_div_up(s->item->buffers.count, RUN), strata = gsq_min(runs, STRATA);
    double total = 0;
    for (size_t i = 0; i < strata; i++)
        total += draw_from_stratum(s, runs * i / strata, runs * (i + 1) / strata, seed);
    return isfinite(total);
}

/* ---- Errors ---- */

/* Encodes the granules that hold the run, as the step would. `bytes` has room for them. */
static double run_error(const sample *s, const run *r, const gsq_codec *codec,
                        const gsq_codec_view *view, void *bytes)
{
    size_t granule = codec->block->granule(view), stride = gsq_round_up(RUN, granule);
    size_t end = r->first + r->n;
    float *decoded = s->scratch + GSQ_CHUNK;
    double error = 0;
    for (size_t at = r->first / granule * granule; at < end; at += stride) {
        size_t n = gsq_min(stride, s->item->buffers.count - at);
        const float *values = read_values(s, at, n);
        if (codec->block->encode(view, at, n, values, NULL, bytes))
            return INFINITY;
        codec->block->decode(view, at, n, bytes, NULL, decoded);
        s->kernels->scale_add(n, -1, decoded, values, decoded);
        size_t from = gsq_max(at, r->first);
        error += s->kernels->sum_squares(gsq_min(at + n, end) - from, decoded + (from - at));
    }
    return error;
}

static double block_error(const sample *s, const gsq_codec *codec, const gsq_codec_view *view,
                          void *bytes)
{
    double error = 0;
    for (const run *r = s->runs; r < s->runs + s->count; r++)
        error += r->weight * run_error(s, r, codec, view, bytes);
    return error;
}

/* What is left after sending whole binades from the top: an upper bound that needs no selection.
 * Inputs that are merged may all be large in different places, so each can count on its share. */
static double sparse_error(const sample *s, const gsq_codec *codec, const gsq_codec_view *view,
                           int merged)
{
    enum { BINADES = 256, MANTISSA_BITS = 23 };
    double counts[BINADES] = {0}, squares[BINADES] = {0};
    for (const run *r = s->runs; r < s->runs + s->count; r++) {
        const float *values = read_values(s, r->first, r->n);
        for (size_t i = 0; i < r->n; i++) {
            uint32_t bits;
            memcpy(&bits, &values[i], sizeof bits);
            counts[bits >> MANTISSA_BITS & 0xff] += r->weight;
            squares[bits >> MANTISSA_BITS & 0xff] += r->weight * values[i] * values[i];
        }
    }
    double k = codec->sparse->ratio(view) * (double)s->item->buffers.count / merged, above = 0,
           error = 0;
    for (int binade = BINADES - 1; binade >= 0; binade--) {
        above += counts[binade];
        error += squares[binade] * (above > k ? 1 : 0x1p-16); /* or a 16-bit rounding */
    }
    return error;
}

gsq_squares gsq_budget_measure(gsq_transaction *txn, const gsq_store *store, int merged,
                               void *scratch, void *more_scratch)
{
    sample s = {.kernels = gsq_array_kernels_for(txn->item.view.simd),
                .item = &txn->item,
                .scratch = scratch};
    uint64_t seed = gsq_mix(gsq_mix(txn->entry->key, txn->entry->settings.seed),
                            txn->next.step + txn->step_offset);
    if (!draw(&s, gsq_mix(seed, (uint64_t)store->rank)))
        return (gsq_squares){.input = NAN};
    gsq_squares squares = {0};
    for (const run *r = s.runs; r < s.runs + s.count; r++)
        squares.input += r->weight * r->squares;
    for (int rung = 1; rung < GSQ_RUNGS; rung++) {
        const gsq_codec *codec = gsq_rung_codec(rung);
        gsq_codec_view view = gsq_store_view(store, txn->entry, &txn->shape, codec);
        squares.error[rung] = codec->block ? block_error(&s, codec, &view, more_scratch)
                                           : sparse_error(&s, codec, &view, merged);
    }
    return squares;
}

static int rung_of(const gsq_codec *codec)
{
    int rung = 0;
    while (gsq_rung_codec(rung) != codec)
        rung++;
    return rung;
}

/* A rotated codec's noise enlarges what the next rounding is given, and the last rounding may have
 * other bits. With feedback, an error as large as the input would grow without bound. */
static double rotated_error(const gsq_squares *squares, int rung, int last_rung, int roundings,
                            bool feedback)
{
    double total = 0;
    for (int i = 0; i < roundings; i++) {
        double error = squares->error[i > 0 && i == roundings - 1 ? last_rung : rung];
        total += (1 + total) * error / squares->input;
    }
    if (!feedback)
        return total;
    return total < 1 ? 2 * total / (1 - total) : INFINITY;
}

/* Relative, and squared. Independent roundings add their squares. With feedback a result also
 * carries the error of the step before. */
static double result_error(gsq_transaction *txn, const gsq_store *store, const gsq_squares *squares,
                           int rung, int roundings)
{
    const gsq_codec *codec = gsq_rung_codec(rung);
    bool feedback = gsq_transaction_has_feedback(txn, codec);
    if (!gsq_codec_is_rotated(codec))
        return squares->error[rung] * roundings * (feedback ? 2 : 1) / squares->input;
    gsq_codec_view view = gsq_store_view(store, txn->entry, &txn->shape, codec);
    int last_rung = rung_of(gsq_block_sum_codec(codec, view.options));
    return rotated_error(squares, rung, last_rung, roundings, feedback);
}

/* A sample that is zero or not finite says nothing, so the next step looks again. */
void gsq_budget_update(gsq_transaction *txn, const gsq_store *store, const gsq_squares *squares,
                       int roundings)
{
    const gsq_tensor_settings *settings = &txn->entry->settings;
    if (!isfinite(squares->input) || squares->input == 0)
        return;
    txn->within_budget = 1;
    for (int rung = 1; rung < GSQ_RUNGS; rung++)
        if (gsq_optimizer_tolerates(settings, gsq_rung_codec(rung)) &&
            !gsq_codec_is_hidden(gsq_rung_codec(rung)) &&
            sqrt(result_error(txn, store, squares, rung, roundings)) < settings->error)
            txn->within_budget |= (gsq_rungs)(1 << rung);
}
