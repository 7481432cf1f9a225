#include "base/numbers.h"
#include "checkpoint/records.h"
#include "message/fields.h"

/* Values are tested for zero in blocks; a local owner's part starts and ends on one. */
enum { BLOCK_BYTES = 1024, RUN_HEADER_BYTES = 24 };

static void begin(gsq_packer *packer, gsq_frame_type type, int rank)
{
    packer->frame->label = (gsq_frame_label){.type = type, .rank = (uint32_t)rank};
}

static gsq_status emit(gsq_packer *packer)
{
    if (packer->status == GSQ_OK)
        packer->status = packer->emit(packer->user, packer->frame);
    packer->frame->label.size = 0;
    return packer->status;
}

static gsq_status flush(gsq_packer *packer)
{
    return packer->frame->label.size ? emit(packer) : packer->status;
}

static size_t room(const gsq_packer *packer)
{
    return GSQ_FRAME_BYTES - packer->frame->label.size;
}

/* The place for a record of `size` bytes. */
static gsq_writer append(gsq_packer *packer, size_t size)
{
    gsq_frame *frame = packer->frame;
    if (size > room(packer))
        emit(packer);
    frame->label.size += (uint32_t)size;
    return (gsq_writer){frame->payload + frame->label.size - size, 0};
}

static void pack_head(gsq_packer *packer, const gsq_store *store, const gsq_job_layout *layout,
                      uint64_t step, size_t options_size)
{
    const gsq_context_settings *settings = gsq_options_context(store->options);
    begin(packer, GSQ_FRAME_HEAD, 0);
    gsq_writer out = {packer->frame->payload, 0};
    gsq_put_number(&out, step, 8);
    gsq_put_real(&out, store->loss_scale);
    gsq_put_number(&out, layout->ranks, 4);
    gsq_put_number(&out, layout->hosts, 4);
    gsq_put_number(&out, settings->segment, 8);
    gsq_put_number(&out, settings->fanout, 8);
    gsq_put_number(&out, options_size, 8);
    gsq_put_number(&out, gsq_table_size(&store->table), 8);
    packer->frame->label.size = (uint32_t)out.size;
    emit(packer);
}

static void pack_options(gsq_packer *packer, const char *text, size_t size)
{
    begin(packer, GSQ_FRAME_OPTIONS, 0);
    for (size_t at = 0; at < size; at += GSQ_FRAME_BYTES) {
        size_t n = gsq_min(GSQ_FRAME_BYTES, size - at);
        gsq_writer out = append(packer, n);
        gsq_put_bytes(&out, text + at, n);
    }
    flush(packer);
}

static void pack_layout(gsq_packer *packer, const gsq_job_layout *layout)
{
    begin(packer, GSQ_FRAME_LAYOUT, 0);
    for (size_t rank = 0; rank < layout->ranks; rank++) {
        gsq_writer out = append(packer, 8);
        gsq_put_number(&out, layout->positions[rank].host, 4);
        gsq_put_number(&out, layout->positions[rank].local_rank, 4);
    }
    flush(packer);
}

static void put_codec(gsq_writer *out, const gsq_codec *codec)
{
    gsq_put_text(out, codec ? codec->name : "");
    gsq_put_number(out, codec ? codec->version : 0, 4);
}

static void put_name(gsq_writer *out, const gsq_entry *entry)
{
    gsq_adaptive adaptive = entry->adaptive;
    const gsq_state *state = &entry->state;
    gsq_put_text(out, entry->name);
    gsq_put_shape(out, &entry->shape);
    gsq_put_number(
        out,
        (state->residual ? GSQ_HAS_RESIDUAL : 0) | (state->velocity ? GSQ_HAS_VELOCITY : 0) |
            (state->spread ? GSQ_IS_SPREAD : 0) | (state->averaged ? GSQ_IS_AVERAGED : 0),
        4);
    gsq_put_number(out, state->step, 8);
    gsq_put_real(out, state->debias);
    put_codec(out, state->codec);
    gsq_put_number(out, state->codec_state_size, 8);
    put_codec(out, entry->last_codec);
    put_codec(out, adaptive.choice);
    gsq_put_real(out, adaptive.variance);
    gsq_put_real(out, adaptive.small_share);
    gsq_put_real(out, adaptive.norm);
    gsq_put_real(out, adaptive.largest);
}

gsq_status gsq_pack_common(gsq_packer *packer, const gsq_store *store, const gsq_job_layout *layout,
                           uint64_t step)
{
    const char *options = gsq_options_text(store->options);
    size_t options_size = strnlen(options, GSQ_SAVED_OPTIONS_LIMIT);
    pack_head(packer, store, layout, step, options_size);
    pack_options(packer, options, options_size);
    pack_layout(packer, layout);

    begin(packer, GSQ_FRAME_NAMES, 0);
    for (const gsq_entry *entry = store->table.head; entry; entry = entry->hh.next) {
        gsq_writer out = {0};
        put_name(&out, entry);
        out = append(packer, out.size);
        put_name(&out, entry);
    }
    return flush(packer);
}

/* Where the run of zero, or of non-zero, blocks that starts at `at` ends; `end` at the latest. */
static size_t run_end(const unsigned char *array, size_t at, size_t end, bool zero)
{
    static const unsigned char zeros[BLOCK_BYTES];
    while (at < end && (memcmp(array + at, zeros, gsq_min(BLOCK_BYTES, end - at)) == 0) == zero)
        at += BLOCK_BYTES;
    return gsq_min(at, end);
}

/* `array` holds the bytes from `start` on. */
static void pack_runs(gsq_packer *packer, const unsigned char *array, size_t bytes, size_t start,
                      size_t index, size_t which)
{
    size_t at = 0;
    while (packer->status == GSQ_OK && (at = run_end(array, at, bytes, true)) < bytes) {
        if (room(packer) < RUN_HEADER_BYTES + BLOCK_BYTES)
            emit(packer);
        size_t most = (room(packer) - RUN_HEADER_BYTES) / BLOCK_BYTES * BLOCK_BYTES;
        size_t size = run_end(array, at, gsq_min(bytes, at + most), false) - at;
        gsq_writer out = append(packer, RUN_HEADER_BYTES + size);
        gsq_put_number(&out, index, 8);
        gsq_put_number(&out, start + at, 8);
        gsq_put_number(&out, which, 4);
        gsq_put_number(&out, size, 4);
        gsq_put_bytes(&out, array + at, size);
        at += size;
    }
}

static void pack_array(gsq_packer *packer, const gsq_entry *entry, size_t index, size_t which)
{
    size_t bytes;
    void *array = gsq_saved_array(entry, which, &bytes);
    const gsq_state *state = &entry->state;
    if (!array)
        return;
    if (which == GSQ_SAVED_CODEC_STATE) {
        pack_runs(packer, array, bytes, 0, index, which);
        return;
    }
    for (size_t at = 0, n; packer->status == GSQ_OK && (n = entry->shape.count - at); at += n) {
        const void *values = gsq_state_read(state, array, at, &n);
        if (state->gpu)
            packer->status = gsq_gpu_status(state->gpu);
        pack_runs(packer, values, n * sizeof(float), at * sizeof(float), index, which);
    }
}

gsq_status gsq_pack_values(gsq_packer *packer, const gsq_store *store)
{
    size_t index = 0;
    begin(packer, GSQ_FRAME_VALUES, store->rank);
    for (const gsq_entry *entry = store->table.head; entry; entry = entry->hh.next, index++)
        for (size_t which = 0; which < GSQ_SAVED_ARRAYS; which++)
            pack_array(packer, entry, index, which);
    return flush(packer);
}

gsq_status gsq_pack_end(gsq_packer *packer)
{
    begin(packer, GSQ_FRAME_END, 0);
    return emit(packer);
}
