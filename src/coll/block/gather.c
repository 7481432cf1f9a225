/* The pipelined all-gather.
 *
 * A round has a slice from each rank, which that rank encodes and every rank decodes, itself
 * included. A slice crosses to each other host once, to one rank there that passes it on. So a host
 * receives each byte once, and the copies within it overlap with the network. A round goes through
 *
 *     open -> encode and send -> pass on -> decode -> retire
 */
#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/tensor.h"
#include "coll/arena.h"
#include "coll/block/piece.h"

#include <string.h>

/* Sizes are chosen as in pipeline.c. */
enum {
    MESSAGE_BYTES = 62 << 10,
    MESSAGE_ELEMENTS = 128 << 10,
    ROUND_BYTES = 4 << 20,
    MOST_SCRATCH = 60 << 20,
    MOST_TRANSFERS = 4096,
};

enum { DIRECT_TAG, RELAYED_TAG };

typedef struct {
    gsq_slice *slices;
    gsq_piece *pieces;
    char *bytes;
    size_t direct, relayed, sending; /* transfers pending */
} gather_round;

typedef struct {
    gsq_partition partition;
    gather_round *rounds;
    size_t window;
    size_t sent, passed_on, decoded, retired; /* rounds */
    double started;
    uint64_t sent_before;
    gsq_buffer units, cursors, memory;
} gather_state;

/* ---- Who sends what to whom ---- */

static bool is_local(const gsq_task *task, int rank)
{
    return task->map && task->map->host_of[rank] == task->map->host_of[task->group.rank];
}

/* The rank from which `receiver` gets the slice of `source`. Ranks take turns as their host's
 * relay.
 */
static int sender_of(const gsq_task *task, int source, int receiver)
{
    const gsq_rank_map *map = task->map;
    if (!map || map->host_of[source] == map->host_of[receiver])
        return source;
    const int *first = &map->first[map->host_of[receiver]];
    int relay = map->members[first[0] + map->place[source] % (first[1] - first[0])];
    return relay == receiver ? source : relay;
}

static size_t slice_size(const gather_round *round, int source)
{
    return round->slices[source + 1].at - round->slices[source].at;
}

static void expect_slices(const gsq_task *task, gather_round *round)
{
    for (int source = 0; source < task->group.size; source++) {
        int sender = sender_of(task, source, task->group.rank);
        bool direct = sender == source;
        if (source != task->group.rank && slice_size(round, source))
            gsq_transport_receive(task->transport, &task->group, sender,
                                  task->tag + (direct ? DIRECT_TAG : RELAYED_TAG),
                                  round->bytes + round->slices[source].at,
                                  slice_size(round, source),
                                  direct ? &round->direct : &round->relayed);
    }
}

static void send_slice(const gsq_task *task, gather_round *round, int source, int peer)
{
    size_t size = slice_size(round, source);
    if (!size)
        return;
    gsq_transport_send(task->transport, &task->group, peer,
                       task->tag + (source == task->group.rank ? DIRECT_TAG : RELAYED_TAG),
                       round->bytes + round->slices[source].at, size, &round->sending);
    if (is_local(task, peer)) /* the statistics count what leaves the host */
        task->transport->sent_bytes -= size;
}

/* With no round, these two only count their messages. */

static size_t send_own(const gsq_task *task, gather_round *round)
{
    size_t messages = 0;
    for (int shift = 1, rank = task->group.rank; shift < task->group.size; shift++) {
        int peer = (rank + shift) % task->group.size;
        if (sender_of(task, rank, peer) != rank)
            continue;
        messages++;
        if (round)
            send_slice(task, round, rank, peer);
    }
    return messages;
}

static size_t pass_on(const gsq_task *task, gather_round *round)
{
    const gsq_rank_map *map = task->map;
    size_t messages = 0;
    for (int source = 0, rank = task->group.rank; map && source < task->group.size; source++) {
        if (is_local(task, source) || sender_of(task, source, rank) != source)
            continue;
        const int *first = &map->first[map->host_of[rank]];
        messages += (size_t)(first[1] - first[0] - 1);
        for (int i = first[0]; round && i < first[1]; i++)
            if (map->members[i] != rank)
                send_slice(task, round, source, map->members[i]);
    }
    return messages;
}

/* ---- The work on a piece ---- */

typedef struct {
    const gsq_task *task;
    const gather_round *round;
    const gsq_piece *pieces;
} piece_list;

/* Bytes from the start of its rank's shard. */
static size_t place_of(const gsq_piece *piece)
{
    const gsq_item_buffers *buffers = &piece->item->buffers;
    return (piece->offset - buffers->limits[piece->owner]) * gsq_dtype_size(buffers->dtype);
}

static void encode_piece(void *argument, size_t index, size_t worker)
{
    const piece_list *list = argument;
    const gsq_piece *piece = &list->pieces[index];
    const gsq_item *item = piece->item;
    const void *values = (const char *)item->buffers.input + place_of(piece);
    char *header = list->round->bytes + piece->at, *bytes = header + GSQ_PIECE_HEADER;
    if (gsq_item_is_exact(item)) {
        memcpy(bytes, values, piece->n * gsq_dtype_size(item->buffers.dtype));
        gsq_piece_set_header(header, false);
        return;
    }
    const gsq_compute *compute = list->task->compute;
    const float *floats = gsq_values_floats(compute->kernels, item, values, 0, piece->n,
                                            gsq_compute_scratch(compute, worker, 0));
    gsq_piece_set_header(header, item->codec->block->encode(&item->view, piece->offset, piece->n,
                                                            floats, NULL, bytes));
}

static void decode_piece(void *argument, size_t index, size_t worker)
{
    const piece_list *list = argument;
    const gsq_piece *piece = &list->pieces[index];
    const gsq_item *item = piece->item;
    gsq_dtype dtype = item->buffers.dtype;
    void *output = gsq_values_shard_at(&item->buffers, (size_t)piece->owner) + place_of(piece);
    const char *header = list->round->bytes + piece->at, *bytes = header + GSQ_PIECE_HEADER;
    if (gsq_item_is_exact(item)) {
        memcpy(output, bytes, piece->n * gsq_dtype_size(dtype));
        return;
    }
    const gsq_compute *compute = list->task->compute;
    float *floats = dtype == GSQ_F32 ? output : gsq_compute_scratch(compute, worker, 0);
    if (*header)
        gsq_values_fill_nan(item, piece->n, floats);
    else
        item->codec->block->decode(&item->view, piece->offset, piece->n, bytes, NULL, floats);
    if (dtype != GSQ_F32)
        compute->kernels->narrow(piece->n, floats, 1, dtype, output);
}

/* Of slices [first, end). */
static void work_on_pieces(const gsq_task *task, const gather_round *round, int first, int end,
                           gsq_work_fn work)
{
    size_t from = round->slices[first].piece;
    piece_list list = {task, round, round->pieces + from};
    gsq_workers_run(task->compute->workers, round->slices[end].piece - from, work, &list);
}

/* ---- Planning ---- */

/* Returns the end of the largest round. */
static gsq_slice measure_rounds(const gather_state *g, gsq_slice *slices)
{
    gsq_slice most = {0};
    for (gsq_partition partition = g->partition; partition.round < partition.rounds;) {
        gsq_partition_next(&partition, slices, NULL);
        most.piece = gsq_max(most.piece, slices[partition.slices].piece);
        most.at = gsq_max(most.at, slices[partition.slices].at);
    }
    return most;
}

static void lay_out_window(gather_state *g, gsq_slice most, gsq_arena *arena)
{
    g->rounds = gsq_arena_take(arena, g->window * sizeof(gather_round));
    for (size_t i = 0; i < g->window; i++) {
        gather_round round = {0};
        round.slices = gsq_arena_take(arena, (g->partition.slices + 1) * sizeof(gsq_slice));
        round.pieces = gsq_arena_take(arena, most.piece * sizeof(gsq_piece));
        round.bytes = gsq_arena_take(arena, most.at);
        if (arena->memory)
            g->rounds[i] = round;
    }
}

static size_t choose_window(const gsq_task *task, size_t rounds, size_t bytes, size_t transfers)
{
    double wanted = task->link ? gsq_link_window(task->link) / (double)bytes * task->group.size /
                                     (double)gsq_max(1, (size_t)task->group.size - 1)
                               : 0;
    size_t most = MOST_TRANSFERS / gsq_max(transfers, 1);
    size_t window = gsq_max(GSQ_USUAL_WINDOW, wanted < (double)most ? (size_t)wanted : most);
    return gsq_min(gsq_min(window, rounds), gsq_max(1, MOST_SCRATCH / bytes));
}

static gsq_status prepare(gsq_task *task)
{
    gather_state *g = task->self;
    size_t ranks = (size_t)task->group.size;
    GSQ_TRY(gsq_buffer_reserve(&g->units, task->item_count, sizeof(gsq_unit)));
    GSQ_TRY(gsq_buffer_reserve(&g->cursors, ranks, sizeof(gsq_shard_cursor)));
    GSQ_TRY(gsq_buffer_reserve(&g->memory, ranks + 1, sizeof(gsq_slice)));
    g->partition = (gsq_partition){.items = task->items,
                                   .units = g->units.data,
                                   .item_count = task->item_count,
                                   .shards = g->cursors.data,
                                   .copies = true,
                                   .slices = ranks};
    size_t bytes = task->segment ? task->segment * sizeof(float) : MESSAGE_BYTES;
    size_t elements = task->segment ? task->segment : MESSAGE_ELEMENTS;
    size_t messages = gsq_min(ranks, gsq_max(1, ROUND_BYTES / bytes));
    gsq_partition_plan(&g->partition, messages * bytes, messages * elements);

    gsq_slice most = measure_rounds(g, g->memory.data);
    size_t transfers = ranks - 1 + send_own(task, NULL) + pass_on(task, NULL);
    g->window = choose_window(task, g->partition.rounds, gsq_max(most.at, 1), transfers);
    task->transfers = g->window * transfers;
    g->sent = g->passed_on = g->decoded = g->retired = 0;
    gsq_arena arena = {0};
    lay_out_window(g, most, &arena);
    GSQ_TRY(gsq_buffer_reserve(&g->memory, arena.used, 1));
    lay_out_window(g, most, &(gsq_arena){.memory = g->memory.data});
    return GSQ_OK;
}

/* ---- Running ---- */

static gather_round *round_at(const gather_state *g, size_t index)
{
    return &g->rounds[index % g->window];
}

static void open_rounds(const gsq_task *task, gather_state *g)
{
    gsq_partition *partition = &g->partition;
    if (partition->round == 0) {
        g->started = gsq_now();
        g->sent_before = task->transport->sent_bytes;
    }
    while (partition->round < gsq_min(partition->rounds, g->retired + g->window)) {
        gather_round *round = round_at(g, partition->round);
        gsq_partition_next(partition, round->slices, round->pieces);
        expect_slices(task, round);
    }
}

static gsq_step advance(gsq_task *task)
{
    gather_state *g = task->self;
    while (g->retired < g->decoded && !round_at(g, g->retired)->sending)
        g->retired++;
    if (g->retired == g->partition.rounds) {
        if (task->link)
            gsq_link_observe(task->link, task->transport->sent_bytes - g->sent_before,
                             gsq_now() - g->started);
        return GSQ_FINISHED;
    }
    open_rounds(task, g);
    size_t before = g->sent + g->passed_on + g->decoded;
    if (g->sent < g->partition.round) {
        gather_round *round = round_at(g, g->sent++);
        work_on_pieces(task, round, task->group.rank, task->group.rank + 1, encode_piece);
        send_own(task, round);
    }
    while (g->passed_on < g->sent && !round_at(g, g->passed_on)->direct)
        pass_on(task, round_at(g, g->passed_on++));
    if (g->decoded < g->passed_on && !round_at(g, g->decoded)->relayed)
        work_on_pieces(task, round_at(g, g->decoded++), 0, task->group.size, decode_piece);
    return g->sent + g->passed_on + g->decoded != before ? GSQ_WORKED : GSQ_WAITING;
}

static void free_buffers(void *self)
{
    gather_state *g = self;
    gsq_buffer_free(&g->units);
    gsq_buffer_free(&g->cursors);
    gsq_buffer_free(&g->memory);
}

const gsq_collective gsq_gather_collective = {
    .state_size = sizeof(gather_state),
    .prepare = prepare,
    .advance = advance,
    .free_buffers = free_buffers,
};
