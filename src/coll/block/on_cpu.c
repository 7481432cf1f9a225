#include "coll/block/on_cpu.h"

#include "base/numbers.h"
#include "coll/block/piece.h"

#include <string.h>

/* The piece, in tiles that fit the L1 cache. */
static gsq_tile tiles_of(const gsq_pipeline *p, const gsq_piece *piece)
{
    size_t unit = piece->unit->elements;
    return (gsq_tile){.access = &p->task->access,
                      .item = piece->item,
                      .begin = piece->offset,
                      .end = piece->offset + piece->n,
                      .length = gsq_max(unit, p->task->compute->tile / unit * unit)};
}

static char *room_to_keep(const gsq_pipeline *p, const gsq_piece *piece)
{
    return piece->round->kept + gsq_piece_kept_at(p, piece);
}

void gsq_piece_encode(void *argument, size_t index, size_t worker)
{
    const gsq_batch *batch = argument;
    const gsq_pipeline *p = batch->pipeline;
    const gsq_access *access = &p->task->access;
    gsq_piece *piece = batch->on_cpu[index];
    char *header = piece->round->encoded + piece->at;
    bool nonfinite = false;
    if (gsq_piece_is_own(p, piece, 0)) {
        piece->kept =
            gsq_access_read(access, piece->item, piece->offset, piece->n, room_to_keep(p, piece));
    } else {
        void *scratch = gsq_compute_scratch(p->task->compute, worker, 0);
        gsq_coding own = gsq_piece_coding(p, piece, 0);
        nonfinite = !gsq_tiles_encode(tiles_of(p, piece), &own, scratch, header + GSQ_PIECE_HEADER);
    }
    gsq_piece_set_header(header, nonfinite);
}

/* In rank order, this rank's own share unencoded. */
static const void *add_copies(const gsq_pipeline *p, const gsq_piece *piece, const gsq_tile *t,
                              int level, const gsq_coding *copies, void *scratch)
{
    const gsq_item *item = piece->item;
    const gsq_level *peers = &p->grid.level[level];
    const void *own = (const char *)piece->kept + (t->offset - t->begin) * gsq_item_width(item);
    const void *sum = own;
    for (int digit = peers->digit == 0; digit < peers->fanout; digit++, sum = scratch) {
        int shift = (digit - peers->digit + peers->fanout) % peers->fanout;
        if (shift)
            gsq_tile_decode(t, copies, gsq_piece_copy(p, piece, level, shift) + GSQ_PIECE_HEADER,
                            digit ? sum : NULL, scratch);
        else
            gsq_values_add(p->task->access.kernels, item, t->n, sum, own, scratch);
    }
    return sum;
}

/* A shard is never encoded again, so its owner holds nothing back. A channel takes results only in
 * order and as it has room, so they wait for the last stage in `kept`. */
static bool output_shard(const gsq_tile *t, const void *sum, void *scratch, void *kept)
{
    const gsq_access *access = t->access;
    float *residual = gsq_tile_residual(t);
    if (residual) {
        access->kernels->add(t->n, sum, residual, scratch);
        memset(residual, 0, t->n * sizeof *residual);
        sum = scratch;
    }
    bool nonfinite = !gsq_values_finite(access->kernels, t->item, t->n, sum);
    if (access->host)
        memmove(kept, sum, t->n * gsq_item_width(t->item));
    else
        gsq_access_write(access, t->item, t->offset, t->n, sum);
    return nonfinite;
}

void gsq_piece_reduce(void *argument, size_t index, size_t worker)
{
    const gsq_batch *batch = argument;
    const gsq_pipeline *p = batch->pipeline;
    gsq_piece *piece = batch->on_cpu[index];
    void *scratch = gsq_compute_scratch(p->task->compute, worker, 0);
    int level = batch->level;
    gsq_sum_destination destination = gsq_piece_destination(p, piece, level);
    char *header = gsq_piece_sum_header(p, piece, level);
    gsq_coding copies = gsq_piece_coding(p, piece, level);
    gsq_coding onward = gsq_piece_coding(p, piece, level + 1);
    size_t width = gsq_item_width(piece->item);

    bool nonfinite = gsq_piece_copies_flagged(p, piece, level);
    for (gsq_tile t = tiles_of(p, piece); gsq_tile_next(&t);) {
        const void *sum = add_copies(p, piece, &t, level, &copies, scratch);
        char *kept = room_to_keep(p, piece) + (t.offset - t.begin) * width;
        if (destination == GSQ_SUM_KEPT)
            memmove(kept, sum, t.n * width);
        else if (destination == GSQ_SUM_OUTPUT)
            nonfinite |= output_shard(&t, sum, scratch, kept);
        else
            nonfinite |= !gsq_tile_encode(&t, &onward, sum, header + GSQ_PIECE_HEADER);
    }
    piece->kept = room_to_keep(p, piece);
    gsq_piece_set_header(header, nonfinite);
}

void gsq_piece_decode(void *argument, size_t index, size_t worker)
{
    const gsq_batch *batch = argument;
    const gsq_pipeline *p = batch->pipeline;
    const gsq_piece *piece = batch->on_cpu[index];
    void *scratch = gsq_compute_scratch(p->task->compute, worker, 0);
    if (p->mode == GSQ_BLOCK_SHARDS) {
        if (piece->owner == p->task->group.rank)
            gsq_access_write(&p->task->access, piece->item, piece->offset, piece->n, piece->kept);
        return;
    }
    /* An exact sum shows Inf and NaN where they are. */
    if (gsq_piece_flagged(p, piece) && !gsq_item_is_exact(piece->item)) {
        gsq_tiles_write_nan(tiles_of(p, piece), scratch);
        return;
    }
    const char *terms[2];
    int count = gsq_piece_terms(p, piece, terms);
    for (int i = 0; i < count; i++)
        terms[i] += GSQ_PIECE_HEADER;
    gsq_coding coding = gsq_piece_result_coding(p, piece);
    gsq_tiles_decode(tiles_of(p, piece), &coding, terms, count, scratch);
}
