/* The two passes over a tensor: one adds the input to the residual and selects, and one writes the
 * result, zeroing each chunk and adding its entries while it is in the cache.
 *
 * An fp32 tensor reduced in place needs no second pass over memory: the first zeroes each chunk
 * that it has just read, and only the result's entries are touched afterwards. */
#include "coll/sparse/sparse.h"

#include "base/clock.h"

/* For each thread, between two polls of the transport. */
enum { CHUNKS_AT_ONCE = 8, SPAN = CHUNKS_AT_ONCE * GSQ_CHUNK };

typedef struct {
    gsq_sparse *s;
    const gsq_sparse_part *part;
    size_t begin, end;
} pass;

/* The next chunks that the channel is ready for. */
static pass next_chunks(gsq_sparse *s, const gsq_sparse_cursor *cursor, gsq_channel_test ready)
{
    pass p = {s, &s->parts[cursor->part], cursor->offset, cursor->offset};
    const gsq_item *item = p.part->item;
    size_t most = CHUNKS_AT_ONCE * gsq_workers_count(s->task->compute->workers);
    for (size_t i = 0; i < most && p.end < item->view.count; i++) {
        size_t end = gsq_min(p.end + GSQ_CHUNK, item->view.count);
        if (!ready(s->task->channel, item, end))
            break;
        p.end = end;
    }
    return p;
}

static void run_jobs(pass *p, size_t elements, gsq_work_fn work)
{
    gsq_workers_run(p->s->task->compute->workers, gsq_div_up(p->end - p->begin, elements), work, p);
}

static float *scratch_of(const pass *p, size_t worker)
{
    return gsq_compute_scratch(p->s->task->compute, worker, 0);
}

static void start_reading(const pass *p, gsq_sparse_part *part)
{
    const gsq_item *item = part->item;
    if (!p->s->task->channel && item->buffers.input == item->buffers.output)
        part->cleared = gsq_values_place(item, 0, item->buffers.count);
    p->s->input_nonfinite = false;
    gsq_sparse_begin(&part->selection, &p->s->task->access, item, p->s->work.data,
                     scratch_of(p, 0));
}

static void read_chunk(void *argument, size_t index, size_t worker)
{
    const pass *p = argument;
    if (!gsq_sparse_read_chunk(&p->part->selection, &p->s->task->access, p->part->item,
                               p->begin + index * GSQ_CHUNK, p->part->cleared,
                               scratch_of(p, worker)))
        p->s->input_nonfinite = true;
}

static void finish_reading(gsq_sparse *s, const gsq_sparse_part *part, gsq_sparse_slot *slot)
{
    gsq_entries chosen = gsq_sparse_list(&s->lists, 0, s->list_capacity);
    chosen.nonfinite = s->input_nonfinite;
    if (!chosen.nonfinite)
        gsq_selection_choose(&part->selection, &chosen);
    if (s->owners) {
        gsq_owners_scatter(s, part, chosen, slot);
        return;
    }
    gsq_selection_release(&part->selection, &chosen);
    part->item->outcome.sent_bytes +=
        (s->ranks - 1) * gsq_mailbox_put(&slot->results, s->rank, &chosen);
}

bool gsq_sparse_read(gsq_sparse *s, gsq_sparse_slot *slot)
{
    pass p = next_chunks(s, &s->reading, gsq_channel_can_read);
    if (p.end == p.begin)
        return false;
    gsq_item *item = p.part->item;
    double start = gsq_now();
    if (p.begin == 0)
        start_reading(&p, &s->parts[s->reading.part]);
    run_jobs(&p, GSQ_CHUNK, read_chunk);
    gsq_channel_did_read(s->task->channel, item, p.end);
    if (p.end == item->view.count)
        finish_reading(s, p.part, slot);
    s->reading.offset = p.end;
    gsq_item_note(item, GSQ_ENCODING, start, gsq_now());
    return true;
}

static void take_all_lists(gsq_sparse *s, const gsq_sparse_part *part, gsq_sparse_slot *slot)
{
    s->sum_count = s->ranks;
    for (size_t rank = 0; rank < s->ranks; rank++) {
        s->sums[rank] = gsq_sparse_list(&s->sum_memory, rank, part->share);
        gsq_mailbox_take(&slot->results, rank, part->share, part->range, &s->sums[rank]);
    }
}

static void start_writing(gsq_sparse *s, const gsq_sparse_part *part, gsq_sparse_slot *slot)
{
    (s->owners ? gsq_owners_collect : take_all_lists)(s, part, slot);
    s->sum_nonfinite = false;
}

static void write_chunk(void *argument, size_t index, size_t worker)
{
    const pass *p = argument;
    gsq_sparse *s = p->s;
    if (!gsq_sparse_write_chunk(s->sums, s->sum_count, &s->task->access, p->part->item,
                                p->begin + index * GSQ_CHUNK, scratch_of(p, worker)))
        s->sum_nonfinite = true;
}

static void write_entries(void *argument, size_t index, size_t worker)
{
    const pass *p = argument;
    gsq_sparse *s = p->s;
    size_t offset = p->begin + index * SPAN;
    (void)worker;
    if (!gsq_sparse_write_entries(s->sums, s->sum_count, p->part->item, offset,
                                  gsq_min(SPAN, p->end - offset), p->part->cleared))
        s->sum_nonfinite = true;
}

bool gsq_sparse_write(gsq_sparse *s, gsq_sparse_slot *slot)
{
    pass p = next_chunks(s, &s->writing, gsq_channel_can_write);
    if (p.end == p.begin)
        return false;
    gsq_item *item = p.part->item;
    double start = gsq_now();
    if (p.begin == 0)
        start_writing(s, p.part, slot);
    if (p.part->cleared && !gsq_sparse_is_flagged(s->sums, s->sum_count))
        run_jobs(&p, SPAN, write_entries);
    else
        run_jobs(&p, GSQ_CHUNK, write_chunk);
    item->outcome.nonfinite |= s->sum_nonfinite;
    gsq_channel_did_write(s->task->channel, item, p.end);
    s->writing.offset = p.end;
    gsq_item_note(item, GSQ_DECODING, start, gsq_now());
    return true;
}
