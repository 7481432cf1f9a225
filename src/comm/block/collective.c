/* The pipelined allreduce for block codecs.
 *
 * Each slice of a round has an owner. Ranks send it their encoded copy; it adds them, encodes the
 * sum, and sends that to all, so traffic stays near twice the encoded size at any number of ranks.
 * Many ranks do this over the levels of a grid, which costs one more rounding a level and saves
 * most messages. Two ranks just swap. A window of rounds is in flight, so encoding, the wire and
 * decoding overlap, in scratch that does not grow with the model.
 */
#include "base/clock.h"
#include "base/numbers.h"
#include "comm/block/pipeline.h"

enum { SCATTER_TAG = 0, GATHER_TAG = GSQ_MAX_LEVELS, FLAG_TAG = 2 * GSQ_MAX_LEVELS };
_Static_assert((int)FLAG_TAG < (int)GSQ_STREAM_TAGS, "a stream has too few tags");

static gsq_round *round_at(gsq_pipeline *p, size_t index)
{
    return &p->rounds[index % p->window];
}

static gsq_batch batch_of(const gsq_stream *stream, gsq_round *round, int level, size_t first)
{
    const gsq_pipeline *p = stream->self;
    return (gsq_batch){stream, &p->grid, p->mode, round, level, first};
}

/* Between two ranks, the only slice is both one's range. */
static gsq_range range_of(const gsq_pipeline *p, int level, int shift)
{
    gsq_range range = gsq_grid_range(&p->grid, level, shift);
    return p->mode == GSQ_BLOCK_SWAP ? (gsq_range){range.peer, 0, 1} : range;
}

static size_t bytes_of(const gsq_round *round, gsq_range range)
{
    return round->slices[range.end].at - round->slices[range.first].at;
}

/* ---- Messages. Empty ones are skipped on both sides. ---- */

static void send_range(gsq_stream *stream, gsq_round *round, const char *buffer, gsq_range range,
                       int peer, int tag)
{
    if (!bytes_of(round, range))
        return;
    gsq_wire_send(&stream->engine->wire, &stream->group, peer, stream->tag + tag,
                  buffer + round->slices[range.first].at, bytes_of(round, range), &round->sending);
    for (size_t i = round->slices[range.first].piece; i < round->slices[range.end].piece; i++)
        round->pieces[i].item->sent_bytes += round->pieces[i].size;
}

static void receive(gsq_stream *stream, int peer, int tag, char *into, size_t size, size_t *pending)
{
    if (size)
        gsq_wire_receive(&stream->engine->wire, &stream->group, peer, stream->tag + tag, into, size,
                         pending);
}

static void expect_copies(gsq_stream *stream, gsq_round *round, int level)
{
    gsq_pipeline *p = stream->self;
    size_t own_bytes = bytes_of(round, range_of(p, level, 0));
    for (int shift = p->grid.level[level].fanout - 1; shift > 0; shift--) {
        gsq_range theirs = range_of(p, level, shift);
        char *copy = p->mode == GSQ_BLOCK_SWAP
                         ? round->result
                         : round->incoming[level] + (size_t)(shift - 1) * own_bytes;
        receive(stream, theirs.peer, SCATTER_TAG + level, copy, own_bytes,
                &round->scattering[level]);
    }
}

static void expect_sums(gsq_stream *stream, gsq_round *round)
{
    gsq_pipeline *p = stream->self;
    for (int level = 0; p->mode == GSQ_BLOCK_OWNERS && level < p->grid.levels; level++) {
        for (int shift = p->grid.level[level].fanout - 1; shift > 0; shift--) {
            gsq_range theirs = range_of(p, level, shift);
            receive(stream, theirs.peer, GATHER_TAG + level,
                    round->result + round->slices[theirs.first].at, bytes_of(round, theirs),
                    &round->gathering[level]);
        }
    }
}

/* Each rank starts with the peer after it, so that they do not all send to one at once. */
static void scatter(gsq_stream *stream, gsq_round *round, int level)
{
    gsq_pipeline *p = stream->self;
    for (int shift = 1; shift < p->grid.level[level].fanout; shift++) {
        gsq_range theirs = range_of(p, level, shift);
        send_range(stream, round, round->encoded, theirs, theirs.peer, SCATTER_TAG + level);
    }
}

static void gather(gsq_stream *stream, gsq_round *round, int level)
{
    gsq_pipeline *p = stream->self;
    for (int shift = 1; shift < p->grid.level[level].fanout; shift++)
        send_range(stream, round, round->result, range_of(p, level, 0),
                   range_of(p, level, shift).peer, GATHER_TAG + level);
}

/* ---- Stages. Each returns whether it did anything. ---- */

/* Runs a task on the pieces from batch->first to `end`, and shares the time among their items. */
static void run_batch(gsq_batch *batch, size_t end, gsq_task task, gsq_activity activity)
{
    const gsq_piece *pieces = batch->round->pieces;
    double time = gsq_now(), elements = 0;
    gsq_workers_run(batch->stream->engine->workers, end - batch->first, task, batch);
    double seconds = gsq_now() - time;
    for (size_t i = batch->first; i < end; i++)
        elements += (double)pieces[i].n;
    for (size_t i = batch->first; i < end; i++) {
        double share = seconds * (double)pieces[i].n / elements;
        gsq_item_note(pieces[i].item, activity, time, time + share);
        time += share;
    }
}

/* MPI moves long messages only while it is polled, so a large round is worked in turns. */
enum { PIECES_A_TURN = 128 };

typedef bool (*port_test)(const gsq_port *, const gsq_item *, size_t);

static size_t ready_pieces(const gsq_stream *stream, const gsq_round *round, size_t count,
                           port_test ready)
{
    size_t end = round->next_piece;
    count = gsq_min(count, end + PIECES_A_TURN);
    for (const gsq_piece *piece = round->pieces + end; end < count; end++, piece++)
        if (!ready(&stream->port, piece->item, piece->offset + piece->n))
            break;
    return end;
}

static size_t piece_count(const gsq_pipeline *p, const gsq_round *round)
{
    return round->slices[p->cutter.slices].piece;
}

/* Receives are posted for the whole window, so that a rank that is ahead never waits for one. */
static bool open_rounds(gsq_stream *stream)
{
    gsq_pipeline *p = stream->self;
    size_t before = p->cutter.round;
    while (p->cutter.round < p->cutter.rounds && p->cutter.round < p->done.retired + p->window) {
        gsq_round *round = round_at(p, p->cutter.round);
        gsq_cutter_next(&p->cutter, round->slices, round->pieces);
        round->next_piece = 0;
        for (int level = 0; level < p->grid.levels; level++)
            expect_copies(stream, round, level);
        if (!gsq_pipeline_reuses_incoming(p))
            expect_sums(stream, round);
    }
    return p->cutter.round != before;
}

static bool encode(gsq_stream *stream)
{
    gsq_pipeline *p = stream->self;
    if (p->done.encoded == p->cutter.round)
        return false;
    gsq_round *round = round_at(p, p->done.encoded);
    gsq_batch batch = batch_of(stream, round, 0, round->next_piece);
    size_t end = ready_pieces(stream, round, piece_count(p, round), gsq_port_can_read);
    if (end > batch.first) {
        run_batch(&batch, end, gsq_piece_encode, GSQ_ENCODING);
        const gsq_piece *last = &round->pieces[end - 1];
        gsq_port_did_read(&stream->port, last->item, last->offset + last->n);
        round->next_piece = end;
    }
    if (end < piece_count(p, round))
        return end > batch.first;
    scatter(stream, round, 0);
    round->next_piece = 0;
    p->done.encoded++;
    return true;
}

static void collect_flags(const gsq_batch *batch, size_t end)
{
    for (size_t i = batch->first; i < end; i++) {
        const gsq_piece *piece = &batch->round->pieces[i];
        piece->item->nonfinite |= gsq_piece_flagged(batch, piece);
    }
}

static bool reduce(gsq_stream *stream, int level)
{
    gsq_pipeline *p = stream->self;
    size_t available = level ? p->done.reduced[level - 1] : p->done.encoded;
    gsq_round *round = round_at(p, p->done.reduced[level]);
    if (p->done.reduced[level] == available || round->scattering[level])
        return false;
    p->done.reduced[level]++;
    if (p->mode == GSQ_BLOCK_SWAP)
        return true;

    gsq_range own = range_of(p, level, 0);
    gsq_batch batch = batch_of(stream, round, level, round->slices[own.first].piece);
    run_batch(&batch, round->slices[own.end].piece, gsq_piece_reduce, GSQ_ENCODING);
    if (level == 0 && gsq_pipeline_reuses_incoming(p))
        expect_sums(stream, round);
    if (level + 1 < p->grid.levels)
        scatter(stream, round, level + 1);
    else if (p->mode == GSQ_BLOCK_OWNERS)
        gather(stream, round, level);
    else
        collect_flags(&batch, round->slices[own.end].piece);
    return true;
}

/* Once a level's sums are all here, they form this rank's range on the level above. */
static bool forward(gsq_stream *stream, int level)
{
    gsq_pipeline *p = stream->self;
    bool last = level + 1 == p->grid.levels;
    size_t available = last ? p->done.reduced[level] : p->done.gathered[level + 1];
    gsq_round *round = round_at(p, p->done.gathered[level]);
    if (p->done.gathered[level] == available || round->gathering[level])
        return false;
    if (level && p->mode == GSQ_BLOCK_OWNERS)
        gather(stream, round, level - 1);
    p->done.gathered[level]++;
    return true;
}

static bool decode(gsq_stream *stream)
{
    gsq_pipeline *p = stream->self;
    if (p->done.decoded == p->done.gathered[0])
        return false;
    gsq_round *round = round_at(p, p->done.decoded);
    gsq_batch batch = batch_of(stream, round, 0, round->next_piece);
    size_t count = p->mode == GSQ_BLOCK_SHARDS ? 0 : piece_count(p, round);
    size_t end = ready_pieces(stream, round, count, gsq_port_can_write);
    if (end > batch.first) {
        run_batch(&batch, end, gsq_piece_decode, GSQ_DECODING);
        collect_flags(&batch, end);
        for (const gsq_piece *piece = round->pieces + batch.first; piece < round->pieces + end;
             piece++)
            gsq_port_did_write(&stream->port, piece->item, piece->offset + piece->n);
        round->next_piece = end;
    }
    p->done.decoded += end == count;
    return end == count || end > batch.first;
}

static void retire(gsq_pipeline *p)
{
    while (p->done.retired < p->done.decoded && !round_at(p, p->done.retired)->sending)
        p->done.retired++;
}

static gsq_step share_flag(gsq_stream *stream)
{
    gsq_pipeline *p = stream->self;
    if (!p->flags.engine) {
        p->nonfinite[0] = stream->items[0]->nonfinite;
        p->flags = (gsq_butterfly){
            .engine = stream->engine,
            .group = &stream->group,
            .tag = stream->tag + FLAG_TAG,
            .record = &p->nonfinite[0],
            .incoming = &p->nonfinite[1],
            .size = sizeof(bool),
            .capacity = sizeof(bool),
            .combine = gsq_combine_or,
        };
    }
    gsq_step step = gsq_butterfly_advance(&p->flags);
    if (step == GSQ_FINISHED)
        stream->items[0]->nonfinite = p->nonfinite[0];
    return step;
}

static gsq_step advance(gsq_stream *stream)
{
    gsq_pipeline *p = stream->self;
    retire(p);
    if (p->done.retired == p->cutter.rounds)
        return p->mode == GSQ_BLOCK_SHARDS ? share_flag(stream) : GSQ_FINISHED;

    bool worked = open_rounds(stream);
    worked |= encode(stream);
    for (int level = 0; level < p->grid.levels; level++)
        worked |= reduce(stream, level);
    for (int level = p->grid.levels - 1; level >= 0; level--)
        worked |= forward(stream, level);
    worked |= decode(stream);
    return worked ? GSQ_WORKED : GSQ_WAITING;
}

const gsq_collective gsq_block_collective = {
    .prepare = gsq_pipeline_prepare,
    .advance = advance,
    .destroy = gsq_pipeline_destroy,
};
