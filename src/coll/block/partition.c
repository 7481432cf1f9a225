#include "coll/block/partition.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/tensor.h"

#include <string.h>

enum {
    SMALLEST_UNIT = 64,
    ITEM_COST = 128, /* bounds the pieces in a round of tiny tensors */
};

static size_t encoded_size(const gsq_partition *partition, const gsq_item *item,
                           const gsq_codec *codec, size_t n)
{
    if (gsq_item_is_wide(item) || (partition->copies && gsq_item_is_exact(item)))
        return n * gsq_dtype_size(item->buffers.dtype);
    return codec->block->encoded_size(&item->view, n);
}

static size_t piece_size(const gsq_partition *partition, const gsq_item *item,
                         const gsq_codec *codec, size_t n)
{
    return GSQ_PIECE_HEADER +
           gsq_round_up(encoded_size(partition, item, codec, n), GSQ_PIECE_HEADER);
}

/* Cost is in bytes in transit, with a floor per element that bounds the work in a round. */
static gsq_unit unit_of(const gsq_partition *partition, const gsq_item *item, size_t round_bytes,
                        size_t round_elements)
{
    size_t granule = gsq_item_is_exact(item) ? 1 : item->codec->block->granule(&item->view);
    gsq_unit unit = {.elements = gsq_round_up(SMALLEST_UNIT, granule)};
    unit.sum_codec =
        partition->returns ? gsq_block_sum_codec(item->codec, item->view.options) : item->codec;
    unit.bytes = encoded_size(partition, item, item->codec, unit.elements);
    unit.sum_bytes = encoded_size(partition, item, unit.sum_codec, unit.elements);
    unit.cost = gsq_max(gsq_max(unit.bytes, unit.sum_bytes),
                        gsq_div_up(unit.elements * round_bytes, round_elements));
    return unit;
}

/* ---- Shards ---- */

/* Elements [offset, offset + n) of an item's part. */
typedef struct {
    size_t item, offset, n;
} stretch;

/* What is left of the shard at the cursor, within the item's part. */
static stretch rest_of_shard(const gsq_partition *partition, size_t slice)
{
    const gsq_shard_cursor *at = &partition->shards[slice];
    const gsq_item *item = partition->items[at->item];
    const gsq_rank_map *map = partition->map;
    size_t rank = map ? (size_t)map->members[(size_t)map->first[slice] + at->member] : slice;
    size_t begin = gsq_max(item->buffers.limits[rank], item->part.begin) + at->done;
    size_t end = gsq_min(item->buffers.limits[rank + 1], item->part.begin + item->view.count);
    return (stretch){at->item, begin - item->part.begin, begin < end ? end - begin : 0};
}

/* Takes a slice's next stretch, unless it has `spent` this round's cost, or nothing is left. */
static bool take_stretch(const gsq_partition *partition, size_t slice, size_t *spent, stretch *next)
{
    const gsq_rank_map *map = partition->map;
    size_t members = map ? (size_t)(map->first[slice + 1] - map->first[slice]) : 1;
    gsq_shard_cursor *at = &partition->shards[slice];
    for (; at->item < partition->item_count; at->item++, at->member = 0) {
        for (; at->member < members; at->member++, at->done = 0) {
            if (!(*next = rest_of_shard(partition, slice)).n)
                continue;
            const gsq_unit *unit = &partition->units[at->item];
            size_t left = gsq_max(partition->slice_cost, *spent + ITEM_COST) - *spent - ITEM_COST;
            if (*spent && left < unit->cost)
                return false;
            next->n = gsq_min(next->n, gsq_max(1, left / unit->cost) * unit->elements);
            *spent += ITEM_COST + gsq_div_up(next->n, unit->elements) * unit->cost;
            at->done += next->n;
            return true;
        }
    }
    return false;
}

static void rewind_shards(const gsq_partition *partition)
{
    memset(partition->shards, 0, partition->slices * sizeof *partition->shards);
}

/* Goes through all rounds, and counts them. Returns the number of stretches, and lists them unless
 * `stripes` is NULL. */
static size_t walk_shards(gsq_partition *partition, gsq_stripe *stripes)
{
    size_t count = 0;
    rewind_shards(partition);
    for (partition->rounds = 0;; partition->rounds++) {
        size_t before = count;
        stretch next;
        for (size_t slice = 0; slice < partition->slices; slice++) {
            for (size_t spent = 0; take_stretch(partition, slice, &spent, &next); count++) {
                gsq_item *item = partition->items[next.item];
                if (stripes)
                    stripes[count] = (gsq_stripe){item, item->part.begin + next.offset, next.n, 0};
            }
        }
        if (count == before)
            return count;
    }
}

/* ---- Planning ---- */

static void plan_units(gsq_partition *partition, size_t round_bytes, size_t round_elements)
{
    partition->total_cost = 0;
    for (size_t i = 0; i < partition->item_count; i++) {
        const gsq_item *item = partition->items[i];
        if (!item->view.count)
            continue;
        gsq_unit unit = partition->units[i] = unit_of(partition, item, round_bytes, round_elements);
        partition->recodes |= unit.sum_codec != item->codec;
        partition->total_cost +=
            ITEM_COST + gsq_div_up(item->view.count, unit.elements) * unit.cost;
    }
    partition->slice_cost = round_bytes / partition->slices;
}

void gsq_partition_plan(gsq_partition *partition, size_t round_bytes, size_t round_elements)
{
    plan_units(partition, round_bytes, round_elements);
    if (partition->shards)
        walk_shards(partition, NULL);
    else
        partition->rounds = gsq_div_up(partition->total_cost, round_bytes);
}

gsq_status gsq_partition_order_channel(gsq_partition *partition, gsq_channel *channel,
                                       gsq_buffer *stripes, size_t round_bytes,
                                       size_t round_elements)
{
    size_t first[GSQ_MAX_LOCAL_OWNERS + 1] = {0};
    /* Whether a part has the tensor's shape must not depend on the rank that asks. */
    for (size_t i = 0; i < partition->item_count; i++)
        partition->items[i]->view.ndim = 0;
    for (int listing = 0; listing < 2; listing++) {
        if (listing)
            GSQ_TRY(gsq_buffer_reserve(stripes, first[channel->local_owners], sizeof(gsq_stripe)));
        for (int owner = 0; owner < channel->local_owners; owner++) {
            gsq_stripe *list = listing ? (gsq_stripe *)stripes->data + first[owner] : NULL;
            gsq_channel_narrow(channel, owner);
            plan_units(partition, round_bytes, round_elements);
            first[owner + 1] = first[owner] + walk_shards(partition, list);
        }
    }
    gsq_channel_narrow(channel, channel->rank);
    gsq_channel_reorder(channel, stripes->data, first);
    return GSQ_OK;
}

/* ---- Cutting ---- */

/* Appends elements [offset, end) of an item to the slice whose end is `tail`. */
static void add_pieces(const gsq_partition *partition, size_t index, size_t offset, size_t end,
                       size_t slice, gsq_slice *tail, gsq_piece *pieces)
{
    gsq_item *item = partition->items[index];
    const gsq_unit *unit = &partition->units[index];
    size_t largest = GSQ_CHUNK / unit->elements * unit->elements;
    for (size_t n; offset < end; offset += n) {
        n = gsq_min(end - offset, largest);
        size_t size = piece_size(partition, item, item->codec, n);
        size_t sum_size =
            partition->recodes ? piece_size(partition, item, unit->sum_codec, n) : size;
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
    stretch next;
    for (size_t spent = 0; take_stretch(partition, slice, &spent, &next);)
        add_pieces(partition, next.item, next.offset, next.offset + next.n, slice, tail, pieces);
}

void gsq_partition_next(gsq_partition *partition, gsq_slice *slices, gsq_piece *pieces)
{
    slices[0] = (gsq_slice){0};
    if (partition->shards && partition->round == 0)
        rewind_shards(partition);
    for (size_t s = 0; s < partition->slices; s++) {
        slices[s + 1] = slices[s];
        if (partition->shards)
            cut_shard(partition, s, &slices[s + 1], pieces);
        else
            cut_evenly(partition, s, &slices[s + 1], pieces);
    }
    partition->round++;
}
