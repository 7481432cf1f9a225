#include "state/store.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/tensor.h"
#include "codecs/registry.h"
#include "kernels/array.h"

#include <math.h>

void gsq_store_init(gsq_store *store, gsq_options *options, size_t default_max_state)
{
    size_t max_state = gsq_options_context(options)->max_state;
    *store = (gsq_store){
        .options = options,
        .generation = 1,
        .loss_scale = 1,
        .max_state = max_state ? max_state : default_max_state,
        .cache_bytes = 256 << 10,
        .step.id = 1,
    };
}

void gsq_store_free(gsq_store *store)
{
    gsq_table_clear(&store->table);
    gsq_options_free(store->options);
    store->options = NULL;
}

static bool may_warn(const gsq_store *store, bool has_warned)
{
    return store->rank == 0 && !store->serves_dropin && !has_warned;
}

void gsq_store_review_keys(gsq_store *store)
{
    if (store->reviewed == store->generation || !may_warn(store, store->warned_of_keys))
        return;
    store->reviewed = store->generation;
    if (!gsq_store_changes_nothing(store)) {
        store->warned_of_keys = gsq_options_warn_unread(store->options, false);
        return;
    }
    store->warned_of_keys = true;
    if (gsq_options_context(store->options)->report_file)
        gsq_warn("only the drop-in and the PyTorch hook write report_file");
    gsq_warn("report=only: nothing is compressed or clipped%s. Only the drop-in and the PyTorch "
             "hook estimate the gain",
             gsq_options_have_momentum(store->options) ? ", and no momentum is applied" : "");
}

/* Known names count, also if they have not been used since the options changed. */
static void mark_globs(const gsq_store *store)
{
    for (gsq_entry *entry = store->table.head; entry; entry = entry->hh.next)
        gsq_store_refresh(store, entry);
}

void gsq_store_review_globs(gsq_store *store)
{
    if (!may_warn(store, store->warned_of_globs))
        return;
    mark_globs(store);
    store->warned_of_globs = gsq_options_warn_unmatched(store->options, NULL);
}

gsq_rollback_mode gsq_store_rollback_mode(const gsq_store *store)
{
    gsq_rollback_mode mode = gsq_options_context(store->options)->rollback;
    if (mode != GSQ_ROLLBACK_AUTO)
        return mode;
    return store->has_loss_scale ? GSQ_ROLLBACK_STEP : GSQ_ROLLBACK_CALL;
}

void gsq_store_end_step(gsq_store *store)
{
    store->step.id++;
    store->step.skipped = false;
    store->step.lasting = 0;
}

void gsq_store_add_alias(gsq_store *store, gsq_alias *alias)
{
    gsq_options_add_alias(store->options, alias);
    store->generation++;
}

void gsq_store_replace_options(gsq_store *store, gsq_options *options)
{
    if (may_warn(store, store->warned_of_globs) && store->call != store->call_at_change) {
        mark_globs(store);
        store->warned_of_globs = gsq_options_warn_dropped(store->options, options);
    }
    store->call_at_change = store->call;
    gsq_options_hand_over(store->options, options);
    gsq_store_end_step(store);
    gsq_options_free(store->options);
    store->options = options;
    store->generation++;
    /* Here, where all ranks do it together: an entry's refresh may happen on one rank alone. */
    for (gsq_entry *entry = store->table.head; entry; entry = entry->hh.next) {
        entry->tuner = (gsq_tuner){0};
        entry->adaptive = (gsq_adaptive){0};
    }
}

void gsq_store_refresh(const gsq_store *store, gsq_entry *entry)
{
    if (entry->generation == store->generation)
        return;
    gsq_options_tensor(store->options, entry->name, &entry->settings);
    entry->settings_checked = false;
    entry->values_codec = NULL;
    entry->generation = store->generation;
}

gsq_codec_view gsq_store_view(const gsq_store *store, gsq_entry *entry, const gsq_shape *shape,
                              const gsq_codec *codec)
{
    gsq_store_refresh(store, entry);
    /* A tensor that falls back to `none` in every step keeps the values of its rule's codec. */
    if (entry->values_codec != codec && codec != &gsq_codec_none) {
        gsq_options_codec(store->options, entry->name, codec, entry->values);
        entry->values_codec = codec;
    }
    return (gsq_codec_view){
        .size = sizeof(gsq_codec_view),
        .options = entry->values,
        .count = shape->count,
        .ndim = shape->flat ? 0 : shape->ndim,
        .shape = shape->dims,
        .shared_seed = gsq_mix(entry->key, entry->settings.seed),
        .simd = gsq_options_context(store->options)->simd,
        .cache_bytes = store->cache_bytes,
        .row_width = gsq_row_width(shape->count, shape->ndim, shape->dims),
    };
}

gsq_status gsq_loss_scale_check(double scale)
{
    if (scale >= 0x1p-60 && scale <= 0x1p60)
        return GSQ_OK;
    return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the loss scale is %g; the range is 2^-60 to 2^60", scale);
}

/* Runs of zeros are skipped: they may be pages that this rank has never needed. A value that
 * overflows shows as Inf in the next step, which then clears the state. */
static bool rescale_values(const gsq_array_kernels *kernels, float *values, size_t count,
                           float factor)
{
    enum { RUN = 4096 };
    static const char zeros[RUN * sizeof(float)];
    bool changed = false;
    for (size_t at = 0; at < count; at += RUN) {
        size_t n = gsq_min(RUN, count - at);
        if (memcmp((const char *)(values + at), zeros, n * sizeof(float)) != 0) {
            kernels->scale(n, values + at, factor, values + at);
            changed = true;
        }
    }
    return changed;
}

/* A failure of the GPU shows in the next step too. */
static void rescale_array(const gsq_array_kernels *kernels, const gsq_entry *entry, float *array,
                          float factor)
{
    gsq_gpu *gpu = entry->state.gpu;
    for (size_t at = 0, n; array && (n = entry->shape.count - at); at += n) {
        float *values = gsq_state_read(&entry->state, array, at, &n);
        if (rescale_values(kernels, values, n, factor) && gpu)
            gsq_gpu_copy(gpu, array + at, values, n * sizeof *values);
    }
}

void gsq_store_set_loss_scale(gsq_store *store, double scale)
{
    if (scale != store->loss_scale || !store->has_loss_scale)
        gsq_store_end_step(store);
    store->has_loss_scale = true;
    if (scale == store->loss_scale)
        return;
    const gsq_array_kernels *kernels =
        gsq_array_kernels_for(gsq_options_context(store->options)->simd);
    uint64_t mode = gsq_fp_enter();
    double factor = scale / store->loss_scale;
    for (gsq_entry *entry = store->table.head; entry; entry = entry->hh.next) {
        const gsq_state *state = &entry->state;
        rescale_array(kernels, entry, state->residual, (float)factor);
        rescale_array(kernels, entry, state->velocity, (float)factor);
        if (!state->codec_state || !state->codec->rescale)
            continue;
        gsq_codec_view view = gsq_store_view(store, entry, &entry->shape, state->codec);
        view.state = state->codec_state;
        view.step = state->step;
        /* With other options the state may have another layout; the next step replaces it. */
        if (state->codec->state_size(&view) == state->codec_state_size)
            state->codec->rescale(&view, factor);
    }
    gsq_fp_leave(mode);
    store->loss_scale = scale;
}

void gsq_store_forget(gsq_store *store, const char *name)
{
    gsq_entry *entry = name ? gsq_table_find(&store->table, name) : NULL;
    if (entry)
        gsq_table_remove(&store->table, entry);
    if (name)
        return;
    gsq_table_clear(&store->table);
    gsq_store_end_step(store);
}
