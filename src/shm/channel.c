/* The rings to and from a local owner carry its stripes in order. Each stripe is padded to a cache
 * line and followed by one more, which carries its non-finite flag back. Input and results have the
 * same layout. */
#include "shm/channel.h"

#include "base/numbers.h"
#include "tensor/values.h"

#include <stdlib.h>
#include <string.h>

enum { SMALLEST_PART = 8192, PART_ALIGNMENT = 1024 };

typedef struct {
    size_t begin, count;
} part_range;

/* The part of a tensor that a local owner owns. It depends on the tensor alone, not on the call, so
 * a local owner's residual always meets the same elements. */
static part_range part_of(size_t count, uint64_t key, int owner, int local_owners)
{
    size_t parts = gsq_max(1, gsq_min((size_t)local_owners, count / SMALLEST_PART));
    size_t index = (key % (size_t)local_owners + (size_t)owner) % (size_t)local_owners;
    if (owner >= local_owners || index >= parts)
        return (part_range){0, 0};
    size_t units = count / PART_ALIGNMENT;
    size_t begin = units * index / parts * PART_ALIGNMENT;
    size_t end = index + 1 == parts ? count : units * (index + 1) / parts * PART_ALIGNMENT;
    return (part_range){begin, end - begin};
}

static size_t padded_bytes(const gsq_item *item, size_t count)
{
    return gsq_round_up(count * gsq_item_width(item), GSQ_CACHE_LINE) + GSQ_CACHE_LINE;
}

static size_t stripe_count(const gsq_channel *channel, int owner)
{
    return channel->stripes ? channel->first_stripe[owner + 1] - channel->first_stripe[owner]
                            : channel->item_count;
}

static gsq_stripe stripe_at(const gsq_channel *channel, int owner, size_t index)
{
    if (channel->stripes)
        return channel->stripes[channel->first_stripe[owner] + index];
    gsq_item *item = channel->items[index];
    part_range part = part_of(item->buffers.count, item->key, owner, channel->local_owners);
    return (gsq_stripe){item, part.begin, part.count, 0};
}

/* Stripes that share an element are equal, so that a search finds the one that holds it. */
static int by_place(const void *a, const void *b)
{
    const gsq_stripe *first = a, *second = b;
    if (first->item != second->item)
        return (uintptr_t)first->item < (uintptr_t)second->item ? -1 : 1;
    return (first->begin >= second->begin + second->count) -
           (second->begin >= first->begin + first->count);
}

/* The stripe with that element of this rank's part. */
static gsq_stripe own_stripe(const gsq_channel *channel, const gsq_item *item, size_t offset)
{
    if (!channel->stripes)
        return (gsq_stripe){NULL, item->part.begin, item->view.count, item->part.position};
    gsq_stripe key = {(gsq_item *)item, item->part.begin + offset, 1, 0};
    return *(const gsq_stripe *)bsearch(&key,
                                        channel->stripes + channel->first_stripe[channel->rank],
                                        stripe_count(channel, channel->rank), sizeof key, by_place);
}

static uint64_t position_of(const gsq_channel *channel, const gsq_item *item, size_t offset)
{
    gsq_stripe stripe = own_stripe(channel, item, offset);
    return stripe.position + (item->part.begin + offset - stripe.begin) * gsq_item_width(item);
}

/* Where the rings stand after `end` elements of this rank's part. */
static uint64_t position_after(const gsq_channel *channel, const gsq_item *item, size_t end)
{
    gsq_stripe stripe = own_stripe(channel, item, end - 1);
    size_t n = item->part.begin + end - stripe.begin;
    return stripe.position + (n == stripe.count ? padded_bytes(item, n) : n * gsq_item_width(item));
}

void gsq_channel_narrow(const gsq_channel *channel, int owner)
{
    for (size_t i = 0; i < channel->item_count; i++) {
        gsq_item *item = channel->items[i];
        part_range part = part_of(item->buffers.count, item->key, owner, channel->local_owners);
        item->part.begin = item->view.origin = part.begin;
        item->view.count = part.count;
        if (part.count != item->buffers.count)
            item->view.ndim = 0;
    }
}

void gsq_channel_open(gsq_channel *channel, gsq_item **items, size_t item_count)
{
    channel->items = items;
    channel->item_count = item_count;
    channel->stripes = NULL;
    for (int owner = 0; owner < channel->local_owners; owner++)
        channel->push[owner].stripe = channel->pull[owner].stripe =
            owner == channel->rank ? SIZE_MAX : 0;

    gsq_channel_narrow(channel, channel->rank);
    uint64_t position = gsq_counter_get(&channel->rings[channel->rank]->produced);
    for (size_t i = 0; i < item_count; i++) {
        items[i]->part.position = position;
        if (items[i]->view.count)
            position += padded_bytes(items[i], items[i]->view.count);
    }
}

void gsq_channel_reorder(gsq_channel *channel, gsq_stripe *stripes, const size_t *first)
{
    channel->stripes = stripes;
    memcpy(channel->first_stripe, first, sizeof channel->first_stripe);
    if (channel->rank >= channel->local_owners)
        return;
    gsq_stripe *own = stripes + first[channel->rank];
    size_t count = stripe_count(channel, channel->rank);
    uint64_t position = gsq_counter_get(&channel->rings[channel->rank]->produced);
    for (size_t i = 0; i < count; i++) {
        own[i].position = position;
        position += padded_bytes(own[i].item, own[i].count);
    }
    qsort(own, count, sizeof *own, by_place);
}

/* Elements from `position` that lie in a row before the ring wraps. */
static size_t unwrapped(uint64_t position, size_t ring_bytes, size_t width, size_t n)
{
    return gsq_min(n, (ring_bytes - position % ring_bytes) / width);
}

/* The next elements that a cursor can move without passing `limit`. */
typedef struct {
    gsq_item *item;
    size_t first, n;
    uint64_t position;
    bool last;
} run;

static bool take_run(const gsq_channel *channel, int owner, gsq_cursor *cursor, uint64_t limit,
                     size_t ring_bytes, run *next)
{
    for (; cursor->stripe < stripe_count(channel, owner); cursor->stripe++) {
        gsq_stripe part = stripe_at(channel, owner, cursor->stripe);
        gsq_item *item = part.item;
        if (!part.count)
            continue;
        size_t width = gsq_item_width(item), room = limit - cursor->position;
        size_t n = gsq_min(gsq_min(part.count - cursor->offset, GSQ_CHUNK), room / width);
        n = unwrapped(cursor->position, ring_bytes, width, n);
        size_t to_end = padded_bytes(item, part.count) - cursor->offset * width;
        /* The last element goes only together with the padding and the flag. */
        if (cursor->offset + n == part.count && to_end > room)
            n--;
        if (n == 0)
            return false;
        bool last = cursor->offset + n == part.count;
        size_t bytes = last ? to_end : n * width;
        *next = (run){item, part.begin + cursor->offset, n, cursor->position, last};
        cursor->position += bytes;
        cursor->offset = last ? 0 : cursor->offset + n;
        cursor->stripe += last;
        return true;
    }
    return false;
}

/* A place in that rank's input ring to that local owner. */
static void *input_at(const gsq_channel *channel, int rank, int owner, uint64_t position)
{
    return channel->rings[rank]->bytes + (size_t)owner * GSQ_RING_BYTES + position % GSQ_RING_BYTES;
}

/* A ring that results pass through. */
typedef struct {
    char *bytes;
    size_t size;
} result_ring;

static result_ring results_of(const gsq_channel *channel, int owner, int reader)
{
    if (channel->returns_in_place)
        return (result_ring){input_at(channel, reader, owner, 0), GSQ_RING_BYTES};
    return (result_ring){input_at(channel, owner, channel->local_owners, 0), GSQ_RESULT_BYTES};
}

/* The non-finite flag of the part that ends at `position`. */
static char *flag_before(result_ring ring, uint64_t position)
{
    return &ring.bytes[(position - 1) % ring.size];
}

static void push(const gsq_channel *channel, int owner, const run *r)
{
    void *slot = input_at(channel, channel->rank, owner, r->position);
    const void *values = gsq_values_load(channel->access.kernels, r->item, r->first, r->n, slot);
    if (values != slot)
        channel->access.kernels->copy(r->n * gsq_item_width(r->item), values, slot);
}

static void pull(const gsq_channel *channel, int owner, const run *r)
{
    const gsq_item_buffers *buffers = &r->item->buffers;
    /* Nobody has written the stripes of other hosts' shards. */
    if (channel->stripes && r->first - buffers->output_begin >= buffers->output_count)
        return;
    result_ring ring = results_of(channel, owner, channel->rank);
    gsq_values_store(channel->access.kernels, r->item, r->first, r->n,
                     ring.bytes + r->position % ring.size);
    if (r->last && *flag_before(ring, channel->pull[owner].position))
        r->item->outcome.nonfinite = true;
}

static void skip_floats(run *r, size_t n)
{
    r->first += n;
    r->n -= n;
    r->position += n * sizeof(float);
}

/* Where both runs are plain floats, moves them in one loop, and leaves them what one has over.
 * Lines from the other core and from memory are then awaited together, which saves a fifth of a
 * sum. The push is at most a lap ahead, so it overwrites only what has been pulled. */
static void pull_while_pushing(const gsq_channel *channel, int owner, run *in, run *out)
{
    size_t n = gsq_min(in->n, out->n);
    float *output = gsq_values_place(in->item, in->first, n);
    if (!output || in->item->buffers.dtype != GSQ_F32 || out->item->buffers.dtype != GSQ_F32 ||
        out->item->pre.clip != 1)
        return;
    channel->access.kernels->divide_and_copy(
        n, input_at(channel, channel->rank, owner, in->position), in->item->post.divisor, output,
        (const float *)out->item->buffers.input + out->first,
        input_at(channel, channel->rank, owner, out->position));
    skip_floats(in, n);
    skip_floats(out, n);
}

/* Pulls a run and pushes a run, where the rings allow. Returns whether either moved. */
static bool pull_and_push(gsq_channel *channel, int owner)
{
    gsq_rings *mine = channel->rings[channel->rank];
    const gsq_rings *theirs = channel->rings[owner];
    gsq_cursor *pulled = &channel->pull[owner], *pushed = &channel->push[owner];
    run in, out;
    bool pulls = take_run(channel, owner, pulled, gsq_counter_get(&theirs->produced),
                          results_of(channel, owner, channel->rank).size, &in);
    uint64_t free_from =
        channel->returns_in_place ? pulled->position : gsq_counter_get(&theirs->consumed);
    bool pushes =
        take_run(channel, owner, pushed, free_from + GSQ_RING_BYTES, GSQ_RING_BYTES, &out);
    if (pulls && pushes && channel->returns_in_place)
        pull_while_pushing(channel, owner, &in, &out);
    if (pulls) {
        pull(channel, owner, &in);
        gsq_counter_set(&mine->pulled[owner], pulled->position);
    }
    if (pushes) {
        push(channel, owner, &out);
        gsq_counter_set(&mine->pushed[owner], pushed->position);
    }
    return pulls || pushes;
}

static void update_limits(gsq_channel *channel)
{
    channel->readable = channel->writable = UINT64_MAX;
    for (int rank = 0; rank < channel->ranks; rank++) {
        if (rank == channel->rank)
            continue;
        const gsq_rings *other = channel->rings[rank];
        uint64_t pushed = gsq_counter_get(&other->pushed[channel->rank]);
        uint64_t free_until =
            channel->returns_in_place
                ? pushed
                : gsq_counter_get(&other->pulled[channel->rank]) + GSQ_RESULT_BYTES;
        channel->readable = gsq_min(channel->readable, pushed);
        channel->writable = gsq_min(channel->writable, free_until);
    }
}

bool gsq_channel_progress(gsq_channel *channel)
{
    bool moved = false;
    for (int i = 0; i < channel->local_owners; i++)
        while (pull_and_push(channel, (channel->rank + i) % channel->local_owners))
            moved = true;
    if (channel->rank < channel->local_owners)
        update_limits(channel);
    return moved;
}

bool gsq_channel_is_done(const gsq_channel *channel)
{
    for (int owner = 0; owner < channel->local_owners; owner++)
        if (channel->pull[owner].stripe < stripe_count(channel, owner))
            return false;
    return true;
}

/* Where this rank, as a local owner, finds the input of the index-th other rank. */
static void *input_of(const gsq_channel *channel, int index, uint64_t position)
{
    return input_at(channel, index + (index >= channel->rank), channel->rank, position);
}

static void add_inputs(const void *host, const gsq_item *item, size_t offset, size_t n,
                       const void *own, void *sum)
{
    const gsq_channel *channel = host;
    size_t width = gsq_item_width(item);
    uint64_t start = position_of(channel, item, offset);
    for (size_t done = 0, step; done < n; done += step) {
        uint64_t position = start + done * width;
        step = unwrapped(position, GSQ_RING_BYTES, width, n - done);
        const void *so_far = (const char *)own + done * width;
        void *out = (char *)sum + done * width;
        for (int other = 0; other < channel->ranks - 1; other++, so_far = out)
            gsq_values_add(channel->access.kernels, item, step, so_far,
                           input_of(channel, other, position), out);
    }
}

/* Whether this rank, as a local owner, writes a ring for that rank. One result ring serves all. */
static bool writes_for(const gsq_channel *channel, int rank)
{
    return channel->returns_in_place ? rank != channel->rank : rank == channel->rank;
}

static void share_sums(const void *host, const gsq_item *item, size_t offset, size_t n,
                       const void *sums)
{
    const gsq_channel *channel = host;
    size_t width = gsq_item_width(item);
    uint64_t position = position_of(channel, item, offset);
    for (int rank = 0; rank < channel->ranks; rank++) {
        if (!writes_for(channel, rank))
            continue;
        result_ring ring = results_of(channel, channel->rank, rank);
        size_t head = unwrapped(position, ring.size, width, n) * width;
        channel->access.kernels->copy(head, sums, ring.bytes + position % ring.size);
        channel->access.kernels->copy(n * width - head, (const char *)sums + head, ring.bytes);
    }
}

gsq_access gsq_channel_access(gsq_channel *channel, const gsq_array_kernels *kernels)
{
    if (!channel)
        return (gsq_access){.kernels = kernels};
    channel->access =
        (gsq_access){kernels, channel, channel->ranks > 1 ? add_inputs : NULL, share_sums};
    return channel->access;
}

/* Both at once, for floats whose sums return in place. Returns whether the sum is finite. */
static bool add_and_share(const gsq_channel *channel, const gsq_item *item, size_t offset, size_t n,
                          const float *own, float *sum)
{
    const gsq_array_kernels *kernels = channel->access.kernels;
    int last = channel->ranks - 2;
    bool finite = true;
    for (size_t done = 0, step; done < n; done += step) {
        uint64_t position = item->part.position + (offset + done) * sizeof(float);
        step = unwrapped(position, GSQ_RING_BYTES, sizeof(float), n - done);
        const float *so_far = own + done;
        float *out = sum + done;
        for (int other = 0; other < last; other++, so_far = out)
            kernels->add(step, so_far, input_of(channel, other, position), out);
        finite &= kernels->add_into_both(step, so_far, input_of(channel, last, position), out);
        for (int other = 0; other < last; other++)
            kernels->copy(step * sizeof(float), out, input_of(channel, other, position));
    }
    return finite;
}

bool gsq_channel_sum(const gsq_channel *channel, const gsq_item *item, size_t offset, size_t n,
                     void *scratch)
{
    const gsq_access *access = &channel->access;
    void *target = gsq_access_target(item, offset, n, scratch);
    if (channel->returns_in_place && !gsq_item_is_wide(item) && !item->pre.velocity &&
        !item->pre.drain) {
        size_t first = item->part.begin + offset;
        const float *own = gsq_values_load(access->kernels, item, first, n, target);
        bool finite = add_and_share(channel, item, offset, n, own, target);
        gsq_values_store(access->kernels, item, first, n, target);
        return finite;
    }
    const void *sums = gsq_access_read(access, item, offset, n, target);
    bool finite = gsq_values_finite(access->kernels, item, n, sums);
    gsq_access_write(access, item, offset, n, sums);
    return finite;
}

bool gsq_channel_can_read(const gsq_channel *channel, const gsq_item *item, size_t end)
{
    return !channel || position_after(channel, item, end) <= channel->readable;
}

bool gsq_channel_can_write(const gsq_channel *channel, const gsq_item *item, size_t end)
{
    return !channel || position_after(channel, item, end) <= channel->writable;
}

void gsq_channel_did_read(gsq_channel *channel, const gsq_item *item, size_t end)
{
    if (channel)
        gsq_counter_set(&channel->rings[channel->rank]->consumed,
                        position_after(channel, item, end));
}

void gsq_channel_did_write(gsq_channel *channel, const gsq_item *item, size_t end)
{
    if (!channel)
        return;
    uint64_t position = position_after(channel, item, end);
    gsq_stripe stripe = own_stripe(channel, item, end - 1);
    bool ends_stripe = item->part.begin + end == stripe.begin + stripe.count;
    for (int rank = 0; ends_stripe && rank < channel->ranks; rank++)
        if (writes_for(channel, rank))
            *flag_before(results_of(channel, channel->rank, rank), position) =
                (char)item->outcome.nonfinite;
    gsq_counter_set(&channel->rings[channel->rank]->produced, position);
}
