#include "codecs/sparse/selection.h"

#include "base/numbers.h"
#include "kernels/array.h"

#include <math.h>

enum {
    SAMPLE_RUN = 16, /* a cache line */
    SAMPLE_LEAST = 256,
    SAMPLE_EVERY = 512
};

static const double first_warmup_ratio = 0.25;

/* base^exponent for an exponent in [0, 1), a binary digit at a time. Ranks must agree on k, and
 * unlike pow(), a square root has one right answer. */
static double power(double base, double exponent)
{
    double result = 1;
    while (exponent > 0 && base < 1) {
        double root = sqrt(base);
        if (root == base)
            break;
        base = root;
        exponent *= 2;
        if (exponent >= 1) {
            result *= base;
            exponent -= 1;
        }
    }
    return result;
}

static size_t entries_to_send(double ratio, const gsq_codec_view *view, size_t warmup)
{
    if (!(ratio > 0))
        return 1;
    if (ratio >= 1)
        return view->count;
    if (view->step < warmup && ratio < first_warmup_ratio)
        ratio = first_warmup_ratio *
                power(ratio / first_warmup_ratio, (double)view->step / (double)warmup);
    /* 7% of 100 is 7, although the double nearest to 0.07 is a little larger. */
    double exact = (double)view->count * ratio * (1 - 0x1p-51);
    size_t k = (size_t)exact;
    return gsq_max(1, k + ((double)k < exact));
}

gsq_selection gsq_selection_plan(const gsq_codec *codec, const gsq_codec_view *view, size_t warmup,
                                 float *held, float *velocity)
{
    size_t k = entries_to_send(codec->sparse->ratio(view), view, warmup);
    return (gsq_selection){
        .ops = codec->sparse, .view = *view, .k = k, .held = held, .velocity = velocity};
}

size_t gsq_selection_work_size(const gsq_selection *selection)
{
    const gsq_sparse_ops *ops = selection->ops;
    return ops->work_size ? ops->work_size(&selection->view, selection->k) : 0;
}

size_t gsq_sample_size(size_t count)
{
    size_t wanted = gsq_round_up(gsq_max(count / SAMPLE_EVERY, SAMPLE_LEAST), SAMPLE_RUN);
    return gsq_min(gsq_min(wanted, count), GSQ_CODEC_MAX_GRANULE);
}

/* One run from a random place in each of equal strata, so no period in the data can mislead. */
static size_t sample_offset(const gsq_codec_view *view, size_t runs, size_t run)
{
    size_t places = gsq_max(view->count / SAMPLE_RUN, runs);
    size_t first = run * places / runs, end = (run + 1) * places / runs;
    return (first + gsq_mix(view->local_seed, run) % (end - first)) * SAMPLE_RUN;
}

/* What element `index` will be after this input, rounded as the kernels will round it. */
static float estimate(const gsq_selection *s, size_t index, float input)
{
    if (s->velocity)
        input = fmaf(s->momentum, s->velocity[index], input) * s->correction;
    return input + s->held[index];
}

void gsq_selection_preview(const gsq_selection *selection, gsq_peek peek, const void *source,
                           float *scratch)
{
    const gsq_codec_view *view = &selection->view;
    if (!selection->ops->preview)
        return;
    size_t size = gsq_sample_size(view->count), runs = gsq_div_up(size, SAMPLE_RUN);
    /* Every run misses the cache, so all are asked for before any is used. */
    struct {
        const float *input;
        size_t offset;
    } places[GSQ_CODEC_MAX_GRANULE / SAMPLE_RUN];
    for (size_t run = 0; run < runs; run++) {
        size_t offset = sample_offset(view, runs, run), at = run * SAMPLE_RUN;
        size_t n = gsq_min(SAMPLE_RUN, size - at);
        places[run].offset = offset;
        __builtin_prefetch(selection->held + offset);
        if (selection->velocity)
            __builtin_prefetch(selection->velocity + offset);
        places[run].input = peek(source, offset, n, scratch + at);
        __builtin_prefetch(places[run].input);
        __builtin_prefetch(places[run].input + n - 1);
    }
    for (size_t run = 0; run < runs; run++) {
        size_t at = run * SAMPLE_RUN, n = gsq_min(SAMPLE_RUN, size - at);
        for (size_t i = 0; i < n; i++)
            scratch[at + i] = estimate(selection, places[run].offset + i, places[run].input[i]);
    }
    selection->ops->preview(view, selection->k, size, scratch);
}

static bool absorb(const gsq_selection *selection, size_t offset, size_t n, const float *input)
{
    float *held = selection->held + offset;
    if (selection->ops->absorb)
        return !selection->ops->absorb(&selection->view, offset, n, input, held);
    const gsq_array_kernels *kernels = gsq_array_kernels_for(selection->view.simd);
    kernels->add(n, input, held, held);
    return kernels->all_finite(n, held);
}

bool gsq_selection_absorb(const gsq_selection *selection, size_t offset, size_t n,
                          const float *input, float *cleared)
{
    const gsq_sparse_ops *ops = selection->ops;
    bool can_clear =
        ops->size > offsetof(gsq_sparse_ops, absorb_and_clear) && ops->absorb_and_clear;
    if (can_clear && cleared == input)
        return !ops->absorb_and_clear(&selection->view, offset, n, cleared,
                                      selection->held + offset);
    bool finite = absorb(selection, offset, n, input);
    if (cleared)
        memset(cleared, 0, n * sizeof *cleared);
    return finite;
}

void gsq_selection_choose(const gsq_selection *selection, gsq_entries *list)
{
    const float *held = selection->held;
    const size_t range = selection->view.count;
    gsq_entries valid = {.indices = list->indices, .values = list->values};
    size_t chosen = selection->ops->select(&selection->view, held, selection->k, valid.indices);
    chosen = gsq_min(chosen, selection->k);
    for (size_t i = 0, next = 0; i < chosen; i++) {
        if (i + GSQ_ENTRIES_AHEAD < chosen && valid.indices[i + GSQ_ENTRIES_AHEAD] < range)
            __builtin_prefetch(held + valid.indices[i + GSQ_ENTRIES_AHEAD]);
        size_t index = valid.indices[i];
        if (index < next || index >= range)
            continue;
        next = index + 1;
        float value = gsq_entry_round(held[index]);
        if (value != 0)
            gsq_entries_push(&valid, index, value);
    }
    *list = valid;
}

void gsq_selection_release(const gsq_selection *selection, const gsq_entries *list)
{
    for (size_t i = 0; i < list->count; i++)
        selection->held[list->indices[i]] -= list->values[i];
    if (selection->velocity)
        for (size_t i = 0; i < list->count; i++)
            selection->velocity[list->indices[i]] = 0;
}
