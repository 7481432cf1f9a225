#include "core/claim.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/tensor.h"
#include "comm/port.h"
#include "core/rollback.h"
#include "options/optimizer.h"

#include <float.h>
#include <math.h>

static gsq_shape shape_of(const gsq_tensor *tensor, size_t count, bool flat)
{
    gsq_shape shape = {.count = count, .ndim = tensor->ndim, .flat = flat};
    memcpy(shape.dims, tensor->shape, (size_t)tensor->ndim * sizeof(size_t));
    return shape;
}

static bool same_shape(const gsq_shape *a, const gsq_shape *b)
{
    return a->ndim == b->ndim && memcmp(a->dims, b->dims, (size_t)a->ndim * sizeof(size_t)) == 0;
}

static gsq_status find_entry(gsq_store *store, const char *name, gsq_entry **entry)
{
    gsq_entry *found = gsq_table_find(&store->table, name);
    size_t max_names = gsq_options_context(store->options)->max_names;
    if (found && found->call == store->call)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the name '%.200s' is given twice in one call", name);
    if (!found && gsq_table_size(&store->table) >= max_names)
        return GSQ_FAIL(GSQ_ERR_MEMORY,
                        "tensor '%.200s' would pass the limit of %zu names; use the same names in "
                        "every step, forget old ones, or raise max_names",
                        name, max_names);
    if (!found)
        GSQ_TRY(gsq_table_add(&store->table, name, &found));
    found->call = store->call;
    gsq_store_refresh(store, found);
    *entry = found;
    return GSQ_OK;
}

gsq_status gsq_claim_open(gsq_claim *claim, gsq_store *store, const gsq_tensor *tensor, bool flat)
{
    size_t count;
    gsq_entry *entry = NULL;
    GSQ_TRY(gsq_tensor_check(tensor, &count));
    if (tensor->name)
        GSQ_TRY(find_entry(store, tensor->name, &entry));

    *claim = (gsq_claim){
        .item = gsq_item_exact(tensor->data, count),
        .entry = entry,
        .shape = shape_of(tensor, count, flat),
        .parts = 1,
    };
    claim->item.dtype = tensor->dtype;
    claim->item.view.simd = gsq_options_context(store->options)->simd;
    if (!entry)
        return GSQ_OK;
    claim->item.key = entry->key;
    claim->protection = gsq_store_changes_nothing(store) ? GSQ_BYPASS : GSQ_UNPROTECTED;
    claim->afresh = !entry->last_codec || !same_shape(&entry->shape, &claim->shape);
    if (!claim->afresh) {
        claim->next = entry->state;
        claim->adaptive = entry->adaptive;
        claim->within_budget = entry->tuner.within_budget;
    } else if (gsq_codec_is_rotated(entry->settings.codec) ||
               gsq_codec_is_rotated(entry->last_codec)) {
        /* From step 0 it would draw the same rotations, and so make the same errors, again. */
        claim->next.step = entry->state.step;
    }
    return GSQ_OK;
}

static bool is_compressible(const gsq_claim *claim)
{
    return claim->entry && claim->shape.count && claim->protection != GSQ_BYPASS &&
           claim->shape.count >= claim->entry->settings.min_size;
}

gsq_policy gsq_claim_policy(const gsq_claim *claim)
{
    return is_compressible(claim) ? claim->entry->settings.policy : GSQ_POLICY_FIXED;
}

bool gsq_claim_has_feedback(const gsq_claim *claim, const gsq_codec *codec)
{
    if (claim->entry->settings.feedback == GSQ_FEEDBACK_DEFAULT)
        return codec->feedback;
    return claim->entry->settings.feedback == GSQ_FEEDBACK_ON && codec != &gsq_codec_none;
}

void gsq_claim_use(gsq_claim *claim, const gsq_store *store, const gsq_codec *codec)
{
    if (!claim->entry)
        return;
    const gsq_tensor_settings *settings = &claim->entry->settings;
    uint64_t step = claim->next.step;
    if (!codec)
        codec = settings->codec;
    if (!is_compressible(claim) || (step < settings->warmup && !codec->sparse))
        codec = &gsq_codec_none;

    gsq_item *item = &claim->item;
    item->codec = codec;
    item->warmup = settings->warmup;
    item->view = gsq_store_view(store, claim->entry, &claim->shape, codec);
    item->view.step = step + (gsq_codec_is_rotated(codec) ? store->step_offset : 0);
    item->view.local_seed =
        gsq_mix(gsq_mix(item->view.shared_seed, (uint64_t)store->rank), step + store->step_offset);
    /* A rule that asks for this is refused, but a policy may come upon such a codec in mid-run. */
    claim->feedback =
        gsq_claim_has_feedback(claim, codec) && gsq_codec_bears_feedback(codec, item->view.options);
}

static void set_momentum(gsq_claim *claim)
{
    const gsq_tensor_settings *settings = &claim->entry->settings;
    gsq_item *item = &claim->item;
    item->velocity = claim->next.velocity;
    item->momentum = (float)settings->momentum;
    item->nesterov = settings->nesterov;
    double warmth = 1 - (1 - claim->next.warmth) * settings->momentum;
    claim->next.warmth = item->velocity ? warmth : 0;
    if (item->velocity && settings->bias_correction)
        item->correction = (float)(1 / warmth);
}

/* A limit that the user has set counts state as the statistics do. The default is there to keep
 * the host alive, so it counts all that a name takes. */
static size_t charge(const gsq_store *store, gsq_usage usage)
{
    return gsq_options_context(store->options)->max_state ? usage.state : usage.memory;
}

static gsq_status check_limit(const gsq_claim *claim, const gsq_store *store, gsq_usage usage,
                              size_t *growth)
{
    if (gsq_rollback_mode_of(store) == GSQ_ROLLBACK_STEP)
        usage.memory += usage.state;
    size_t before = charge(store, claim->entry->usage), after = charge(store, usage);
    if (after <= before)
        return GSQ_OK;
    *growth += after - before;
    if (charge(store, store->table.usage) + *growth <= store->max_state)
        return GSQ_OK;
    return GSQ_FAIL(
        GSQ_ERR_MEMORY,
        "tensor '%.200s' would take the state of %zu names past the limit of %zu bytes; "
        "use the same names in every step, forget old ones, or raise max_state",
        claim->entry->name, gsq_table_size(&store->table), store->max_state);
}

/* Takes the spare array in place of the entry's, or none, so that a new one is allocated. */
static bool stand_in(float **array, const float *entrys, float *spare)
{
    bool shared = *array && *array == entrys;
    if (shared)
        *array = spare;
    return shared;
}

/* The entry's arrays become its snapshot, and those of the last snapshot are written anew. */
static void use_spare_arrays(gsq_claim *claim)
{
    const gsq_state *state = &claim->entry->state, *spare = &claim->entry->before.state;
    gsq_state *next = &claim->next;
    bool fits = spare->gpu == next->gpu && claim->entry->before.shape.count == claim->shape.count;
    claim->awaits_copy.residual =
        stand_in(&next->residual, state->residual, fits ? spare->residual : NULL);
    claim->awaits_copy.velocity =
        stand_in(&next->velocity, state->velocity, fits ? spare->velocity : NULL);
    claim->awaits_copy.codec_state = next->codec_state != NULL;
    if (next->codec_state)
        next->codec_state =
            spare->codec_state_size == next->codec_state_size ? spare->codec_state : NULL;
}

static gsq_status check_settings(gsq_entry *entry, const gsq_store *store)
{
    if (!entry->settings_checked)
        GSQ_TRY(gsq_options_check_tensor(store->options, entry->name, &entry->settings));
    entry->settings_checked = true;
    return GSQ_OK;
}

gsq_status gsq_claim_allocate(gsq_claim *claim, const gsq_store *store, size_t parts,
                              size_t *growth)
{
    gsq_item *item = &claim->item;
    if (!claim->entry)
        return GSQ_OK;
    GSQ_TRY(check_settings(claim->entry, store));
    if (!item->count) /* a checkpoint may have brought empty arrays */
        claim->next = (gsq_state){.step = claim->next.step, .averaged = claim->next.averaged};
    if (!item->count || claim->protection == GSQ_BYPASS)
        return check_limit(claim, store, gsq_entry_usage(claim->entry, 0, 0, 1, 0), growth);
    gsq_state *next = &claim->next;
    const gsq_codec *codec = item->codec;
    bool residual = claim->feedback || !codec->block;
    bool velocity = claim->entry->settings.momentum > 0;
    size_t state_size = codec->state_size ? codec->state_size(&item->view) : 0;
    size_t arrays = (size_t)residual + velocity;
    GSQ_TRY(check_limit(claim, store,
                        gsq_entry_usage(claim->entry, arrays, item->count, parts, state_size),
                        growth));

    claim->parts = parts;
    if (!velocity)
        next->velocity = NULL;
    if (next->codec != codec || next->codec_state_size != state_size)
        next->codec_state = NULL;
    next->codec = codec;
    next->codec_state_size = state_size;
    GSQ_TRY(gsq_state_move(next, item->count, item->gpu));
    if (claim->protection == GSQ_SNAPSHOT)
        use_spare_arrays(claim);
    if ((residual || claim->awaits_copy.residual) && !next->residual)
        GSQ_TRY(gsq_state_alloc(next->gpu, item->count, &next->residual));
    if (velocity && !next->velocity)
        GSQ_TRY(gsq_state_alloc(next->gpu, item->count, &next->velocity));
    if (state_size && !next->codec_state && !(next->codec_state = gsq_array_alloc(state_size, 1)))
        return GSQ_ERR_MEMORY;

    item->residual = next->residual;
    item->drain = next->residual && !residual;
    item->view.state = next->codec_state;
    set_momentum(claim);
    return GSQ_OK;
}

void gsq_claim_cancel(gsq_claim *claim, gsq_store *store)
{
    if (!claim->entry)
        return;
    gsq_state *next = &claim->next;
    const gsq_state *spare = &claim->entry->before.state;
    stand_in(&next->residual, spare->residual, NULL);
    stand_in(&next->velocity, spare->velocity, NULL);
    if (next->codec_state == spare->codec_state)
        next->codec_state = NULL;
    gsq_state_free_unshared(next, &claim->entry->state);
    if (!claim->entry->last_codec)
        gsq_table_remove(&store->table, claim->entry);
}

/* A skipped step leaves even the name of the last codec, which checkpoints and choices use. */
static void commit_bypass(const gsq_claim *claim, gsq_store *store)
{
    gsq_entry *entry = claim->entry;
    if (!gsq_store_changes_nothing(store))
        return;
    entry->last_codec = &gsq_codec_none;
    if (gsq_state_has_arrays(&entry->state))
        return;
    entry->shape = claim->shape;
    gsq_table_account(&store->table, entry, 1);
}

void gsq_claim_commit(gsq_claim *claim, gsq_store *store)
{
    gsq_entry *entry = claim->entry;
    if (!entry)
        return;
    gsq_store_review_keys(store);
    entry->in_gpu_memory = claim->item.gpu || claim->staging.reason;
    entry->staged_because = claim->staging.reason;
    if (claim->protection == GSQ_BYPASS) {
        commit_bypass(claim, store);
        return;
    }
    gsq_entry_drop_snapshot(entry, &claim->next);
    if (claim->protection == GSQ_SNAPSHOT)
        gsq_entry_take_snapshot(entry);
    else
        gsq_state_free_unshared(&entry->state, &claim->next);
    if (claim->afresh && entry->last_codec) {
        entry->tally.shape_changes++;
        store->shape_changes++;
        entry->tuner = (gsq_tuner){0};
    }
    if (store->rank == 0)
        gsq_optimizer_check(&entry->settings, claim->item.codec, entry->name);
    entry->state = claim->next;
    entry->shape = claim->shape;
    entry->last_codec = claim->item.codec;
    entry->adaptive = claim->adaptive;
    entry->tuner.within_budget = claim->within_budget;
    gsq_table_account(&store->table, entry, claim->parts);
}

/* Outside the item's part they are zero already. */
static void clear_part(float *values, const gsq_item *item)
{
    if (values && item->gpu)
        gsq_gpu_fill(item->gpu, values, 0, sizeof *values, item->count);
    else if (values)
        memset(values + item->begin, 0, item->view.count * sizeof *values);
}

static void settle_state(const gsq_claim *claim, gsq_store *store)
{
    gsq_entry *entry = claim->entry;
    const gsq_item *item = &claim->item;
    bool ruined = item->nonfinite && claim->protection == GSQ_UNPROTECTED;
    gsq_state *state = &entry->state;
    if (item->drain && !claim->feedback) {
        gsq_state_free(state->gpu, state->residual);
        state->residual = NULL;
        gsq_table_account(&store->table, entry, claim->parts);
    }
    if (ruined || !claim->feedback)
        clear_part(state->residual, item);
    if (ruined) {
        clear_part(state->velocity, item);
        if (state->codec_state)
            memset(state->codec_state, 0, state->codec_state_size);
        state->warmth = 0;
    }
}

void gsq_claim_settle(gsq_claim *claim, gsq_store *store)
{
    gsq_entry *entry = claim->entry;
    const gsq_item *item = &claim->item;
    if (!entry)
        return;
    if (claim->protection != GSQ_BYPASS)
        settle_state(claim, store);
    entry->state.step += claim->protection != GSQ_BYPASS || store->counts_skipped_steps;
    entry->tally.nonfinite += item->nonfinite;
    store->nonfinite += item->nonfinite;
    entry->tally.calls++;
    entry->tally.input_bytes += item->count * gsq_dtype_size(item->dtype);
    entry->tally.sent_bytes += item->sent_bytes;
    entry->tally.seconds += item->spans[GSQ_ENCODING].busy + item->spans[GSQ_DECODING].busy;
}

static double clip_limit(const gsq_claim *claim)
{
    return claim->entry ? claim->entry->settings.clip : 0;
}

static double squared_norm(const gsq_array_kernels *kernels, const gsq_item *item, void *scratch)
{
    double sum = 0;
    for (size_t at = 0; at < item->count; at += GSQ_CHUNK) {
        size_t n = gsq_min(GSQ_CHUNK, item->count - at);
        sum +=
            kernels->sum_squares(n, gsq_values_floats(kernels, item, item->input, at, n, scratch));
    }
    return sum;
}

void gsq_claims_clip(gsq_claim *claims, size_t n, const gsq_store *store, void *scratch)
{
    if (gsq_store_changes_nothing(store))
        return;
    double squares = 0;
    for (size_t i = 0; i < n; i++) {
        if (!clip_limit(&claims[i]))
            continue;
        gsq_item *item = &claims[i].item;
        double own = squared_norm(gsq_array_kernels_for(item->view.simd), item, scratch);
        if (isfinite(own))
            squares += own;
        else if (item->dtype == GSQ_F64)
            item->clip = NAN;
    }
    double norm = sqrt(squares) / store->loss_scale;
    for (size_t i = 0; i < n; i++) {
        double limit = clip_limit(&claims[i]), factor = limit / norm;
        if (limit && norm > limit)
            claims[i].item.clip *= factor < FLT_MIN ? factor : (float)factor;
    }
}
