/* Owners add the entries of their indices, pass on the largest sums and hold back the rest.
 *
 * Ok-Topk (Li and Hoefler, 2022) balances owners by agreeing on index ranges. Here the tensor is
 * cut into rows of one index for each rank, and a hash of the row and the step rotates the row's
 * owners. That balances any pattern of entries with no exchange, and an index travels as its row.
 * The step is in the hash because what an owner holds back is likely to be its next choice. */
#include "coll/sparse/sparse.h"

#include "codecs/sparse/cutoff.h"

typedef struct {
    uint64_t seed;
    size_t ranks;
} ownership;

static ownership ownership_of(const gsq_sparse *s, const gsq_sparse_part *part)
{
    const gsq_codec_view *view = &part->selection.view;
    return (ownership){gsq_mix(view->shared_seed, view->step), s->ranks};
}

static size_t rotation(ownership o, size_t row)
{
    return (size_t)((gsq_mix(o.seed, row) >> 32) * o.ranks >> 32);
}

static size_t wrap(ownership o, size_t sum)
{
    return sum < o.ranks ? sum : sum - o.ranks;
}

static size_t owner_of(ownership o, size_t index)
{
    return wrap(o, index % o.ranks + rotation(o, index / o.ranks));
}

static size_t index_of(ownership o, size_t owner, size_t row)
{
    return row * o.ranks + wrap(o, owner + o.ranks - rotation(o, row));
}

static unsigned bits_for(size_t range)
{
    unsigned bits = 0;
    while ((range - 1) >> bits)
        bits++;
    return bits;
}

void gsq_owners_scatter(gsq_sparse *s, const gsq_sparse_part *part, gsq_entries chosen,
                        gsq_sparse_slot *slot)
{
    const ownership o = ownership_of(s, part);
    const unsigned row_bits = bits_for(part->range);
    size_t *counts = memset(s->counts.data, 0, s->ranks * sizeof *counts);
    gsq_entries by_owner = gsq_sparse_list(&s->lists, 1, s->list_capacity);
    size_t count = chosen.count;
    chosen.count = 0;
    for (size_t i = 0; i < count; i++) {
        size_t index = chosen.indices[i], owner = owner_of(o, index);
        if (counts[owner] == part->quota)
            continue;
        counts[owner]++;
        gsq_entries_push(&by_owner, owner << row_bits | index / o.ranks, chosen.values[i]);
        gsq_entries_push(&chosen, index, chosen.values[i]);
    }
    gsq_selection_release(&part->selection, &chosen);

    by_owner.nonfinite = chosen.nonfinite;
    gsq_entries_sort(&by_owner, &chosen, row_bits, s->ranks << row_bits);
    for (size_t i = 0; i < by_owner.count; i++)
        by_owner.indices[i] &= ((size_t)1 << row_bits) - 1;
    for (size_t owner = 0; owner < s->ranks; owner++) {
        by_owner.count = counts[owner];
        size_t size = gsq_mailbox_put(&slot->outgoing, owner, &by_owner);
        /* A rank passes on about as much for others as they do for it. */
        part->item->outcome.sent_bytes += size * (size_t)gsq_grid_hops(&s->grid, (int)owner);
        by_owner.indices += by_owner.count;
        by_owner.values += by_owner.count;
    }
}

/* Leaves one entry for each index, adding in the list's order. */
static void add_equal_indices(gsq_entries *list)
{
    size_t count = list->count;
    list->count = 0;
    for (size_t i = 0; i < count;) {
        size_t index = list->indices[i];
        float sum = list->values[i];
        while (++i < count && list->indices[i] == index)
            sum += list->values[i];
        list->nonfinite |= !isfinite(sum);
        gsq_entries_push(list, index, sum);
    }
}

/* Leaves the largest sums, rounded; everything else joins this rank's residual. */
static void keep_largest(const gsq_sparse *s, const gsq_sparse_part *part, gsq_entries *sums)
{
    const ownership o = ownership_of(s, part);
    float *held = part->selection.held;
    size_t count = sums->count;
    gsq_cutoff cutoff = gsq_cutoff_find(count, sums->values, part->share);
    sums->count = 0;
    for (size_t i = 0; i < count; i++) {
        if (i + GSQ_ENTRIES_AHEAD < count)
            __builtin_prefetch(held + index_of(o, s->rank, sums->indices[i + GSQ_ENTRIES_AHEAD]));
        size_t row = sums->indices[i], index = index_of(o, s->rank, row);
        float sum = sums->values[i];
        float sent = gsq_cutoff_admits(&cutoff, sum) ? gsq_entry_round(sum) : 0;
        held[index] += sum - sent;
        sums->nonfinite |= !isfinite(held[index]);
        if (sent != 0)
            gsq_entries_push(sums, row, sent);
    }
}

void gsq_owners_reduce(gsq_sparse *s, const gsq_sparse_part *part, gsq_sparse_slot *slot)
{
    gsq_entries sums = gsq_sparse_list(&s->lists, 0, s->list_capacity);
    gsq_entries spare = gsq_sparse_list(&s->lists, 1, s->list_capacity);
    for (size_t rank = 0; rank < s->ranks; rank++)
        gsq_mailbox_take(rank == s->rank ? &slot->outgoing : &slot->incoming, rank, part->quota,
                         part->range, &sums);
    gsq_entries_sort(&sums, &spare, 0, part->range);
    add_equal_indices(&sums);
    if (!sums.nonfinite)
        keep_largest(s, part, &sums);
    part->item->outcome.sent_bytes +=
        (s->ranks - 1) * gsq_mailbox_put(&slot->results, s->rank, &sums);
}

void gsq_owners_collect(gsq_sparse *s, const gsq_sparse_part *part, gsq_sparse_slot *slot)
{
    const ownership o = ownership_of(s, part);
    gsq_entries all = gsq_sparse_list(&s->sum_memory, 0, s->ranks * part->share);
    gsq_entries spare = gsq_sparse_list(&s->sum_memory, 1, s->ranks * part->share);
    for (size_t owner = 0; owner < s->ranks; owner++) {
        size_t first = all.count;
        gsq_mailbox_take(&slot->results, owner, part->share, part->range, &all);
        for (size_t i = first; i < all.count; i++)
            all.indices[i] = index_of(o, owner, all.indices[i]);
    }
    gsq_entries_sort(&all, &spare, bits_for(GSQ_CHUNK), s->ranks * part->range);
    s->sums[0] = all;
    s->sum_count = 1;
}
