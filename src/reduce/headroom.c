#include "reduce/headroom.h"

#include <math.h>

/* Largest magnitudes, and after the negotiation their sums over the ranks. */
typedef struct {
    float input, drained;
} peaks;

/* More tensors than this share slots, which errs towards Inf. */
enum { SLOTS = GSQ_PAYLOAD_BYTES / sizeof(peaks) };

/* Other codecs that need no feedback are fine enough to stay within twice their input. */
static bool can_outgrow(const gsq_item *item)
{
    return item->buffers.dtype == GSQ_F16 &&
           (item->residual || item->pre.velocity || item->codec->feedback ||
            gsq_codec_is_rotated(item->codec));
}

/* Without a residual, momentum that is cut off is lost, so only modest inputs allow it. */
static float input_limit(const gsq_transaction *txn)
{
    bool loses = txn->item.pre.velocity && !txn->feedback;
    return (loses ? GSQ_F16_MAX / 2 : GSQ_F16_MAX) * txn->item.post.divisor;
}

/* No finite inputs can take a mean past the largest value. */
static bool needs_slot(const gsq_transaction *txn, int ranks)
{
    return can_outgrow(&txn->item) &&
           (txn->item.pre.drain || input_limit(txn) < GSQ_F16_MAX * (float)ranks);
}

/* Inf and NaN never saturate, and must not reach a tensor that shares the slot. */
static void raise_peak(float *peak, float value)
{
    if (isfinite(value) && value > *peak)
        *peak = value;
}

static float largest_input(const gsq_array_kernels *kernels, const gsq_item *item)
{
    if (!item->buffers.gpu)
        return kernels->largest(item->buffers.count, item->buffers.input, item->buffers.dtype);
    float largest = 0;
    gsq_gpu_measure_in_batch(item->buffers.gpu, item->buffers.count, item->buffers.input,
                             item->buffers.dtype, &largest);
    gsq_gpu_finish(item->buffers.gpu);
    return largest;
}

/* A step with a snapshot works on a copy, which has not been filled yet. */
static const float *current_residual(const gsq_transaction *txn)
{
    return txn->awaits_copy.residual ? txn->entry->state.residual : txn->item.residual;
}

void gsq_headroom_measure(gsq_proposal *proposal, const gsq_array_kernels *kernels,
                          const gsq_transaction *txns, size_t n, int ranks)
{
    peaks *slots = (void *)proposal->payload;
    size_t taken = 0;
    for (const gsq_transaction *txn = txns; txn < txns + n; txn++) {
        if (!needs_slot(txn, ranks))
            continue;
        const gsq_item *item = &txn->item;
        peaks *slot = &slots[taken % SLOTS];
        if (taken++ < SLOTS) {
            *slot = (peaks){0};
            proposal->floats += sizeof(peaks) / sizeof(float);
        }
        raise_peak(&slot->input, (float)(largest_input(kernels, item) * item->pre.clip));
        if (item->pre.drain)
            raise_peak(&slot->drained,
                       kernels->largest(item->buffers.count, current_residual(txn), GSQ_F32));
    }
}

/* A shard's sums pass through one rank alone, and so do a local owner's on a single host. */
static void leave_excess_to_one_rank(const gsq_task *task)
{
    if (task->group.rank == 0 || task->shards || task->collective == &gsq_local_collective)
        return;
    for (size_t i = 0; i < task->item_count; i++)
        task->items[i]->post.excess_factor = 0;
}

void gsq_headroom_decide(const gsq_proposal *proposal, const gsq_routes *routes,
                         gsq_transaction *txns, size_t n)
{
    const peaks *slots = (const void *)proposal->payload;
    size_t taken = 0;
    bool holding = false;
    for (gsq_transaction *txn = txns; txn < txns + n; txn++) {
        gsq_item *item = &txn->item;
        peaks sum = needs_slot(txn, routes->ranks) ? slots[taken++ % SLOTS] : (peaks){0};
        if (!can_outgrow(item) || sum.input > input_limit(txn))
            continue;
        item->post.saturated = &txn->saturated;
        /* A residual too large to drain at once stays for another step. */
        if (item->pre.drain && sum.drained > 0 &&
            sum.input + sum.drained > GSQ_F16_MAX * item->post.divisor)
            txn->feedback = true;
        item->post.excess_factor = txn->feedback ? item->post.divisor : 0;
        holding |= txn->feedback;
    }
    for (int kind = 0; holding && kind < GSQ_KINDS; kind++)
        leave_excess_to_one_rank(&routes->tasks[kind]);
}
