#include "coll/block/partition.h"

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

void gsq_partition_plan(gsq_partition *partition, size_t round_bytes, size_t round_elements)
{
    partition->total_cost = 0;
    for (size_t i = 0; i < partition->item_count; i++) {
        const gsq_item *item = partition->items[i];
        if (!item->view.count)
            continue;
        gsq_unit unit = partition->units[i] =
            unit_of(item, partition->returns, round_bytes, round_elements);
        partition->recodes |= unit.sum_codec != item->codec;
        partition->total_cost +=
            ITEM_COST + gsq_div_up(item->view.count, unit.elements) * unit.cost;
    }
    partition->rounds = gsq_div_up(partition->total_cost, round_bytes);
    /* One rank may own all of a tensor, and then receives a round from each of the others. */
    for (size_t s = 0; partition->shards && s < partition->slices; s++) {
        size_t units =
            gsq_div_up(partition->shards[s + 1] - partition->shards[s], partition->units->elements);
        size_t fair_share = gsq_max(1, round_bytes / partition->slices / partition->units->cost);
        partition->rounds = gsq_max(partition->rounds, gsq_div_up(units, fair_share));
    }
}

/* Appends elements [offset, end) of an item to the slice whose end is `tail`. */
static void add_pieces(const gsq_partition *partition, size_t index, size_t offset, size_t end,
                       size_t slice, gsq_slice *tail, gsq_piece *pieces)
{
    gsq_item *item = partition->items[index];
    const gsq_unit *unit = &partition->units[index];
    size_t largest = GSQ_CHUNK / unit->elements * unit->elements;
    for (size_t n; offset < end; offset += n) {
        n = gsq_min(end - offset, largest);
        size_t size = piece_size(item, item->codec, n);
        size_t sum_size = partition->recodes ? piece_size(item, unit->sum_codec, n) : size;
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
static void cut_evenly(gsq_partition *partition, size_t slice, gsq_slice *tail, gsq_piece *pieces)
{
    size_t limit = share(partition->total_cost, partition->round * partition->slices + slice + 1,
                         partition->rounds * partition->slices);
    while (partition->cost < limit) {
        size_t count = partition->items[partition->item]->view.count;
        if (count) {
            const gsq_unit *unit = &partition->units[partition->item];
            size_t units = gsq_min(gsq_div_up(limit - partition->cost, unit->cost),
                                   gsq_div_up(count - partition->offset, unit->elements));
            size_t end = gsq_min(count, partition->offset + units * unit->elements);
            add_pieces(partition, partition->item, partition->offset, end, slice, tail, pieces);
            partition->cost += units * unit->cost + (partition->offset ? 0 : ITEM_COST);
            partition->offset = end;
        }
        if (partition->offset == count) {
            partition->item++;
            partition->offset = 0;
        }
    }
}

static void cut_shard(const gsq_partition *partition, size_t slice, gsq_slice *tail,
                      gsq_piece *pieces)
{
    size_t begin = partition->shards[slice], end = partition->shards[slice + 1];
    size_t step = partition->units->elements, units = gsq_div_up(end - begin, step);
    size_t from = begin + share(units, partition->round, partition->rounds) * step;
    size_t to = begin + share(units, partition->round + 1, partition->rounds) * step;
    add_pieces(partition, 0, from, gsq_min(to, end), slice, tail, pieces);
}

void gsq_partition_next(gsq_partition *partition, gsq_slice *slices, gsq_piece *pieces)
{
    slices[0] = (gsq_slice){0};
    for (size_t s = 0; s < partition->slices; s++) {
        slices[s + 1] = slices[s];
        if (partition->shards)
            cut_shard(partition, s, &slices[s + 1], pieces);
        else
            cut_evenly(partition, s, &slices[s + 1], pieces);
    }
    partition->round++;
}
