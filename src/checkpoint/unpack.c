/* A checksum shows damage but proves nothing, so every size is checked before it is used.
 *
 * On another layout only the total over the ranks of a residual or a velocity matters, so rank r
 * adds up those of the saved ranks s with s mod ranks = r. State is in units of the sum, and a mean
 * will divide by the new number of ranks, so what a mean held is scaled by new / old. */
#include "base/memory.h"
#include "base/numbers.h"
#include "base/tensor.h"
#include "checkpoint/records.h"
#include "codecs/registry.h"
#include "message/fields.h"
#include "sys/cpu.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

struct gsq_saved_name {
    gsq_entry *entry;
    size_t codec_state_size; /* as saved; the entry may have dropped that state */
};

#define DAMAGED(fault) GSQ_FAIL(GSQ_ERR_FORMAT, "the checkpoint is damaged: " fault)

static gsq_status unpack_head(gsq_unpacker *u, gsq_reader *in)
{
    u->step = gsq_get_number(in, 8);
    u->loss_scale = gsq_get_real(in);
    u->ranks = (uint32_t)gsq_get_number(in, 4);
    u->hosts = (uint32_t)gsq_get_number(in, 4);
    gsq_get_bytes(in, 16); /* segment and fanout, whose differences the options show */
    u->options_size = gsq_get_number(in, 8);
    u->name_count = gsq_get_number(in, 8);
    if (in->overrun || in->left || gsq_loss_scale_check(u->loss_scale) != GSQ_OK || !u->hosts ||
        u->hosts > u->ranks || u->ranks > INT_MAX || u->options_size > GSQ_SAVED_OPTIONS_LIMIT)
        return DAMAGED("its head is not valid");
    size_t max_names = gsq_options_context(u->store->options)->max_names;
    if (u->name_count > max_names)
        return GSQ_FAIL(GSQ_ERR_MEMORY,
                        "the checkpoint has %" PRIu64 " names, past the limit of %zu; raise "
                        "max_names",
                        u->name_count, max_names);
    u->moved = u->ranks != u->layout->ranks;
    u->options = gsq_calloc(u->options_size + 1, 1);
    u->names = gsq_calloc(u->name_count, sizeof *u->names);
    return u->options && u->names ? GSQ_OK : GSQ_ERR_MEMORY;
}

static gsq_status unpack_options(gsq_unpacker *u, gsq_reader *in)
{
    size_t size = in->left;
    if (size > u->options_size - u->options_seen)
        return DAMAGED("its options are longer than its head says");
    memcpy(u->options + u->options_seen, gsq_get_bytes(in, size), size);
    u->options_seen += size;
    return GSQ_OK;
}

static gsq_status unpack_position(gsq_unpacker *u, gsq_reader *in)
{
    uint64_t host = gsq_get_number(in, 4), local_rank = gsq_get_number(in, 4),
             rank = u->positions_seen++;
    if (in->overrun || rank >= u->ranks || host > rank || local_rank > rank)
        return DAMAGED("its layout of ranks is not valid");
    if (!u->moved)
        u->moved = host != u->layout->positions[rank].host ||
                   local_rank != u->layout->positions[rank].local_rank;
    return GSQ_OK;
}

static const gsq_codec *get_codec(gsq_unpacker *u, gsq_reader *in)
{
    const char *name = gsq_get_text(in);
    uint64_t version = gsq_get_number(in, 4);
    if (!name || !*name)
        return NULL;
    const gsq_codec *codec = gsq_codec_find(name);
    if (codec && gsq_codec_reads(codec, version))
        return codec;
    if (!*u->first_lacking)
        snprintf(u->first_lacking, sizeof u->first_lacking, "'%.40s' version %" PRIu64, name,
                 version);
    u->lacking_digest = gsq_hash(name, strlen(name), u->lacking_digest + version);
    return NULL;
}

static bool splits_tensors(uint32_t ranks, uint32_t hosts)
{
    return hosts > 1 && hosts < ranks;
}

/* A codec's state is opaque. If it belongs to a local owner's part it means nothing in another
 * layout. */
static bool keeps_codec_state(const gsq_unpacker *u, const gsq_codec *codec)
{
    bool of_parts =
        splits_tensors(u->ranks, u->hosts) || splits_tensors(u->layout->ranks, u->layout->hosts);
    return codec && (!u->moved || codec->linear || !of_parts);
}

static gsq_status allocate_state(gsq_unpacker *u, gsq_entry *entry, uint64_t flags)
{
    gsq_state *state = &entry->state;
    size_t count = entry->shape.count, parts = state->spread ? 1 : u->layout->local_owners;
    size_t arrays = (size_t)((flags & GSQ_HAS_RESIDUAL) != 0) + ((flags & GSQ_HAS_VELOCITY) != 0);
    size_t bytes = arrays * sizeof(float) * count / parts + state->codec_state_size;
    if (bytes > u->store->max_state - u->table.usage.state)
        return GSQ_FAIL(GSQ_ERR_MEMORY,
                        "tensor '%.200s' would take the checkpoint's state past the limit of %zu "
                        "bytes; raise max_state",
                        entry->name, u->store->max_state);
    if ((flags & GSQ_HAS_RESIDUAL) && !(state->residual = gsq_array_alloc(count, sizeof(float))))
        return GSQ_ERR_MEMORY;
    if ((flags & GSQ_HAS_VELOCITY) && !(state->velocity = gsq_array_alloc(count, sizeof(float))))
        return GSQ_ERR_MEMORY;
    if (state->codec_state_size &&
        !(state->codec_state = gsq_array_alloc(state->codec_state_size, 1)))
        return GSQ_ERR_MEMORY;
    gsq_table_account(&u->table, entry, parts);
    return GSQ_OK;
}

static void get_choices(gsq_unpacker *u, gsq_reader *in, gsq_entry *entry)
{
    const gsq_codec *last = get_codec(u, in);
    entry->last_codec = last ? last : &gsq_codec_none;
    entry->adaptive.choice = get_codec(u, in);
    entry->adaptive.variance = gsq_get_real(in);
    entry->adaptive.small_share = gsq_get_real(in);
    entry->adaptive.norm = gsq_get_real(in);
    entry->adaptive.largest = gsq_get_real(in);
}

static gsq_status unpack_name(gsq_unpacker *u, gsq_reader *in)
{
    size_t index = gsq_table_size(&u->table);
    const char *name = gsq_get_text(in);
    if (!name || index == u->name_count || gsq_table_find(&u->table, name))
        return DAMAGED("its list of names is not valid");
    gsq_entry *entry;
    GSQ_TRY(gsq_table_add(&u->table, name, &entry));

    gsq_state *state = &entry->state;
    bool has_shape = gsq_get_shape(in, &entry->shape);
    uint64_t flags = gsq_get_number(in, 4);
    state->step = gsq_get_number(in, 8);
    state->debias = gsq_get_real(in);
    state->codec = get_codec(u, in);
    uint64_t state_size = gsq_get_number(in, 8);
    get_choices(u, in, entry);
    if (!has_shape || in->overrun || flags > GSQ_KNOWN_FLAGS ||
        !(state->debias >= 0 && state->debias <= 1) || state_size > 8 * GSQ_MAX_ELEMENTS)
        return GSQ_FAIL(GSQ_ERR_FORMAT,
                        "the checkpoint is damaged: the record of tensor '%.200s' is not valid",
                        name);

    u->names[index] = (struct gsq_saved_name){entry, state_size};
    state->codec_state_size = keeps_codec_state(u, state->codec) ? state_size : 0;
    state->averaged = flags & GSQ_IS_AVERAGED;
    state->spread =
        u->moved ? flags & (GSQ_HAS_RESIDUAL | GSQ_HAS_VELOCITY) : flags & GSQ_IS_SPREAD;
    return allocate_state(u, entry, flags);
}

static void add_scaled(float *sums, const unsigned char *values, size_t n, uint32_t numerator,
                       uint32_t denominator)
{
    uint64_t mode = gsq_fp_enter();
    double factor = (double)numerator / denominator;
    for (size_t i = 0; i < n; i++) {
        float value;
        memcpy(&value, values + i * sizeof value, sizeof value);
        sums[i] = (float)(sums[i] + value * factor);
    }
    gsq_fp_leave(mode);
}

static void take_values(const gsq_unpacker *u, const gsq_entry *entry, bool is_codec_state,
                        void *to, const void *from, size_t size)
{
    uint32_t saver = u->last.rank, rank = (uint32_t)u->store->rank, ranks = u->layout->ranks;
    if (is_codec_state ? rank % u->ranks != saver : saver % ranks != rank)
        return;
    if (is_codec_state || ranks == u->ranks)
        memcpy(to, from, size);
    else
        add_scaled(to, from, size / sizeof(float), entry->state.averaged ? ranks : u->ranks,
                   u->ranks);
}

static gsq_status unpack_run(gsq_unpacker *u, gsq_reader *in)
{
    uint64_t index = gsq_get_number(in, 8), offset = gsq_get_number(in, 8);
    uint64_t which = gsq_get_number(in, 4), size = gsq_get_number(in, 4);
    const void *values = gsq_get_bytes(in, size);
    if (!values || index >= u->name_count || which >= GSQ_SAVED_ARRAYS)
        return DAMAGED("a run of values is cut off, or belongs to no array");

    const struct gsq_saved_name *name = &u->names[index];
    bool is_codec_state = which == GSQ_SAVED_CODEC_STATE;
    size_t bytes;
    unsigned char *array = gsq_saved_array(name->entry, which, &bytes);
    if (is_codec_state)
        bytes = name->codec_state_size;
    if (offset > bytes || size > bytes - offset ||
        (!is_codec_state && (!array || (offset | size) % sizeof(float))))
        return DAMAGED("a run of values lies outside its array");
    if (array)
        take_values(u, name->entry, is_codec_state, array + offset, values, size);
    return GSQ_OK;
}

/* Each part must be whole before a later one begins. */
static bool comes_next(const gsq_unpacker *u, const gsq_frame_label *next)
{
    if (!u->last.type || next->type == GSQ_FRAME_HEAD)
        return !u->last.type && next->type == GSQ_FRAME_HEAD && !next->rank;
    if (next->type == GSQ_FRAME_VALUES ? next->rank < u->last.rank || next->rank >= u->ranks
                                       : next->rank != 0)
        return false;
    return next->type >= u->last.type &&
           (next->type <= GSQ_FRAME_OPTIONS || u->options_seen == u->options_size) &&
           (next->type <= GSQ_FRAME_LAYOUT || u->positions_seen == u->ranks) &&
           (next->type <= GSQ_FRAME_NAMES || gsq_table_size(&u->table) == u->name_count);
}

static gsq_status unpack_record(gsq_unpacker *u, gsq_reader *in)
{
    switch (u->last.type) {
    case GSQ_FRAME_HEAD: return unpack_head(u, in);
    case GSQ_FRAME_OPTIONS: return unpack_options(u, in);
    case GSQ_FRAME_LAYOUT: return unpack_position(u, in);
    case GSQ_FRAME_NAMES: return unpack_name(u, in);
    case GSQ_FRAME_VALUES: return unpack_run(u, in);
    default: return DAMAGED("its last frame is not empty");
    }
}

gsq_status gsq_unpack_frame(gsq_unpacker *unpacker, const gsq_frame *frame)
{
    const gsq_frame_label *label = &frame->label;
    if (!comes_next(unpacker, label) || (!label->size && label->type != GSQ_FRAME_END))
        return DAMAGED("a frame is missing, empty or out of order");
    unpacker->last = *label;
    gsq_reader in = {.data = frame->payload, .left = label->size};
    while (in.left)
        GSQ_TRY(unpack_record(unpacker, &in));
    return GSQ_OK;
}

void gsq_unpacker_report(gsq_unpacker *unpacker)
{
    enum { SHOWN_BEFORE = 60 };
    const char *now = gsq_options_text(unpacker->store->options);
    size_t same = 0;
    while (now[same] && now[same] == unpacker->options[same])
        same++;
    size_t skipped = same > 2 * SHOWN_BEFORE ? same - SHOWN_BEFORE : 0;
    const char *dots = skipped ? "..." : "";
    if (same < GSQ_SAVED_OPTIONS_LIMIT && now[same] != unpacker->options[same])
        gsq_warn("the checkpoint was made with the options '%s%.400s'; now they are '%s%.400s'",
                 dots, unpacker->options + skipped, dots, now + skipped);
    if (*unpacker->first_lacking)
        gsq_warn("the checkpoint names the codec %s, which is not available; residuals are kept, "
                 "and that codec's own state is dropped",
                 unpacker->first_lacking);
}

void gsq_unpacker_commit(gsq_unpacker *unpacker)
{
    gsq_store *store = unpacker->store;
    gsq_table_clear(&store->table);
    store->table = unpacker->table;
    store->loss_scale = unpacker->loss_scale;
    store->has_loss_scale |= store->loss_scale != 1;
    gsq_store_end_step(store);
    unpacker->table = (gsq_table){0};
}

void gsq_unpacker_free(gsq_unpacker *unpacker)
{
    gsq_table_clear(&unpacker->table);
    free(unpacker->names);
    free(unpacker->options);
}
