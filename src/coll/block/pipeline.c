#include "coll/block/pipeline.h"

#include "base/error.h"
#include "coll/arena.h"
#include "coll/butterfly.h"

#include <string.h>

enum {
    /* A slice stops at whichever comes first. Up to 64 KiB, Open MPI sends over TCP without a
     * handshake and in one system call. */
    MESSAGE_BYTES = 62 << 10,
    MESSAGE_ELEMENTS = 128 << 10,
    /* A message costs as much CPU as 40 Ki elements do. Two ranks keep no raw values, so they can
     * fill their messages, as long as a call has rounds enough to overlap. */
    SWAP_ELEMENTS = 512 << 10,
    SWAP_ROUNDS = 16,
    /* Among very many ranks, a round stops first. Each costs a message to every peer. */
    ROUND_BYTES = 4 << 20,
    ROUND_ELEMENTS = 8 << 20,
    WINDOW_BYTES = 4 << 20,
    SMALLEST_WINDOW = 6,
    MOST_SCRATCH = 60 << 20, /* wins over that window */
    MOST_TRANSFERS = 4096,   /* of a window for a long link; MPI looks through all in each poll */
    /* A level costs an exact sum no rounding, so it takes more of them and sends fewer messages. */
    EXACT_FANOUT = 8,
};

/* The largest of each of a round's arrays. */
typedef struct {
    size_t pieces, encoded, result, kept, incoming[GSQ_MAX_LEVELS];
} round_sizes;

/* A rank that is no local owner may lack a peer on some hosts, but must plan as the owners do. */
static gsq_status follow_shards(gsq_pipeline *p, const gsq_task *task)
{
    gsq_partition *partition = &p->partition;
    partition->map = task->map;
    if (task->map)
        partition->slices = (size_t)task->map->hosts;
    GSQ_TRY(gsq_buffer_reserve(&p->cursors, partition->slices, sizeof(gsq_shard_cursor)));
    partition->shards = p->cursors.data;
    return GSQ_OK;
}

static size_t elements_in_a_message(const gsq_pipeline *p, const gsq_task *task)
{
    size_t all = 0;
    for (size_t i = 0; p->mode == GSQ_BLOCK_SWAP && i < task->item_count; i++)
        all += task->items[i]->view.count;
    return gsq_max(MESSAGE_ELEMENTS, gsq_min(SWAP_ELEMENTS, all / SWAP_ROUNDS));
}

static gsq_status plan_rounds(gsq_pipeline *p, const gsq_task *task, size_t *round_bytes)
{
    bool swap = p->mode == GSQ_BLOCK_SWAP;
    size_t segment = task->segment;
    size_t message_bytes = segment ? segment * sizeof(float) : MESSAGE_BYTES;
    size_t message_elements = segment ? segment : elements_in_a_message(p, task);
    p->partition = (gsq_partition){
        .items = task->items,
        .units = p->units.data,
        .item_count = task->item_count,
        .slices = swap ? 1 : (size_t)task->group.size,
        .returns = p->mode == GSQ_BLOCK_OWNERS,
    };
    if (task->shards)
        GSQ_TRY(follow_shards(p, task));
    size_t bytes =
        gsq_min(p->partition.slices * message_bytes, gsq_max(ROUND_BYTES, message_bytes));
    size_t elements =
        gsq_min(p->partition.slices * message_elements, gsq_max(ROUND_ELEMENTS, message_elements));
    if (task->shards && task->channel)
        GSQ_TRY(gsq_partition_order_channel(&p->partition, task->channel, &p->stripes, bytes,
                                            elements));
    gsq_partition_plan(&p->partition, bytes, elements);
    *round_bytes = bytes;
    return GSQ_OK;
}

/* Cuts the whole call once without keeping it: storing all pieces would grow with the model. */
static round_sizes measure_rounds(const gsq_pipeline *p, gsq_slice *slices)
{
    round_sizes most = {0};
    for (gsq_partition partition = p->partition; partition.round < partition.rounds;) {
        gsq_partition_next(&partition, slices, NULL);
        most.pieces = gsq_max(most.pieces, slices[partition.slices].piece);
        most.encoded = gsq_max(most.encoded, slices[partition.slices].at);
        most.result = gsq_max(most.result, slices[partition.slices].sum_at);
        for (int l = 0; p->mode != GSQ_BLOCK_SWAP && l < p->grid.levels; l++) {
            gsq_slice_range own = gsq_grid_range(&p->grid, l, 0);
            size_t peers = (size_t)p->grid.level[l].fanout - 1;
            size_t bytes = slices[own.end].at - slices[own.first].at;
            most.incoming[l] = gsq_max(most.incoming[l], peers * bytes);
            most.kept = gsq_max(most.kept, slices[own.end].raw_at - slices[own.first].raw_at);
        }
    }
    return most;
}

static void lay_out_round(const gsq_pipeline *p, const round_sizes *sizes, gsq_arena *arena,
                          gsq_round *round)
{
    bool reuse = gsq_pipeline_reuses_incoming(p);
    *round = (gsq_round){0};
    round->slices = gsq_arena_take(arena, (p->partition.slices + 1) * sizeof(gsq_slice));
    round->pieces = gsq_arena_take(arena, sizes->pieces * sizeof(gsq_piece));
    round->encoded = gsq_arena_take(arena, sizes->encoded);
    round->kept = gsq_arena_take(arena, sizes->kept);
    round->result = gsq_arena_take(arena, gsq_max(sizes->result, reuse ? sizes->incoming[0] : 0));
    for (int l = 0; l < p->grid.levels; l++)
        round->incoming[l] =
            reuse && l == 0 ? round->result : gsq_arena_take(arena, sizes->incoming[l]);
}

/* Reducing takes whole ranges, so a batch may end a round past its limit. */
static void lay_out_batches(gsq_pipeline *p, const round_sizes *sizes, gsq_arena *arena)
{
    size_t most = GSQ_BATCH_PIECES + sizes->pieces, gpu_tasks = p->gpu ? most : 0;
    p->batch_count = p->grid.levels + 2;
    for (int i = 0; i < p->batch_count; i++) {
        gsq_batch *batch = &p->batches[i];
        *batch = (gsq_batch){.pipeline = p, .stage = GSQ_STAGE_REDUCE, .level = i - 1};
        batch->pieces = gsq_arena_take(arena, most * sizeof(gsq_piece *));
        batch->on_cpu = gsq_arena_take(arena, most * sizeof(gsq_piece *));
        batch->sums = gsq_arena_take(arena, gpu_tasks * sizeof(gsq_gpu_task));
        batch->encodings = gsq_arena_take(arena, gpu_tasks * sizeof(gsq_gpu_task));
    }
    p->batches[0].stage = GSQ_STAGE_ENCODE;
    p->batches[p->batch_count - 1].stage = GSQ_STAGE_DECODE;
}

static gsq_status allocate_window(gsq_pipeline *p, const round_sizes *sizes)
{
    gsq_arena arena = {0};
    gsq_arena_take(&arena, sizeof(gsq_round));
    lay_out_round(p, sizes, &arena, &(gsq_round){0});
    p->window = gsq_min(p->window, gsq_max(1, MOST_SCRATCH / arena.used));
    arena.used *= p->window;
    lay_out_batches(p, sizes, &arena);
    if (p->gpu) {
        GSQ_TRY(gsq_gpu_reserve(p->gpu, GSQ_PINNED, &p->pinned, arena.used));
        GSQ_TRY(gsq_gpu_reserve(p->gpu, GSQ_ON_GPU, &p->kept_on_gpu, p->window * sizes->kept));
    } else {
        GSQ_TRY(gsq_buffer_reserve(&p->memory, arena.used, 1));
    }
    arena = (gsq_arena){.memory = p->gpu ? p->pinned.data : p->memory.data};
    lay_out_batches(p, sizes, &arena);
    p->rounds = gsq_arena_take(&arena, p->window * sizeof(gsq_round));
    for (size_t i = 0; i < p->window; i++) {
        lay_out_round(p, sizes, &arena, &p->rounds[i]);
        if (p->gpu && sizes->kept)
            p->rounds[i].kept_on_gpu = (char *)p->kept_on_gpu.data + i * sizes->kept;
    }
    return GSQ_OK;
}

static gsq_gpu *gpu_of(const gsq_task *task)
{
    for (size_t i = 0; i < task->item_count; i++)
        if (task->items[i]->buffers.gpu)
            return task->items[i]->buffers.gpu;
    return NULL;
}

/* A send and a receive to scatter, and the same to gather. */
static size_t transfers_in_a_round(const gsq_pipeline *p)
{
    size_t peers = 0;
    for (int l = 0; l < p->grid.levels; l++)
        peers += (size_t)p->grid.level[l].fanout - 1;
    return 4 * peers;
}

/* A round stays in flight for one delay on each level and each way, and sends its bytes as often.
 */
static size_t choose_window(const gsq_pipeline *p, size_t round_bytes, const round_sizes *sizes)
{
    size_t window = gsq_max(SMALLEST_WINDOW, gsq_min(GSQ_USUAL_WINDOW, WINDOW_BYTES / round_bytes));
    size_t transfers = transfers_in_a_round(p);
    if (p->task->link && transfers) {
        double wanted =
            gsq_link_window(p->task->link) * p->grid.levels / (double)(sizes->encoded + 1);
        size_t most = MOST_TRANSFERS / transfers;
        window = gsq_max(window, wanted < (double)most ? (size_t)wanted : most);
    }
    return gsq_min(window, p->partition.rounds);
}

/* The shared slots take calls of one level, if a round can be written while another is read. */
static void choose_slots(gsq_pipeline *p, const gsq_task *task, size_t round_bytes)
{
    p->slots = NULL;
    if (!task->slots || p->grid.levels > 1)
        return;
    size_t slots = gsq_slots_open(task->slots, round_bytes, GSQ_USUAL_WINDOW);
    if (slots < gsq_min(2, p->partition.rounds))
        return;
    p->slots = task->slots;
    p->window = gsq_min(p->window, slots);
}

gsq_status gsq_pipeline_prepare(gsq_task *task)
{
    gsq_pipeline *p = task->self;
    const gsq_group *group = &task->group;
    p->task = task;
    p->mode = group->size <= 2 ? GSQ_BLOCK_SWAP : GSQ_BLOCK_OWNERS;
    if (task->shards)
        p->mode = GSQ_BLOCK_SHARDS;
    size_t fanout = task->fanout;
    if (gsq_item_is_exact(task->items[0]))
        fanout = gsq_min(fanout, EXACT_FANOUT);
    p->grid = gsq_grid_make(group->rank, group->size, fanout);
    p->started = 0;
    memset(&p->done, 0, sizeof p->done);

    GSQ_TRY(gsq_buffer_reserve(&p->units, task->item_count, sizeof(gsq_unit)));
    size_t round_bytes;
    GSQ_TRY(plan_rounds(p, task, &round_bytes));
    GSQ_TRY(gsq_buffer_reserve(&p->memory, p->partition.slices + 1, sizeof(gsq_slice)));
    round_sizes sizes = measure_rounds(p, p->memory.data);
    p->window = choose_window(p, round_bytes, &sizes);
    /* With the usual window, this is enough for any list of items. */
    task->transfers =
        gsq_max(p->window, GSQ_USUAL_WINDOW) * transfers_in_a_round(p) + GSQ_BUTTERFLY_TRANSFERS;
    /* If both have one layout, a rank's sums fill the gap that its range leaves in its copies. */
    p->slot_sums_at = p->partition.recodes ? sizes.encoded : 0;
    choose_slots(p, task, p->slot_sums_at + sizes.result);
    p->gpu = gpu_of(task);
    gsq_status status = allocate_window(p, &sizes);
    if (status != GSQ_ERR_MEMORY || p->window <= GSQ_USUAL_WINDOW)
        return status;
    p->window = GSQ_USUAL_WINDOW; /* slower on a long link, but the job goes on */
    return allocate_window(p, &sizes);
}

void gsq_pipeline_free_buffers(void *self)
{
    gsq_pipeline *p = self;
    gsq_buffer_free(&p->units);
    gsq_buffer_free(&p->cursors);
    gsq_buffer_free(&p->stripes);
    gsq_buffer_free(&p->memory);
    gsq_gpu_buffer_free(&p->pinned);
    gsq_gpu_buffer_free(&p->kept_on_gpu);
}
