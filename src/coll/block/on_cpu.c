/* Pieces are worked in tiles that stay in the L1 cache from conversion to encoding, so each
 * element crosses the memory bus once in each direction. Tiles are whole granules, so their size
 * does not change the bytes. */
#include "coll/block/on_cpu.h"

#include "base/numbers.h"
#include "coll/block/piece.h"

#include <string.h>

/* Elements [skip, skip + n) of a piece. */
typedef struct {
    const gsq_piece *piece;
    size_t skip, n;
    size_t offset; /* in the item's part */
} tile;

/* Bytes from a piece's header to the tile's encoding. */
static size_t place_of(const tile *t, const gsq_coding *c)
{
    return GSQ_PIECE_HEADER + t->skip / t->piece->unit->elements * c->unit_bytes;
}

static bool next_tile(const gsq_pipeline *p, tile *t)
{
    const gsq_piece *piece = t->piece;
    size_t unit = piece->unit->elements;
    t->skip += t->n;
    t->n = gsq_min(piece->n - t->skip, gsq_max(unit, p->task->compute->tile / unit * unit));
    t->offset = piece->offset + t->skip;
    return t->n != 0;
}

/* NULL without feedback. */
static float *residual_of(const tile *t)
{
    const gsq_item *item = t->piece->item;
    return item->residual && !item->pre.drain ? item->residual + item->part.begin + t->offset
                                              : NULL;
}

/* Returns whether a value was not finite. */
static bool encode_tile(const gsq_pipeline *p, const tile *t, const gsq_coding *c,
                        const void *values, char *header)
{
    const gsq_item *item = t->piece->item;
    char *bytes = header + place_of(t, c);
    if (!gsq_item_is_wide(item))
        return c->codec->block->encode(&c->view, t->offset, t->n, values, residual_of(t), bytes);
    memcpy(bytes, values, t->n * sizeof(double));
    return !gsq_values_finite(p->task->access.kernels, item, t->n, values);
}

__attribute__((nonnull(6))) static void decode_tile(const gsq_pipeline *p, const tile *t,
                                                    const gsq_coding *c, const char *header,
                                                    const void *addend, void *sum)
{
    const gsq_item *item = t->piece->item;
    const char *bytes = header + place_of(t, c);
    if (!gsq_item_is_wide(item))
        c->codec->block->decode(&c->view, t->offset, t->n, bytes, addend, sum);
    else if (addend)
        gsq_values_add(p->task->access.kernels, item, t->n, addend, bytes, sum);
    else
        memcpy(sum, bytes, t->n * sizeof(double));
}

static void decode_two_tiles(const gsq_pipeline *p, const tile *t, const gsq_coding *c,
                             const char *const headers[2], void *sum)
{
    const gsq_item *item = t->piece->item;
    const char *first = headers[0] + place_of(t, c), *second = headers[1] + place_of(t, c);
    if (gsq_item_is_wide(item))
        gsq_values_add(p->task->access.kernels, item, t->n, first, second, sum);
    else
        gsq_block_decode_sum(c->codec, &c->view, t->offset, t->n, first, second, sum);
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
        for (tile t = {.piece = piece}; next_tile(p, &t);) {
            const void *values = gsq_access_read(access, piece->item, t.offset, t.n, scratch);
            nonfinite |= encode_tile(p, &t, &own, values, header);
        }
    }
    gsq_piece_set_header(header, nonfinite);
}

/* In rank order, this rank's own share unencoded. */
static const void *add_copies(const gsq_pipeline *p, const tile *t, int level,
                              const gsq_coding *copies, void *scratch)
{
    const gsq_item *item = t->piece->item;
    const gsq_level *peers = &p->grid.level[level];
    const void *own = (const char *)t->piece->kept + t->skip * gsq_item_width(item);
    const void *sum = own;
    for (int digit = peers->digit == 0; digit < peers->fanout; digit++, sum = scratch) {
        int shift = (digit - peers->digit + peers->fanout) % peers->fanout;
        if (shift)
            decode_tile(p, t, copies, gsq_piece_copy(p, t->piece, level, shift), digit ? sum : NULL,
                        scratch);
        else
            gsq_values_add(p->task->access.kernels, item, t->n, sum, own, scratch);
    }
    return sum;
}

/* A shard is never encoded again, so its owner holds nothing back. */
static bool output_shard(const gsq_pipeline *p, const tile *t, const void *sum, void *scratch)
{
    const gsq_access *access = &p->task->access;
    float *residual = residual_of(t);
    if (residual) {
        access->kernels->add(t->n, sum, residual, scratch);
        memset(residual, 0, t->n * sizeof *residual);
        sum = scratch;
    }
    bool nonfinite = !gsq_values_finite(access->kernels, t->piece->item, t->n, sum);
    gsq_access_write(access, t->piece->item, t->offset, t->n, sum);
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
    for (tile t = {.piece = piece}; next_tile(p, &t);) {
        const void *sum = add_copies(p, &t, level, &copies, scratch);
        if (destination == GSQ_SUM_KEPT)
            memmove(room_to_keep(p, piece) + t.skip * width, sum, t.n * width);
        else if (destination == GSQ_SUM_OUTPUT)
            nonfinite |= output_shard(p, &t, sum, scratch);
        else
            nonfinite |= encode_tile(p, &t, &onward, sum, header);
    }
    piece->kept = room_to_keep(p, piece);
    gsq_piece_set_header(header, nonfinite);
}

void gsq_piece_decode(void *argument, size_t index, size_t worker)
{
    const gsq_batch *batch = argument;
    const gsq_pipeline *p = batch->pipeline;
    const gsq_access *access = &p->task->access;
    const gsq_piece *piece = batch->on_cpu[index];
    void *scratch = gsq_compute_scratch(p->task->compute, worker, 0);
    const char *terms[2];
    int count = gsq_piece_terms(p, piece, terms);
    gsq_coding c = gsq_piece_result_coding(p, piece);
    /* An exact sum shows Inf and NaN where they are. */
    bool lost = gsq_piece_flagged(p, piece) && !gsq_item_is_exact(piece->item);
    for (tile t = {.piece = piece}; next_tile(p, &t);) {
        void *sum = gsq_access_target(piece->item, t.offset, t.n, scratch);
        if (lost)
            gsq_values_fill_nan(piece->item, t.n, sum);
        else if (count == 1)
            decode_tile(p, &t, &c, terms[0], NULL, sum);
        else
            decode_two_tiles(p, &t, &c, terms, sum);
        gsq_access_write(access, piece->item, t.offset, t.n, sum);
    }
}
