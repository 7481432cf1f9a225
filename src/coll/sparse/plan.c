/* Sizes every message of a call from what all ranks know, and allocates for the largest. */
#include "coll/sparse/sparse.h"

#include "base/error.h"

enum {
    /* A batch ends once its messages, or bundles of them, may be this long, so many ranks make few
     * batches. */
    BATCH_BYTES = 32 << 10,
    /* The number of entries for an owner varies by chance, and relatively more if it is small. */
    QUOTA_SLACK = 16
};

enum { SCATTER_TAG = 0, GATHER_TAG = GSQ_MAX_LEVELS };
_Static_assert(GATHER_TAG + GSQ_MAX_LEVELS <= GSQ_TASK_TAGS, "a task has too few tags");

static gsq_sparse_part plan_part(const gsq_item *item, size_t ranks)
{
    gsq_sparse_part part = {.selection = gsq_sparse_selection(item)};
    size_t k = part.selection.k;
    if (ranks <= GSQ_GATHER_RANKS) {
        part.range = item->view.count;
        part.share = k;
    } else {
        part.range = gsq_div_up(item->view.count, ranks);
        part.share = gsq_div_up(k, ranks);
        part.quota = gsq_min(gsq_min(k, part.range), part.share + part.share / 2 + QUOTA_SLACK);
    }
    return part;
}

/* A dense sum sends each other rank 2 / ranks of the tensor. */
bool gsq_sparse_pays(const gsq_item *item, int ranks)
{
    size_t peers = gsq_max((size_t)ranks, 2);
    gsq_sparse_part part = plan_part(item, peers);
    size_t lists = part.quota ? 2 : 1;
    return lists * gsq_entries_bound(part.share, part.range) * peers <
           2 * item->view.count * sizeof(float);
}

static void plan_parts(gsq_sparse *s)
{
    s->part_count = 0;
    for (size_t i = 0; i < s->task->item_count; i++) {
        gsq_item *item = s->task->items[i];
        if (item->view.count == 0)
            continue;
        gsq_sparse_part *part = &s->parts[s->part_count++];
        *part = plan_part(item, s->ranks);
        part->item = item;
    }
}

static void plan_batches(gsq_sparse *s)
{
    gsq_sparse_batch batch = {0};
    size_t bundled = (size_t)s->grid.level[0].stride;
    s->batch_count = 0;
    for (size_t i = 0; i < s->part_count; i++) {
        const gsq_sparse_part *part = &s->parts[i];
        batch.end = i + 1;
        batch.scatter_bytes += s->owners ? gsq_entries_bound(part->quota, part->range) : 0;
        batch.result_bytes += gsq_entries_bound(part->share, part->range);
        if (gsq_max(batch.scatter_bytes, batch.result_bytes) * bundled >= BATCH_BYTES ||
            batch.end == s->part_count) {
            s->batches[s->batch_count++] = batch;
            batch = (gsq_sparse_batch){0};
        }
    }
}

size_t gsq_sparse_lay_out(const gsq_sparse *s, const gsq_sparse_batch *batch, gsq_sparse_slot *slot,
                          char *memory)
{
    const gsq_level all = {.fanout = (int)s->ranks, .stride = 1, .digit = (int)s->rank};
    gsq_arena arena = {.memory = memory};
    slot->outgoing = gsq_mailbox_make(&arena, all, batch->scatter_bytes);
    slot->incoming = gsq_mailbox_make(&arena, all, batch->scatter_bytes);
    slot->results = gsq_mailbox_make(&arena, all, batch->result_bytes);

    slot->scattering = slot->gathering =
        (gsq_alltoall){.task = s->task, .grid = &s->grid, .sending = &slot->sending};
    slot->scattering.tag = s->task->tag + SCATTER_TAG;
    slot->scattering.from = &slot->outgoing;
    slot->scattering.to = &slot->incoming;
    slot->gathering.tag = s->task->tag + GATHER_TAG;
    slot->gathering.from = slot->gathering.to = &slot->results;
    gsq_alltoall_lay_out(&slot->scattering, &arena);
    gsq_alltoall_lay_out(&slot->gathering, &arena);
    return arena.used;
}

static gsq_status reserve_slots(gsq_sparse *s)
{
    size_t size = 0, transfers = 0;
    for (size_t i = 0; i < s->batch_count; i++) {
        gsq_sparse_slot trial = {0};
        size = gsq_max(size, gsq_sparse_lay_out(s, &s->batches[i], &trial, NULL));
        transfers = gsq_max(transfers, gsq_alltoall_transfers(&trial.scattering) +
                                           gsq_alltoall_transfers(&trial.gathering));
    }
    size_t slots = gsq_min(s->batch_count, GSQ_SPARSE_WINDOW);
    s->task->transfers = slots * transfers;
    for (size_t i = 0; i < slots; i++)
        GSQ_TRY(gsq_buffer_reserve(&s->slots[i].memory, size, 1));
    return GSQ_OK;
}

static gsq_status reserve_lists(gsq_buffer *buffer, size_t lists, size_t capacity)
{
    return gsq_buffer_reserve(buffer, lists, capacity * GSQ_ENTRY_MEMORY + GSQ_CACHE_LINE);
}

static gsq_status reserve_scratch(gsq_sparse *s)
{
    size_t work = 0, share = 0;
    s->list_capacity = 0;
    for (size_t i = 0; i < s->part_count; i++) {
        const gsq_sparse_part *part = &s->parts[i];
        work = gsq_max(work, gsq_selection_work_size(&part->selection));
        share = gsq_max(share, part->share);
        s->list_capacity =
            gsq_max(s->list_capacity, gsq_max(part->selection.k, s->ranks * part->quota));
    }
    GSQ_TRY(gsq_buffer_reserve(&s->work, work, 1));
    GSQ_TRY(gsq_buffer_reserve(&s->counts, s->ranks, sizeof(size_t)));
    GSQ_TRY(reserve_lists(&s->lists, s->owners ? 2 : 1, s->list_capacity));
    return s->owners ? reserve_lists(&s->sum_memory, 2, s->ranks * share)
                     : reserve_lists(&s->sum_memory, s->ranks, share);
}

static void free_scratch(gsq_sparse *s)
{
    gsq_buffer_free(&s->work);
    gsq_buffer_free(&s->lists);
    gsq_buffer_free(&s->sum_memory);
    for (size_t i = 0; i < GSQ_SPARSE_WINDOW; i++)
        gsq_buffer_free(&s->slots[i].memory);
}

/* Scratch follows k, which is far larger at the start of a warm-up than it will ever be again. */
static bool ends_warmup(const gsq_sparse *s)
{
    for (size_t i = 0; i < s->part_count; i++) {
        const gsq_item *item = s->parts[i].item;
        if (item->warmup && item->view.step == item->warmup)
            return true;
    }
    return false;
}

gsq_status gsq_sparse_prepare(gsq_task *task)
{
    gsq_sparse *s = task->self;
    s->task = task;
    s->rank = (size_t)task->group.rank;
    s->ranks = (size_t)task->group.size;
    s->owners = s->ranks > GSQ_GATHER_RANKS;
    s->grid = gsq_grid_make(task->group.rank, task->group.size, task->fanout);
    s->opened = s->closed = s->scattered = s->gathered = 0;
    s->reading = s->reducing = s->writing = (gsq_sparse_cursor){0};

    GSQ_TRY(gsq_buffer_reserve(&s->part_memory, task->item_count, sizeof *s->parts));
    GSQ_TRY(gsq_buffer_reserve(&s->batch_memory, task->item_count, sizeof *s->batches));
    s->parts = s->part_memory.data;
    s->batches = s->batch_memory.data;
    plan_parts(s);
    plan_batches(s);
    if (ends_warmup(s))
        free_scratch(s);
    GSQ_TRY(reserve_slots(s));
    return reserve_scratch(s);
}

void gsq_sparse_free_buffers(void *self)
{
    gsq_sparse *s = self;
    free_scratch(s);
    gsq_buffer_free(&s->part_memory);
    gsq_buffer_free(&s->batch_memory);
    gsq_buffer_free(&s->counts);
}
