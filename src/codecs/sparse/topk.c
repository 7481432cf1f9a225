/* topk sends the largest magnitudes and holds back the rest (Aji and Heafield, 2017). dgc (Lin et
 * al., 2018) does the same with fewer entries, after momentum and with a warm-up; the library
 * applies those two for any sparse codec.
 *
 * The top k are exact, and found in the feedback pass. As in dgc's paper, a sample gives a
 * threshold that somewhat more than k elements should reach. The pass collects those candidates,
 * and the k largest are found among them. If there are too few, or more than there is room for, one
 * more pass reads the tensor, raising the threshold whenever the room fills up. So the guess
 * affects only the time. Work and memory beyond the pass are proportional to k. */
#include "codecs/sparse/topk.h"

#include "base/numbers.h"
#include "codecs/sparse/cutoff.h"
#include "codecs/sparse/selection.h"

#include <math.h>
#include <stdatomic.h>

enum { RUN = GSQ_CODEC_MAX_GRANULE, NONZERO = 1 };

/* Where the candidates of one run of the tensor lie; threads deliver runs in any order. */
typedef struct {
    size_t start;
    uint32_t count;
    uint32_t highest; /* no key of theirs is above it */
} run_place;

typedef struct {
    uint32_t threshold; /* for new candidates */
    uint32_t lowest;    /* no candidate's key is below it */
    size_t capacity;
    atomic_size_t found; /* may exceed the capacity */
    float *values;       /* of the candidates */
    uint16_t *offsets;   /* of the candidates, each within its run */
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

static size_t run_count(const gsq_codec_view *view)
{
    return gsq_div_up(view->count, RUN);
}

static size_t work_size(const gsq_codec_view *view, size_t k)
{
    return sizeof(search) + run_count(view) * sizeof(run_place) +
           capacity_for(view, k) * (sizeof(float) + sizeof(uint16_t));
}

static void preview(const gsq_codec_view *view, size_t k, size_t n, const float *sample)
{
    search *s = view->work;
    uint32_t guess = gsq_cutoff_find(n, sample, safe_rank(view, k, n)).key;
    s->threshold = s->lowest = (uint32_t)gsq_min(gsq_max(guess, NONZERO), GSQ_INF_BITS);
    s->capacity = capacity_for(view, k);
    s->values = (void *)(s->runs + run_count(view));
    s->offsets = (void *)(s->values + s->capacity);
    atomic_init(&s->found, 0);
}

/* Gives a run's candidates their place, and stores them if there is room. Returns whether one is
 * Inf or NaN, which reach every threshold. */
static int collect(search *s, size_t offset, const uint16_t *offsets, size_t count,
                   const float *run)
{
    size_t start = atomic_fetch_add(&s->found, count);
    bool fits = start + count <= s->capacity;
    float *values = s->values;
    uint32_t highest = 0;
    for (size_t i = 0; i < count; i++) {
        float value = run[offsets[i]];
        highest = (uint32_t)gsq_max(highest, gsq_magnitude_bits(value));
        if (fits)
            values[start + i] = value;
    }
    if (fits)
        memcpy(s->offsets + start, offsets, count * sizeof *offsets);
    s->runs[offset / RUN] = (run_place){start, (uint32_t)count, highest};
    return highest >= GSQ_INF_BITS;
}

int gsq_topk_absorb(const gsq_codec_view *view, size_t offset, size_t n, const gsq_addend *addend,
                    float *held)
{
    search *s = view->work;
    uint16_t offsets[RUN + GSQ_OFFSETS_SLACK];
    size_t count =
        gsq_sparse_kernels_for(view->simd)->add_and_find(n, addend, held, s->threshold, offsets);
    return collect(s, offset, offsets, count, held);
}

static int absorb(const gsq_codec_view *view, size_t offset, size_t n, const float *input,
                  float *held)
{
    return gsq_topk_absorb(view, offset, n, &(gsq_addend){.input = input}, held);
}

static int absorb_and_clear(const gsq_codec_view *view, size_t offset, size_t n, float *input,
                            float *held)
{
    return gsq_topk_absorb(view, offset, n, &(gsq_addend){.input = input, .cleared = input}, held);
}

/* For the k largest candidates of the first `runs` runs, which are all that there are. */
static gsq_cutoff cutoff_of(search *s, size_t runs, size_t k)
{
    uint32_t highest = 0;
    for (size_t r = 0; r < runs; r++)
        highest = (uint32_t)gsq_max(highest, s->runs[r].highest);
    return gsq_cutoff_find_within(s->found, s->values, k, s->lowest, highest);
}

/* Keeps the k largest of candidates that are in index order. Later ones must beat them all. */
static void make_room(search *s, size_t runs, size_t k)
{
    gsq_cutoff cutoff = cutoff_of(s, runs, k);
    size_t kept = 0;
    for (run_place *run = s->runs; run != s->runs + runs; run++) {
        size_t start = kept;
        for (size_t i = run->start; i < run->start + run->count; i++) {
            s->offsets[kept] = s->offsets[i];
            s->values[kept] = s->values[i];
            kept += gsq_cutoff_admits(&cutoff, s->values[i]);
        }
        *run = (run_place){start, (uint32_t)(kept - start), run->highest};
    }
    s->found = kept;
    s->lowest = (uint32_t)gsq_max(s->lowest, cutoff.key);
    s->threshold = (uint32_t)gsq_max(s->threshold, cutoff.key + 1);
}

/* Collects candidates in index order, from a threshold that is not too high. */
static void search_again(const gsq_codec_view *view, const float *held, size_t k)
{
    search *s = view->work;
    const gsq_sparse_kernels *kernels = gsq_sparse_kernels_for(view->simd);
    uint16_t offsets[RUN + GSQ_OFFSETS_SLACK];
    s->found = 0;
    for (size_t offset = 0; offset < view->count; offset += RUN) {
        size_t n = gsq_min(RUN, view->count - offset);
        if (s->found + n > s->capacity)
            make_room(s, offset / RUN, k);
        size_t count = kernels->find(n, held + offset, s->threshold, offsets);
        collect(s, offset, offsets, count, held + offset);
    }
}

/* Writes the indices of the k largest candidates, in rising order. */
static size_t admit(search *s, size_t runs, size_t k, size_t *indices)
{
    gsq_cutoff cutoff = cutoff_of(s, runs, k);
    const float *values = s->values;
    const uint16_t *offsets = s->offsets;
    size_t count = 0;
    for (size_t r = 0; r < runs; r++) {
        size_t end = s->runs[r].start + s->runs[r].count;
        for (size_t i = s->runs[r].start; i < end && count < k; i++) {
            indices[count] = r * RUN + offsets[i];
            count += gsq_cutoff_admits(&cutoff, values[i]);
        }
    }
    return count;
}

/* Among equal magnitudes, the lowest indices. */
static size_t select_largest(const gsq_codec_view *view, const float *held, size_t k,
                             size_t *indices)
{
    search *s = view->work;
    bool too_few = s->found < k && s->threshold > NONZERO;
    if (too_few)
        s->threshold = s->lowest = NONZERO;
    if (too_few || s->found > s->capacity)
        search_again(view, held, k);
    return admit(s, run_count(view), k, indices);
}

/* ---- The codecs ---- */

static double ratio(const gsq_codec_view *view)
{
    return view->options[0];
}

const gsq_sparse_ops gsq_topk_ops = {
    .size = sizeof gsq_topk_ops,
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
    .sparse = &gsq_topk_ops,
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
    .sparse = &gsq_topk_ops,
};
