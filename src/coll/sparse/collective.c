/* The sparse collective. Each rank chooses k entries of each tensor. A few ranks then gather each
 * other's, and send (ranks - 1) k words. More go through owners (owners.c), in two rounds of about
 * k words each, whatever their number. Many ranks forward these messages over a grid (alltoall.c).
 *
 * Tensors travel in batches, and a window of batches moves through three stages, so that the
 * network is busy while later tensors are read and earlier ones written:
 *
 *     read and select -> [scatter -> reduce as an owner ->] gather -> write
 */
#include "coll/sparse/sparse.h"

#include "base/clock.h"

static gsq_sparse_slot *slot_of(gsq_sparse *s, size_t batch)
{
    return &s->slots[batch % GSQ_SPARSE_WINDOW];
}

static void move_window(gsq_sparse *s)
{
    while (s->closed < s->writing.batch && !slot_of(s, s->closed)->sending)
        s->closed++;
    for (; s->opened < gsq_min(s->batch_count, s->closed + GSQ_SPARSE_WINDOW); s->opened++) {
        gsq_sparse_slot *slot = slot_of(s, s->opened);
        gsq_sparse_lay_out(s, &s->batches[s->opened], slot, slot->memory.data);
        gsq_alltoall_receive(&slot->scattering);
        gsq_alltoall_receive(&slot->gathering);
    }
}

/* Moves on from a part that is done. Returns whether that ends a batch. */
static bool ends_batch(const gsq_sparse *s, gsq_sparse_cursor *cursor)
{
    if (cursor->offset < s->parts[cursor->part].item->view.count)
        return false;
    cursor->offset = 0;
    if (++cursor->part < s->batches[cursor->batch].end)
        return false;
    cursor->batch++;
    return true;
}

/* Moves on the all-to-all of the first batch that has been sent and has not arrived. */
static bool try_forwarding(gsq_alltoall *alltoall, size_t *arrived, size_t sent)
{
    gsq_step step = *arrived < sent ? gsq_alltoall_advance(alltoall) : GSQ_WAITING;
    *arrived += step == GSQ_FINISHED;
    return step != GSQ_WAITING;
}

static bool try_reading(gsq_sparse *s)
{
    gsq_sparse_slot *slot = slot_of(s, s->reading.batch);
    if (s->reading.batch == s->opened || !gsq_sparse_read(s, slot))
        return false;
    if (!ends_batch(s, &s->reading))
        return true;
    if (s->owners) {
        gsq_alltoall_send(&slot->scattering);
    } else {
        gsq_alltoall_send(&slot->gathering);
        s->reducing = s->reading;
        s->scattered++;
    }
    return true;
}

static bool try_reducing(gsq_sparse *s)
{
    gsq_sparse_slot *slot = slot_of(s, s->reducing.batch);
    if (s->reducing.batch == s->scattered)
        return false;
    const gsq_sparse_part *part = &s->parts[s->reducing.part];
    double start = gsq_now();
    gsq_owners_reduce(s, part, slot);
    gsq_item_note(part->item, GSQ_ENCODING, start, gsq_now());
    s->reducing.offset = part->item->view.count;
    if (ends_batch(s, &s->reducing))
        gsq_alltoall_send(&slot->gathering);
    return true;
}

static bool try_writing(gsq_sparse *s)
{
    gsq_sparse_slot *slot = slot_of(s, s->writing.batch);
    if (s->writing.batch == s->gathered || !gsq_sparse_write(s, slot))
        return false;
    ends_batch(s, &s->writing);
    return true;
}

/* Work that other ranks wait for comes first. */
static gsq_step advance(gsq_task *task)
{
    gsq_sparse *s = task->self;
    move_window(s);
    if (s->closed == s->batch_count)
        return GSQ_FINISHED;
    bool worked =
        try_forwarding(&slot_of(s, s->gathered)->gathering, &s->gathered, s->reducing.batch) ||
        try_forwarding(&slot_of(s, s->scattered)->scattering, &s->scattered, s->reading.batch) ||
        try_reducing(s) || try_reading(s) || try_writing(s);
    return worked ? GSQ_WORKED : GSQ_WAITING;
}

const gsq_collective gsq_sparse_collective = {
    .state_size = sizeof(gsq_sparse),
    .pays = gsq_sparse_pays,
    .prepare = gsq_sparse_prepare,
    .advance = advance,
    .free_buffers = gsq_sparse_free_buffers,
};
