#include "reduce/inline_payload.h"

#include "tensor/values.h"

#include <string.h>

bool gsq_inline_fits(const gsq_transaction *txns, size_t n)
{
    size_t bytes = 0;
    for (size_t i = 0; i < n; i++) {
        const gsq_item *item = &txns[i].item;
        bytes += item->buffers.count * gsq_item_width(item);
        if (bytes > GSQ_PAYLOAD_BYTES || !gsq_item_is_exact(item) || item->residual ||
            item->pre.velocity)
            return false;
    }
    return true;
}

/* Doubles come first, then floats, each in call order. */
typedef struct {
    char *doubles, *floats;
} payload_positions;

static payload_positions first_positions(gsq_proposal *proposal)
{
    return (payload_positions){(char *)proposal->payload,
                               (char *)(proposal->payload + proposal->doubles)};
}

static void *take_position(payload_positions *positions, const gsq_item *item)
{
    char **next = gsq_item_is_wide(item) ? &positions->doubles : &positions->floats;
    char *position = *next;
    *next += item->buffers.count * gsq_item_width(item);
    return position;
}

void gsq_inline_pack(gsq_proposal *proposal, const gsq_array_kernels *kernels,
                     gsq_transaction *txns, size_t n)
{
    for (size_t i = 0; i < n; i++) {
        const gsq_item *item = &txns[i].item;
        *(gsq_item_is_wide(item) ? &proposal->doubles : &proposal->floats) +=
            (uint32_t)item->buffers.count;
    }
    payload_positions positions = first_positions(proposal);
    for (size_t i = 0; i < n; i++) {
        const gsq_item *item = &txns[i].item;
        if (!item->buffers.count)
            continue;
        void *position = take_position(&positions, item);
        const void *values = gsq_values_load(kernels, item, 0, item->buffers.count, position);
        if (values != position)
            memcpy(position, values, item->buffers.count * gsq_item_width(item));
    }
}

void gsq_inline_unpack(gsq_proposal *proposal, const gsq_array_kernels *kernels,
                       gsq_transaction *txns, size_t n, uint64_t sent)
{
    size_t bytes = proposal->doubles * sizeof(double) + proposal->floats * sizeof(float);
    payload_positions positions = first_positions(proposal);
    for (size_t i = 0; i < n; i++) {
        gsq_item *item = &txns[i].item;
        if (!item->buffers.count)
            continue;
        const void *sums = take_position(&positions, item);
        item->outcome.nonfinite = !gsq_values_finite(kernels, item, item->buffers.count, sums);
        item->outcome.sent_bytes = sent * item->buffers.count * gsq_item_width(item) / bytes;
        gsq_values_store(kernels, item, 0, item->buffers.count, sums);
    }
}
