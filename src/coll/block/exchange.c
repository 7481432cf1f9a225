#include "coll/block/exchange.h"

/* Between two ranks there is only one slice, which is the range of both. */
static gsq_slice_range range_of(const gsq_pipeline *p, int level, int shift)
{
    gsq_slice_range range = gsq_grid_range(&p->grid, level, shift);
    return p->mode == GSQ_BLOCK_SWAP ? (gsq_slice_range){range.peer, 0, 1} : range;
}

/* Where a range lies in a round's copies, or in its sums. */
typedef struct {
    size_t at, size;
} extent;

static extent copies_of(const gsq_round *round, gsq_slice_range range)
{
    size_t at = round->slices[range.first].at;
    return (extent){at, round->slices[range.end].at - at};
}

static extent sums_of(const gsq_round *round, gsq_slice_range range)
{
    size_t at = round->slices[range.first].sum_at;
    return (extent){at, round->slices[range.end].sum_at - at};
}

/* Empty messages are skipped on both sides. What a peer reads from the shared slots counts as sent,
 * so that a codec tried on one machine shows the bytes it would send between hosts. */
static void send_range(const gsq_pipeline *p, gsq_round *round, gsq_slice_range range, int peer,
                       int tag)
{
    gsq_transport *transport = p->task->transport;
    bool sums = tag >= GSQ_GATHER_TAG;
    extent bytes = sums ? sums_of(round, range) : copies_of(round, range);
    if (p->slots)
        transport->sent_bytes += bytes.size;
    else if (bytes.size)
        gsq_transport_send(transport, &p->task->group, peer, p->task->tag + tag,
                           (sums ? round->result : round->encoded) + bytes.at, bytes.size,
                           &round->sending);
    for (size_t i = round->slices[range.first].piece; i < round->slices[range.end].piece; i++) {
        const gsq_piece *piece = &round->pieces[i];
        piece->item->outcome.sent_bytes += sums ? piece->sum_size : piece->size;
    }
}

static void receive(const gsq_pipeline *p, int peer, int tag, char *into, size_t size,
                    size_t *pending)
{
    if (size && !p->slots)
        gsq_transport_receive(p->task->transport, &p->task->group, peer, p->task->tag + tag, into,
                              size, pending);
}

void gsq_exchange_expect_copies(const gsq_pipeline *p, gsq_round *round, int level)
{
    size_t own_bytes = copies_of(round, range_of(p, level, 0)).size;
    for (int shift = p->grid.level[level].fanout - 1; shift > 0; shift--) {
        gsq_slice_range theirs = range_of(p, level, shift);
        char *copy = p->mode == GSQ_BLOCK_SWAP
                         ? round->result
                         : round->incoming[level] + (size_t)(shift - 1) * own_bytes;
        receive(p, theirs.peer, GSQ_SCATTER_TAG + level, copy, own_bytes,
                &round->scattering[level]);
    }
}

void gsq_exchange_expect_sums(const gsq_pipeline *p, gsq_round *round)
{
    for (int level = 0; p->mode == GSQ_BLOCK_OWNERS && level < p->grid.levels; level++) {
        for (int shift = p->grid.level[level].fanout - 1; shift > 0; shift--) {
            gsq_slice_range theirs = range_of(p, level, shift);
            extent sums = sums_of(round, theirs);
            receive(p, theirs.peer, GSQ_GATHER_TAG + level, round->result + sums.at, sums.size,
                    &round->gathering[level]);
        }
    }
}

/* Each rank starts with the peer after it, so that they do not all send to one at once. */
void gsq_exchange_send_copies(const gsq_pipeline *p, gsq_round *round, int level)
{
    for (int shift = 1; shift < p->grid.level[level].fanout; shift++) {
        gsq_slice_range theirs = range_of(p, level, shift);
        extent copies = copies_of(round, theirs);
        send_range(p, round, theirs, theirs.peer, GSQ_SCATTER_TAG + level);
        if (p->slots)
            gsq_slots_put(p->slots, round->index, copies.at, round->encoded + copies.at,
                          copies.size);
    }
    if (p->slots)
        gsq_slots_reach(p->slots, GSQ_PUT_COPIES, round->index);
}

void gsq_exchange_send_sums(const gsq_pipeline *p, gsq_round *round, int level)
{
    gsq_slice_range own = range_of(p, level, 0);
    for (int shift = 1; shift < p->grid.level[level].fanout; shift++)
        send_range(p, round, own, range_of(p, level, shift).peer, GSQ_GATHER_TAG + level);
    if (p->slots) {
        extent sums = sums_of(round, own);
        gsq_slots_put(p->slots, round->index, p->slot_sums_at + sums.at, round->result + sums.at,
                      sums.size);
        gsq_slots_reach(p->slots, GSQ_PUT_SUMS, round->index);
    }
}

bool gsq_exchange_has_copies(const gsq_pipeline *p, const gsq_round *round, int level)
{
    if (p->slots)
        return gsq_slots_all_reached(p->slots, GSQ_PUT_COPIES, round->index);
    return !round->scattering[level];
}

bool gsq_exchange_has_sums(const gsq_pipeline *p, const gsq_round *round, int level)
{
    if (p->slots && p->mode == GSQ_BLOCK_OWNERS)
        return gsq_slots_all_reached(p->slots, GSQ_PUT_SUMS, round->index);
    return !round->gathering[level];
}

void gsq_exchange_release(const gsq_pipeline *p, const gsq_round *round)
{
    if (p->slots)
        gsq_slots_reach(p->slots, GSQ_READ_ALL, round->index);
}

bool gsq_exchange_is_over(const gsq_pipeline *p, const gsq_round *round)
{
    return p->slots ? gsq_slots_all_reached(p->slots, GSQ_READ_ALL, round->index) : !round->sending;
}
