#include "coll/block/cut.h"

#include "base/numbers.h"

enum {
    SMALLEST_UNIT = 64,
    ITEM_COST = 128, /* bounds the pieces in a round of tiny tensors */
};

static size_t encoded_size(const gsq_item *item, const gsq_codec *codec, size_t n)
{
    if (gsq_item_is_wide(item))
        return n * sizeof(double);
    return codec->block->encoded_size(&item->view, n);
}

static size_t piece_size(const gsq_item *item, const gsq_codec *codec, size_t n)
{
    return GSQ_PIECE_HEADER + gsq_round_up(encoded_size(item, codec, n), GSQ_PIECE_HEADER);
}

/* Cost is in bytes in transit, with a floor per element that bounds the work in a round. */
static gsq_unit unit_of(const gsq_item *item, bool returns, size_t round_bytes,
                        size_t round_elements)
{
    size_t granule = gsq_item_is_exact(item) ? 1 : item->codec->block->granule(&item->view);
    gsq_unit unit = {.elements = gsq_round_up(SMALLEST_UNIT, granule)};
    unit.sum_codec = returns ? gsq_block_sum_codec(item->codec, item->view.options) : item->codec;
    unit.bytes = encoded_size(item, item->codec, unit.elements);
    unit.sum_bytes = encoded_size(item, unit.sum_codec, unit.elements);
    unit.cost = gsq_max(gsq_max(unit.bytes, unit.sum_bytes),
                        gsq_div_up(unit.elements * round_bytes, round_elements));
    return unit;
}

void gsq_cutter_plan(gsq_cutter *cutter, size_t round_bytes, size_t round_elements)
{
    cutter->total_cost = 0;
    for (size_t i = 0; i < cutter->item_count; i++) {
        const gsq_item *item = cutter->items[i];
        if (!item->view.count)
            continue;
        gsq_unit unit = cutter->units[i] =
            unit_of(item, cutter->returns, round_bytes, round_elements);
        cutter->recodes |= unit.sum_codec != item->codec;
        cutter->total_cost += ITEM_COST + gsq_div_up(item->view.count, unit.elements) * unit.cost;
    }
    cutter->rounds = gsq_div_up(cutter->total_cost, round_bytes);
    /* One rank may own all of a tensor, and then receives a round from each of the others. */
    for (size_t s = 0; cutter->shards && s < cutter->slices; s++) {
        size_t units =
            gsq_div_up(cutter->shards[s + 1] - cutter->shards[s], cutter->units->elements);
        size_t fair_share = gsq_max(1, round_bytes / cutter->slices / cutter->units->cost);
        cutter->rounds = gsq_max(cutter->rounds, gsq_div_up(units, fair_share));
    }
}

/* Appends elements [offset, end) of an item to the slice whose end is `tail`. */
static void add_pieces(const gsq_cutter *cutter, size_t index, size_t offset, size_t end,
                       size_t slice, gsq_slice *tail, gsq_piece *pieces)
{
    gsq_item *item = cutter->items[index];
    const gsq_unit *unit = &cutter->units[index];
    size_t largest = GSQ_CHUNK / unit->elements * unit->elements;
    for (size_t n; offset < end; offset += n) {
        n = gsq_min(end - offset, largest);
        size_t size = piece_size(item, item->codec, n);
        size_t sum_size = cutter->recodes ? piece_size(item, unit->sum_codec, n) : size;
        if (pieces)
            pieces[tail->piece] = (gsq_piece){.item = item,
                                              .unit = unit,
                                              .offset = offset,
                                              .n = n,
                                              .at = tail->at,
                                              .size = size,
                                              .sum_at = tail->sum_at,
                                              .sum_size = sum_size,
                                              .owner = (int)slice,
                                              .raw_at = tail->raw_at};
        tail->piece++;
        tail->at += size;
        tail->sum_at += sum_size;
        tail->raw_at += gsq_round_up(n * gsq_item_width(item), sizeof(double));
    }
}

/* floor(total x part / parts), without overflow. */
static size_t share(size_t total, size_t part, size_t parts)
{
    __extension__ typedef unsigned __int128 wide;
    return (size_t)((wide)total * part / parts);
}

/* Limits are shares of the whole call, so rounding to units never adds up. */
static void cut_evenly(gsq_cutter *cutter, size_t slice, gsq_slice *tail, gsq_piece *pieces)
{
    size_t limit = share(cutter->total_cost, cutter->round * cutter->slices + slice + 1,
                         cutter->rounds * cutter->slices);
    while (cutter->cost < limit) {
        size_t count = cutter->items[cutter->item]->view.count;
        if (count) {
            const gsq_unit *unit = &cutter->units[cutter->item];
            size_t units = gsq_min(gsq_div_up(limit - cutter->cost, unit->cost),
                                   gsq_div_up(count - cutter->offset, unit->elements));
            size_t end = gsq_min(count, cutter->offset + units * unit->elements);
            add_pieces(cutter, cutter->item, cutter->offset, end, slice, tail, pieces);
            cutter->cost += units * unit->cost + (cutter->offset ? 0 : ITEM_COST);
            cutter->offset = end;
        }
        if (cutter->offset == count) {
            cutter->item++;
            cutter->offset = 0;
        }
    }
}

static void cut_shard(const gsq_cutter *cutter, size_t slice, gsq_slice *tail, gsq_piece *pieces)
{
    size_t begin = cutter->shards[slice], end = cutter->shards[slice + 1];
    size_t step = cutter->units->elements, units = gsq_div_up(end - begin, step);
    size_t from = begin + share(units, cutter->round, cutter->rounds) * step;
    size_t to = begin + share(units, cutter->round + 1, cutter->rounds) * step;
    add_pieces(cutter, 0, from, gsq_min(to, end), slice, tail, pieces);
}

void gsq_cutter_next(gsq_cutter *cutter, gsq_slice *slices, gsq_piece *pieces)
{
    slices[0] = (gsq_slice){0};
    for (size_t s = 0; s < cutter->slices; s++) {
        slices[s + 1] = slices[s];
        if (cutter->shards)
            cut_shard(cutter, s, &slices[s + 1], pieces);
        else
            cut_evenly(cutter, s, &slices[s + 1], pieces);
    }
    cutter->round++;
}
