#include "coll/block/on_gpu.h"

#include "coll/block/piece.h"
#include "gpu/block.h"

#include <string.h>

const char *gsq_block_gpu_obstacle(const gsq_task *task, const gsq_item *item, bool momentum)
{
    gsq_block_format format;
    (void)task;
    gsq_block_format_for(item->codec, &item->view, 0, &format);
    if (!gsq_gpu_takes_format(&format))
        return "the GPU kernels take only the default block, range, rounding and scale";
    return momentum ? "the CPU applies its momentum" : NULL;
}

static gsq_gpu_task *new_task(gsq_gpu_task *list, size_t *count, const gsq_piece *piece,
                              gsq_coding coding)
{
    gsq_block_format format;
    gsq_block_format_for(coding.codec, &coding.view, piece->offset, &format);
    list[*count] = gsq_gpu_task_of(&format, piece->n);
    return &list[(*count)++];
}

static float *residual_of(const gsq_piece *piece)
{
    return piece->item->residual ? piece->item->residual + piece->offset : NULL;
}

static char *kept_of(const gsq_pipeline *p, const gsq_piece *piece)
{
    return piece->round->kept_on_gpu + gsq_piece_kept_at(p, piece);
}

/* The caller's values, or what this rank has summed so far. The caller's stay where they are until
 * they are added, since a piece's result is written only after that. */
static void read_values(gsq_gpu_task *task, const gsq_pipeline *p, const gsq_piece *piece,
                        bool summed)
{
    task->input =
        summed ? kept_of(p, piece) : gsq_values_input_at(&piece->item->buffers, piece->offset);
    task->input_type = (uint8_t)(summed ? GSQ_F32 : piece->item->buffers.dtype);
}

static void write_result(gsq_gpu_task *task, const gsq_piece *piece)
{
    const gsq_item *item = piece->item;
    task->output = gsq_values_output_at(&item->buffers, piece->offset);
    task->output_type = (uint8_t)item->buffers.dtype;
    task->divisor = item->post.divisor;
    task->residual = residual_of(piece);
    task->limit = item->post.saturated ? GSQ_F16_MAX * item->post.divisor : 0;
    task->excess_factor = item->post.excess_factor;
}

/* `leg` is that of gsq_piece_coding. */
static void add_encoding(gsq_batch *batch, gsq_piece *piece, int leg, char *header)
{
    const gsq_pipeline *p = batch->pipeline;
    gsq_gpu_task *task =
        new_task(batch->encodings, &batch->encoding_count, piece, gsq_piece_coding(p, piece, leg));
    read_values(task, p, piece, leg > 0);
    task->residual = residual_of(piece);
    task->encoding = (uint8_t *)header + GSQ_PIECE_HEADER;
    piece->encoding = task;
}

/* A GPU cannot read the shared slots, so their bytes go where a message would have landed. */
static const uint8_t *to_pinned(char *inbox, const char *header, size_t size)
{
    if (header != inbox)
        memcpy(inbox, header, size);
    return (const uint8_t *)inbox + GSQ_PIECE_HEADER;
}

/* In rank order the peers before this rank, whose shifts wrap round, come first. */
static void add_reduction(gsq_batch *batch, gsq_piece *piece)
{
    const gsq_pipeline *p = batch->pipeline;
    const gsq_level *level = &p->grid.level[batch->level];
    gsq_gpu_task *task =
        new_task(batch->sums, &batch->sum_count, piece, gsq_piece_coding(p, piece, batch->level));
    int after = level->fanout - 1 - level->digit;
    for (int shift = level->fanout - 1; shift > 0; shift--)
        task->terms[shift <= after] =
            to_pinned(gsq_piece_inbox(p, piece, batch->level, shift),
                      gsq_piece_copy(p, piece, batch->level, shift), piece->size);
    task->term_counts[0] = (uint32_t)level->digit;
    task->term_counts[1] = (uint32_t)after;
    task->term_stride = gsq_piece_inbox_stride(p, piece, batch->level);
    read_values(task, p, piece, batch->level > 0);
    piece->summing = task;

    gsq_sum_destination destination = gsq_piece_destination(p, piece, batch->level);
    task->drain = destination == GSQ_SUM_OUTPUT;
    if (destination == GSQ_SUM_OUTPUT)
        write_result(task, piece);
    else
        task->output = kept_of(p, piece);
    if (destination == GSQ_SUM_SENT)
        add_encoding(batch, piece, batch->level + 1, gsq_piece_sum_header(p, piece, batch->level));
}

static void add_decoding(gsq_batch *batch, gsq_piece *piece)
{
    const gsq_pipeline *p = batch->pipeline;
    if (gsq_piece_flagged(p, piece)) {
        gsq_values_fill_gpu_nan(&piece->item->buffers, piece->offset, piece->n);
        return;
    }
    gsq_gpu_task *task =
        new_task(batch->sums, &batch->sum_count, piece, gsq_piece_result_coding(p, piece));
    char *own = piece->round->encoded + piece->at, *inbox = piece->round->result + piece->sum_at;
    const char *terms[2];
    for (int i = gsq_piece_terms(p, piece, terms); i--;) {
        task->terms[i] = to_pinned(terms[i] == own ? own : inbox, terms[i], piece->sum_size);
        task->term_counts[i] = 1;
    }
    write_result(task, piece);
    piece->summing = task;
}

void gsq_piece_add_gpu_tasks(gsq_batch *batch, gsq_piece *piece)
{
    const gsq_pipeline *p = batch->pipeline;
    piece->summing = piece->encoding = NULL;
    if (batch->stage == GSQ_STAGE_REDUCE)
        add_reduction(batch, piece);
    else if (batch->stage == GSQ_STAGE_DECODE)
        add_decoding(batch, piece);
    else if (!gsq_piece_is_own(p, piece, 0))
        add_encoding(batch, piece, 0, piece->round->encoded + piece->at);
}

/* After a failure of the GPU this rank keeps to the protocol, and flags all that it sends. So the
 * others finish, with NaN in place of whatever the buffers held. */
void gsq_piece_take_gpu_results(const gsq_batch *batch, const gsq_piece *piece)
{
    const gsq_pipeline *p = batch->pipeline;
    bool nonfinite = gsq_gpu_has_failed(piece->item->buffers.gpu) ||
                     (piece->summing && piece->summing->nonfinite) ||
                     (piece->encoding && piece->encoding->nonfinite);
    if (piece->summing && piece->summing->saturated)
        *piece->item->post.saturated = true;
    if (batch->stage == GSQ_STAGE_ENCODE)
        gsq_piece_set_header(piece->round->encoded + piece->at, nonfinite);
    else if (batch->stage == GSQ_STAGE_REDUCE)
        gsq_piece_set_header(gsq_piece_sum_header(p, piece, batch->level),
                             nonfinite || gsq_piece_copies_flagged(p, piece, batch->level));
}
