#include "coll/block/piece.h"

#include <string.h>

gsq_coding gsq_piece_coding(const gsq_pipeline *p, const gsq_piece *piece, int leg)
{
    const gsq_unit *unit = piece->unit;
    bool sums = leg == p->grid.levels;
    gsq_coding c = {sums ? unit->sum_codec : piece->item->codec, piece->item->view, unit->elements,
                    sums ? unit->sum_bytes : unit->bytes};
    c.view.stage = (unsigned)leg;
    return c;
}

gsq_coding gsq_piece_result_coding(const gsq_pipeline *p, const gsq_piece *piece)
{
    return gsq_piece_coding(p, piece, p->mode == GSQ_BLOCK_SWAP ? 0 : p->grid.levels);
}

void gsq_piece_set_header(char *header, bool nonfinite)
{
    memset(header, 0, GSQ_PIECE_HEADER);
    header[0] = (char)nonfinite;
}

bool gsq_piece_is_own(const gsq_pipeline *p, const gsq_piece *piece, int level)
{
    gsq_slice_range own = gsq_grid_range(&p->grid, level, 0);
    return p->mode != GSQ_BLOCK_SWAP && piece->owner >= own.first && piece->owner < own.end;
}

size_t gsq_piece_kept_at(const gsq_pipeline *p, const gsq_piece *piece)
{
    return piece->raw_at - piece->round->slices[gsq_grid_range(&p->grid, 0, 0).first].raw_at;
}

size_t gsq_piece_inbox_stride(const gsq_pipeline *p, const gsq_piece *piece, int level)
{
    gsq_slice_range own = gsq_grid_range(&p->grid, level, 0);
    return piece->round->slices[own.end].at - piece->round->slices[own.first].at;
}

char *gsq_piece_inbox(const gsq_pipeline *p, const gsq_piece *piece, int level, int shift)
{
    size_t start = piece->round->slices[gsq_grid_range(&p->grid, level, 0).first].at;
    return piece->round->incoming[level] +
           (size_t)(shift - 1) * gsq_piece_inbox_stride(p, piece, level) + (piece->at - start);
}

const char *gsq_piece_copy(const gsq_pipeline *p, const gsq_piece *piece, int level, int shift)
{
    if (!p->slots)
        return gsq_piece_inbox(p, piece, level, shift);
    int peer = gsq_grid_range(&p->grid, level, shift).peer;
    return gsq_slots_at(p->slots, peer, piece->round->index) + piece->at;
}

/* The piece's header in `encoded` carries the flags of the levels so far. */
bool gsq_piece_copies_flagged(const gsq_pipeline *p, const gsq_piece *piece, int level)
{
    bool nonfinite = piece->round->encoded[piece->at];
    for (int shift = 1; shift < p->grid.level[level].fanout; shift++)
        nonfinite |= *gsq_piece_copy(p, piece, level, shift);
    return nonfinite;
}

gsq_sum_destination gsq_piece_destination(const gsq_pipeline *p, const gsq_piece *piece, int level)
{
    if (level + 1 < p->grid.levels)
        return gsq_piece_is_own(p, piece, level + 1) ? GSQ_SUM_KEPT : GSQ_SUM_SENT;
    return p->mode == GSQ_BLOCK_SHARDS ? GSQ_SUM_OUTPUT : GSQ_SUM_SENT;
}

char *gsq_piece_sum_header(const gsq_pipeline *p, const gsq_piece *piece, int level)
{
    bool last = level + 1 == p->grid.levels;
    return last ? piece->round->result + piece->sum_at : piece->round->encoded + piece->at;
}

int gsq_piece_terms(const gsq_pipeline *p, const gsq_piece *piece, const char *terms[2])
{
    const gsq_group *group = &p->task->group;
    int source = p->mode == GSQ_BLOCK_SWAP ? 1 - group->rank : piece->owner;
    const char *sums = piece->round->result;
    if (p->slots && source != group->rank)
        sums = gsq_slots_at(p->slots, source, piece->round->index) + p->slot_sums_at;
    terms[0] = terms[1] = sums + piece->sum_at;
    if (p->mode != GSQ_BLOCK_SWAP)
        return 1;
    terms[group->rank] = piece->round->encoded + piece->at;
    return group->size;
}

bool gsq_piece_flagged(const gsq_pipeline *p, const gsq_piece *piece)
{
    if (p->mode == GSQ_BLOCK_SHARDS && piece->owner != p->task->group.rank)
        return false;
    const char *terms[2];
    int count = gsq_piece_terms(p, piece, terms);
    return *terms[0] || *terms[count - 1];
}
