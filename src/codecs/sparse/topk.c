/* topk sends the largest magnitudes and holds back the rest (Aji and Heafield, 2017). dgc (Lin et
 * al., 2018) does the same with fewer entries, after momentum and with a warm-up; the library
 * applies those two for any sparse codec.
 *
 * The top k are exact, and found in the feedback pass. As in dgc's paper, a sample gives a
 * threshold that somewhat more than k elements should reach. The pass collects those candidates,
 * and the k largest are found among them. If there are too few, or more than there is room for, one
 * more pass reads the tensor, raising the threshold whenever the room fills up. So the guess
 * affects only the time. Work and memory beyond the pass are proportional to k. */
#include "base/numbers.h"
#include "codecs/sparse/cutoff.h"
#include "codecs/sparse/entries.h"
#include "codecs/sparse/selection.h"
#include "kernels/sparse.h"

#include <math.h>
#include <stdatomic.h>

enum { RUN = GSQ_CODEC_MAX_GRANULE, NONZERO = 1 };

/* Where the candidates of one run of the tensor lie; threads deliver runs in any order. */
typedef struct {
    size_t start, count;
} run_place;

typedef struct {
    uint32_t threshold;
    size_t capacity;
    atomic_size_t found; /* may exceed the capacity */
    gsq_entries candidates;
    run_place runs[];
} search;

/* The rank in a sample of n whose value at least k elements of the tensor all but surely reach:
 * four standard deviations past the expected one. */
static size_t safe_rank(const gsq_codec_view *view, size_t k, size_t n)
{
    double expected = (double)k * (double)n / (double)view->count;
    return (size_t)(expected + 4 * sqrt(expected)) + 4;
}

/* Twice what the threshold aims at, and always a whole run more than k. */
static size_t capacity_for(const gsq_codec_view *view, size_t k)
{
    size_t n = gsq_sample_size(view->count);
    return gsq_min(view->count, 2 * safe_rank(view, k, n) * gsq_div_up(view->count, n) + RUN);
}

static size_t work_size(const gsq_codec_view *view, size_t k)
{
    return sizeof(search) + gsq_div_up(view->count, RUN) * sizeof(run_place) +
           capacity_for(view, k) * GSQ_ENTRY_MEMORY;
}

static void preview(const gsq_codec_view *view, size_t k, size_t n, const float *sample)
{
    search *s = view->work;
    uint32_t guess = gsq_cutoff_find(n, sample, safe_rank(view, k, n)).key;
    s->threshold = (uint32_t)gsq_min(gsq_max(guess, NONZERO), GSQ_INF_BITS);
    s->capacity = capacity_for(view, k);
    s->candidates = gsq_entries_in(s->runs + gsq_div_up(view->count, RUN), s->capacity);
    atomic_init(&s->found, 0);
}

static void store(const search *s, run_place place, size_t offset, const uint16_t *offsets,
                  const float *run)
{
    size_t *indices = s->candidates.indices + place.start;
    float *values = s->candidates.values + place.start;
    for (size_t i = 0; i < place.count; i++) {
        indices[i] = offset + offsets[i];
        values[i] = run[offsets[i]];
    }
}

/* Stores a run's candidates, if there is room. Returns whether one is Inf or NaN, which reach every
 * threshold. */
static int collect(search *s, size_t offset, const uint16_t *offsets, size_t count,
                   const float *run)
{
    run_place *place = &s->runs[offset / RUN];
    *place = (run_place){atomic_fetch_add(&s->found, count), count};
    if (place->start + count <= s->capacity)
        store(s, *place, offset, offsets, run);

    int nonfinite = 0;
    for (size_t i = 0; i < count; i++)
        nonfinite |= gsq_magnitude_bits(run[offsets[i]]) >= GSQ_INF_BITS;
    return nonfinite;
}

static int absorb(const gsq_codec_view *view, size_t offset, size_t n, const float *input,
                  float *held)
{
    search *s = view->work;
    uint16_t offsets[RUN + GSQ_OFFSETS_SLACK];
    size_t count =
        gsq_sparse_kernels_for(view->simd)->add_and_find(n, input, held, s->threshold, offsets);
    return collect(s, offset, offsets, count, held);
}

static int absorb_and_clear(const gsq_codec_view *view, size_t offset, size_t n, float *input,
                            float *held)
{
    search *s = view->work;
    uint16_t offsets[RUN + GSQ_OFFSETS_SLACK];
    size_t count =
        gsq_sparse_kernels_for(view->simd)->move_and_find(n, input, held, s->threshold, offsets);
    return collect(s, offset, offsets, count, held);
}

/* Keeps the k largest of candidates that are in index order. Later ones must beat them all. */
static void make_room(search *s, size_t k)
{
    const gsq_entries all = s->candidates;
    gsq_cutoff cutoff = gsq_cutoff_find(all.count, all.values, k);
    s->candidates.count = 0;
    for (size_t i = 0; i < all.count; i++)
        if (gsq_cutoff_admits(&cutoff, all.values[i]))
            gsq_entries_push(&s->candidates, all.indices[i], all.values[i]);
    s->threshold = (uint32_t)gsq_max(s->threshold, cutoff.key + 1);
}

/* Collects candidates in index order, from a threshold that is not too high. */
static void search_again(const gsq_codec_view *view, const float *held, size_t k)
{
    search *s = view->work;
    const gsq_sparse_kernels *kernels = gsq_sparse_kernels_for(view->simd);
    uint16_t offsets[RUN + GSQ_OFFSETS_SLACK];
    for (size_t offset = 0; offset < view->count; offset += RUN) {
        size_t n = gsq_min(RUN, view->count - offset);
        if (s->candidates.count + n > s->capacity)
            make_room(s, k);
        run_place place = {s->candidates.count,
                           kernels->find(n, held + offset, s->threshold, offsets)};
        store(s, place, offset, offsets, held + offset);
        s->candidates.count += place.count;
    }
}

/* Writes the admitted indices of the runs, which must be in index order. */
static size_t admit(const gsq_entries *candidates, const run_place *runs, size_t run_count,
                    size_t k, size_t *indices)
{
    gsq_cutoff cutoff = gsq_cutoff_find(candidates->count, candidates->values, k);
    size_t count = 0;
    for (size_t r = 0; r < run_count; r++) {
        size_t end = runs[r].start + runs[r].count;
        for (size_t i = runs[r].start; i < end && count < k; i++) {
            indices[count] = candidates->indices[i];
            count += gsq_cutoff_admits(&cutoff, candidates->values[i]);
        }
    }
    return count;
}

/* Among equal magnitudes, the lowest indices. */
static size_t select_largest(const gsq_codec_view *view, const float *held, size_t k,
                             size_t *indices)
{
    search *s = view->work;
    size_t found = atomic_load(&s->found);
    bool too_few = found < k && s->threshold > NONZERO;
    if (!too_few && found <= s->capacity) {
        s->candidates.count = found;
        return admit(&s->candidates, s->runs, gsq_div_up(view->count, RUN), k, indices);
    }
    if (too_few)
        s->threshold = NONZERO;
    search_again(view, held, k);
    return admit(&s->candidates, &(run_place){0, s->candidates.count}, 1, k, indices);
}

/* ---- The codecs ---- */

static double ratio(const gsq_codec_view *view)
{
    return view->options[0];
}

static const gsq_sparse_ops largest = {
    .size = sizeof largest,
    .ratio = ratio,
    .select = select_largest,
    .work_size = work_size,
    .preview = preview,
    .absorb = absorb,
    .absorb_and_clear = absorb_and_clear,
};

#define RATIO_OPTION(value)                                                                        \
    {                                                                                              \
        .size = sizeof(gsq_codec_option), .name = "ratio", .type = GSQ_OPTION_REAL,                \
        .initial = (value), .min = 1e-9, .max = 1, .help = "share of entries sent"                 \
    }

static const gsq_codec_option topk_ratio = RATIO_OPTION(0.01), dgc_ratio = RATIO_OPTION(0.001);

const gsq_codec gsq_codec_topk = {
    .abi = GSQ_CODEC_ABI,
    .version = 1,
    .name = "topk",
    .help = "the entries of largest magnitude",
    .options = &topk_ratio,
    .option_count = 1,
    .feedback = 1,
    .sparse = &largest,
};

const gsq_codec gsq_codec_dgc = {
    .abi = GSQ_CODEC_ABI,
    .version = 1,
    .name = "dgc",
    .help = "topk with momentum and warm-up; run the optimizer without momentum, and leave "
            "metrics unnamed",
    .options = &dgc_ratio,
    .option_count = 1,
    .feedback = 1,
    .implies = "momentum=0.9, warmup=200",
    .sparse = &largest,
};
