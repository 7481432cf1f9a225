#include "coll/block/round.h"

#include <string.h>

gsq_coding gsq_piece_coding(const gsq_batch *batch, const gsq_piece *piece, int stage)
{
    const gsq_unit *unit = piece->unit;
    bool sums = stage == batch->grid->levels;
    gsq_coding c = {sums ? unit->sum_codec : piece->item->codec, piece->item->view,
                    sums ? unit->sum_bytes : unit->bytes};
    c.view.stage = (unsigned)stage;
    return c;
}

void gsq_piece_set_header(char *header, bool nonfinite)
{
    memset(header, 0, GSQ_PIECE_HEADER);
    header[0] = (char)nonfinite;
}

bool gsq_piece_is_own(const gsq_batch *batch, int level, size_t index)
{
    gsq_slice_range own = gsq_grid_range(batch->grid, level, 0);
    const gsq_slice *slices = batch->round->slices;
    return index >= slices[own.first].piece && index < slices[own.end].piece;
}

size_t gsq_piece_kept_at(const gsq_batch *batch, const gsq_piece *piece)
{
    return piece->raw_at - batch->round->slices[gsq_grid_range(batch->grid, 0, 0).first].raw_at;
}

static const char *pinned_by(const gsq_batch *batch, int rank, size_t at)
{
    return gsq_slots_at(batch->slots, rank, batch->round->index) + at;
}

size_t gsq_batch_copy_stride(const gsq_batch *batch)
{
    gsq_slice_range own = gsq_grid_range(batch->grid, batch->level, 0);
    return batch->round->slices[own.end].at - batch->round->slices[own.first].at;
}

char *gsq_piece_inbox(const gsq_batch *batch, const gsq_piece *piece, int shift)
{
    size_t start = batch->round->slices[gsq_grid_range(batch->grid, batch->level, 0).first].at;
    return batch->round->incoming[batch->level] +
           (size_t)(shift - 1) * gsq_batch_copy_stride(batch) + (piece->at - start);
}

const char *gsq_piece_copy(const gsq_batch *batch, const gsq_piece *piece, int shift)
{
    if (batch->slots)
        return pinned_by(batch, gsq_grid_range(batch->grid, 0, shift).peer, piece->at);
    return gsq_piece_inbox(batch, piece, shift);
}

/* The piece's header in `encoded` carries the flags of the levels so far. */
bool gsq_piece_copies_flagged(const gsq_batch *batch, const gsq_piece *piece)
{
    bool nonfinite = batch->round->encoded[piece->at];
    for (int shift = 1; shift < batch->grid->level[batch->level].fanout; shift++)
        nonfinite |= *gsq_piece_copy(batch, piece, shift);
    return nonfinite;
}

gsq_fate gsq_piece_fate(const gsq_batch *batch, size_t index)
{
    if (batch->level + 1 < batch->grid->levels)
        return gsq_piece_is_own(batch, batch->level + 1, index) ? GSQ_SUM_KEPT : GSQ_SUM_SENT;
    return batch->mode == GSQ_BLOCK_SHARDS ? GSQ_SUM_OUTPUT : GSQ_SUM_SENT;
}

char *gsq_piece_sum_header(const gsq_batch *batch, const gsq_piece *piece)
{
    bool last = batch->level + 1 == batch->grid->levels;
    return last ? batch->round->result + piece->sum_at : batch->round->encoded + piece->at;
}

gsq_coding gsq_piece_result_coding(const gsq_batch *batch, const gsq_piece *piece)
{
    return gsq_piece_coding(batch, piece, batch->mode == GSQ_BLOCK_SWAP ? 0 : batch->grid->levels);
}

int gsq_piece_terms(const gsq_batch *batch, const gsq_piece *piece, const char *terms[2])
{
    const gsq_group *group = &batch->task->group;
    int source = batch->mode == GSQ_BLOCK_SWAP ? 1 - group->rank : piece->owner;
    bool pinned = batch->slots && source != group->rank;
    terms[0] = terms[1] =
        pinned ? pinned_by(batch, source, batch->round->pinned_sums_at + piece->sum_at)
               : batch->round->result + piece->sum_at;
    if (batch->mode != GSQ_BLOCK_SWAP)
        return 1;
    terms[group->rank] = batch->round->encoded + piece->at;
    return group->size;
}

bool gsq_piece_flagged(const gsq_batch *batch, const gsq_piece *piece)
{
    const char *terms[2];
    int count = gsq_piece_terms(batch, piece, terms);
    return *terms[0] || *terms[count - 1];
}
