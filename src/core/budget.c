#include "core/budget.h"

#include "base/numbers.h"
#include "codecs/registry.h"
#include "comm/port.h"
#include "options/optimizer.h"

#include <math.h>

enum { RUN = 1024, RUNS = GSQ_CHUNK / RUN, INTERVALS_BETWEEN_LOOKS = 8 };

bool gsq_budget_is_due(const gsq_claim *claim)
{
    size_t interval = claim->entry->settings.interval * INTERVALS_BETWEEN_LOOKS;
    return !claim->within_budget || claim->next.step % interval == 0;
}

/* Evenly spaced runs, aligned like the codecs' blocks. Returns the number of elements. */
static size_t take_sample(const gsq_array_kernels *kernels, const gsq_item *item, float *sample)
{
    size_t runs = gsq_div_up(item->count, RUN), taken = gsq_min(runs, RUNS), size = 0;
    for (size_t i = 0; i < taken; i++) {
        size_t first = runs * i / taken * RUN, n = gsq_min(RUN, item->count - first);
        const float *values =
            gsq_values_floats(kernels, item, item->input, first, n, sample + size);
        memmove(sample + size, values, n * sizeof *sample);
        size += n;
    }
    return size;
}

/* `bytes` has room for n floats, and the rungs' encodings are smaller. */
static double block_error(const gsq_codec *codec, const gsq_codec_view *view, const float *sample,
                          size_t n, void *bytes, float *decoded)
{
    const gsq_array_kernels *kernels = gsq_array_kernels_for(view->simd);
    if (codec->block->encode(view, 0, n, sample, NULL, bytes))
        return INFINITY;
    codec->block->decode(view, 0, n, bytes, NULL, decoded);
    kernels->scale_add(n, -1, decoded, sample, decoded);
    return kernels->sum_squares(n, decoded);
}

/* What is left after sending whole binades from the top: an upper bound that needs no selection.
 * Inputs that are merged may all be large in different places, so each can count on its share. */
static double sparse_error(const gsq_codec *codec, const gsq_codec_view *view, const float *sample,
                           size_t n, int merged)
{
    enum { BINADES = 256, MANTISSA_BITS = 23 };
    size_t counts[BINADES] = {0};
    double squares[BINADES] = {0};
    for (size_t i = 0; i < n; i++) {
        uint32_t bits;
        memcpy(&bits, &sample[i], sizeof bits);
        counts[bits >> MANTISSA_BITS & 0xff]++;
        squares[bits >> MANTISSA_BITS & 0xff] += (double)sample[i] * sample[i];
    }
    double k = codec->sparse->ratio(view) * (double)n / merged, above = 0, error = 0;
    for (int binade = BINADES - 1; binade >= 0; binade--) {
        above += (double)counts[binade];
        error += squares[binade] * (above > k ? 1 : 0x1p-16); /* or a 16-bit rounding */
    }
    return error;
}

gsq_squares gsq_budget_measure(gsq_claim *claim, const gsq_store *store, int merged, void *scratch,
                               void *more_scratch)
{
    const gsq_array_kernels *kernels = gsq_array_kernels_for(claim->item.view.simd);
    float *sample = scratch, *decoded = sample + GSQ_CHUNK;
    size_t n = take_sample(kernels, &claim->item, sample);
    gsq_squares squares = {.input = kernels->sum_squares(n, sample)};
    for (int rung = 1; rung < GSQ_RUNGS; rung++) {
        const gsq_codec *codec = gsq_rung_codec(rung);
        gsq_codec_view view = gsq_store_view(store, claim->entry, &claim->shape, codec);
        squares.error[rung] = codec->block
                                  ? block_error(codec, &view, sample, n, more_scratch, decoded)
                                  : sparse_error(codec, &view, sample, n, merged);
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
static double result_error(gsq_claim *claim, const gsq_store *store, const gsq_squares *squares,
                           int rung, int roundings)
{
    const gsq_codec *codec = gsq_rung_codec(rung);
    bool feedback = gsq_claim_has_feedback(claim, codec);
    if (!gsq_codec_is_rotated(codec))
        return squares->error[rung] * roundings * (feedback ? 2 : 1) / squares->input;
    gsq_codec_view view = gsq_store_view(store, claim->entry, &claim->shape, codec);
    int last_rung = rung_of(gsq_block_sum_codec(codec, view.options));
    return rotated_error(squares, rung, last_rung, roundings, feedback);
}

/* A sample that is zero or not finite says nothing, so the next step looks again. */
void gsq_budget_update(gsq_claim *claim, const gsq_store *store, const gsq_squares *squares,
                       int roundings)
{
    const gsq_tensor_settings *settings = &claim->entry->settings;
    if (!isfinite(squares->input) || squares->input == 0)
        return;
    claim->within_budget = 1;
    for (int rung = 1; rung < GSQ_RUNGS; rung++)
        if (gsq_optimizer_tolerates(settings, gsq_rung_codec(rung)) &&
            sqrt(result_error(claim, store, squares, rung, roundings)) < settings->error)
            claim->within_budget |= (gsq_rungs)(1 << rung);
}
