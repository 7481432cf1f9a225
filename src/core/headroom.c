#include "core/headroom.h"

#include <math.h>

/* Largest magnitudes, and after the vote their sums over the ranks. */
typedef struct {
    float input, drained;
} peaks;

/* More tensors than this share seats, which errs towards Inf. */
enum { SEATS = GSQ_RIDE_BYTES / sizeof(peaks) };

/* Other codecs that need no feedback are fine enough to stay within twice their input. */
static bool can_outgrow(const gsq_item *item)
{
    return item->dtype == GSQ_F16 && (item->residual || item->velocity || item->codec->feedback ||
                                      gsq_codec_is_rotated(item->codec));
}

/* Without a residual, momentum that is cut off is lost, so only modest inputs allow it. */
static float input_limit(const gsq_claim *claim)
{
    bool loses = claim->item.velocity && !claim->feedback;
    return (loses ? GSQ_F16_MAX / 2 : GSQ_F16_MAX) * claim->item.divisor;
}

/* No finite inputs can take a mean past the largest value. */
static bool needs_seat(const gsq_claim *claim, int ranks)
{
    return can_outgrow(&claim->item) &&
           (claim->item.drain || input_limit(claim) < GSQ_F16_MAX * (float)ranks);
}

/* Inf and NaN never saturate, and must not reach a tensor that shares the seat. */
static void raise_peak(float *peak, float value)
{
    if (isfinite(value) && value > *peak)
        *peak = value;
}

static float largest_input(const gsq_array_kernels *kernels, const gsq_item *item)
{
    if (!item->gpu)
        return kernels->largest(item->count, item->input, item->dtype);
    float largest = 0;
    gsq_gpu_measure_in_batch(item->gpu, item->count, item->input, item->dtype, &largest);
    gsq_gpu_finish(item->gpu);
    return largest;
}

void gsq_headroom_measure(gsq_ballot *ballot, const gsq_array_kernels *kernels,
                          const gsq_claim *claims, size_t n, int ranks)
{
    peaks *seats = (void *)ballot->riders;
    size_t taken = 0;
    for (const gsq_claim *claim = claims; claim < claims + n; claim++) {
        if (!needs_seat(claim, ranks))
            continue;
        const gsq_item *item = &claim->item;
        peaks *seat = &seats[taken % SEATS];
        if (taken++ < SEATS) {
            *seat = (peaks){0};
            ballot->floats += sizeof(peaks) / sizeof(float);
        }
        raise_peak(&seat->input, (float)(largest_input(kernels, item) * item->clip));
        if (item->drain)
            raise_peak(&seat->drained, kernels->largest(item->count, item->residual, GSQ_F32));
    }
}

/* A shard's sums pass through one rank alone, and so do a lane's on a single host. */
static void leave_excess_to_one_rank(const gsq_stream *stream)
{
    if (stream->group.rank == 0 || stream->shards || stream->collective == &gsq_local_collective)
        return;
    for (size_t i = 0; i < stream->item_count; i++)
        stream->items[i]->excess_factor = 0;
}

void gsq_headroom_decide(const gsq_ballot *ballot, const gsq_routes *routes, gsq_claim *claims,
                         size_t n)
{
    const peaks *seats = (const void *)ballot->riders;
    size_t taken = 0;
    bool holding = false;
    for (gsq_claim *claim = claims; claim < claims + n; claim++) {
        gsq_item *item = &claim->item;
        peaks sum = needs_seat(claim, routes->ranks) ? seats[taken++ % SEATS] : (peaks){0};
        if (!can_outgrow(item) || sum.input > input_limit(claim))
            continue;
        item->saturated = &claim->saturated;
        /* A residual too large to drain at once stays for another step. */
        if (item->drain && sum.drained > 0 && sum.input + sum.drained > GSQ_F16_MAX * item->divisor)
            claim->feedback = true;
        item->excess_factor = claim->feedback ? item->divisor : 0;
        holding |= claim->feedback;
    }
    for (int kind = 0; holding && kind < GSQ_KINDS; kind++)
        leave_excess_to_one_rank(&routes->streams[kind]);
}
