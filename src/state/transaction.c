#include "state/transaction.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/tensor.h"
#include "options/optimizer.h"
#include "tensor/access.h"

#include <float.h>
#include <math.h>

static void set_shape(gsq_shape *shape, const gsq_tensor *tensor, size_t count, bool flat)
{
    shape->count = count;
    shape->ndim = tensor->ndim;
    shape->flat = flat;
    for (int d = 0; d < tensor->ndim; d++)
        shape->dims[d] = tensor->shape[d];
}

static bool same_shape(const gsq_shape *a, const gsq_shape *b)
{
    bool same = a->ndim == b->ndim;
    for (int d = 0; same && d < a->ndim; d++)
        same = a->dims[d] == b->dims[d];
    return same;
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

gsq_status gsq_transaction_open(gsq_transaction *txn, gsq_store *store, const gsq_tensor *tensor,
                                bool flat)
{
    size_t count;
    gsq_entry *entry = NULL;
    GSQ_TRY(gsq_tensor_check(tensor, &count));
    if (tensor->name)
        GSQ_TRY(find_entry(store, tensor->name, &entry));

    *txn = (gsq_transaction){.entry = entry, .parts = 1};
    gsq_item_make_exact(&txn->item, tensor->data, count);
    set_shape(&txn->shape, tensor, count, flat);
    txn->item.buffers.dtype = tensor->dtype;
    txn->item.view.simd = gsq_options_context(store->options)->simd;
    if (!entry)
        return GSQ_OK;
    txn->item.key = entry->key;
    txn->protection = gsq_store_changes_nothing(store) ? GSQ_BYPASS : GSQ_UNPROTECTED;
    txn->afresh = !entry->last_codec || !same_shape(&entry->shape, &txn->shape);
    if (!txn->afresh) {
        txn->next = entry->state;
        txn->adaptive = entry->adaptive;
        txn->within_budget = entry->tuner.within_budget;
    } else if (gsq_codec_is_rotated(entry->settings.codec) ||
               gsq_codec_is_rotated(entry->last_codec)) {
        /* From step 0 it would draw the same rotations, and so make the same errors, again. */
        txn->next.step = entry->state.step;
    }
    return GSQ_OK;
}

bool gsq_transaction_is_compressible(const gsq_transaction *txn)
{
    return txn->entry && txn->shape.count && txn->protection != GSQ_BYPASS &&
           txn->shape.count >= txn->entry->settings.min_size;
}

gsq_policy gsq_transaction_policy(const gsq_transaction *txn)
{
    return gsq_transaction_is_compressible(txn) ? txn->entry->settings.policy : GSQ_POLICY_FIXED;
}

bool gsq_transaction_has_feedback(const gsq_transaction *txn, const gsq_codec *codec)
{
    if (txn->entry->settings.feedback == GSQ_FEEDBACK_DEFAULT)
        return codec->feedback;
    return txn->entry->settings.feedback == GSQ_FEEDBACK_ON && codec != &gsq_codec_none;
}

void gsq_transaction_use(gsq_transaction *txn, const gsq_store *store, const gsq_codec *codec)
{
    if (!txn->entry)
        return;
    const gsq_tensor_settings *settings = &txn->entry->settings;
    uint64_t step = txn->next.step;
    if (!codec)
        codec = settings->codec;
    if (!gsq_transaction_is_compressible(txn) || (step < settings->warmup && !codec->sparse))
        codec = &gsq_codec_none;

    gsq_item *item = &txn->item;
    item->codec = codec;
    item->warmup = settings->warmup;
    item->view = gsq_store_view(store, txn->entry, &txn->shape, codec);
    item->view.step = step + (gsq_codec_is_rotated(codec) ? txn->step_offset : 0);
    item->view.local_seed =
        gsq_mix(gsq_mix(item->view.shared_seed, (uint64_t)store->rank), step + txn->step_offset);
    /* A rule that asks for this is refused, but a policy may come upon such a codec in mid-run. */
    txn->feedback = gsq_transaction_has_feedback(txn, codec) &&
                    gsq_codec_bears_feedback(codec, item->view.options);
}

static void set_momentum(gsq_transaction *txn)
{
    const gsq_tensor_settings *settings = &txn->entry->settings;
    gsq_item *item = &txn->item;
    item->pre.velocity = txn->next.velocity;
    item->pre.momentum = (float)settings->momentum;
    item->pre.nesterov = settings->nesterov;
    double debias = 1 - (1 - txn->next.debias) * settings->momentum;
    txn->next.debias = item->pre.velocity ? debias : 0;
    if (item->pre.velocity && settings->bias_correction)
        item->pre.correction = (float)(1 / debias);
}

/* A limit that the user has set counts state as the statistics do. The default is there to keep
 * the host alive, so it counts all that a name takes. */
static size_t charge(const gsq_store *store, gsq_usage usage)
{
    return gsq_options_context(store->options)->max_state ? usage.state : usage.memory;
}

static gsq_status check_limit(const gsq_transaction *txn, const gsq_store *store, gsq_usage usage,
                              size_t *growth)
{
    if (gsq_store_rollback_mode(store) == GSQ_ROLLBACK_STEP)
        usage.memory += usage.state;
    size_t before = charge(store, txn->entry->usage), after = charge(store, usage);
    if (after <= before)
        return GSQ_OK;
    *growth += after - before;
    if (charge(store, store->table.usage) + *growth <= store->max_state)
        return GSQ_OK;
    return GSQ_FAIL(
        GSQ_ERR_MEMORY,
        "tensor '%.200s' would take the state of %zu names past the limit of %zu bytes; "
        "use the same names in every step, forget old ones, or raise max_state",
        txn->entry->name, gsq_table_size(&store->table), store->max_state);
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
static void use_spare_arrays(gsq_transaction *txn)
{
    const gsq_state *state = &txn->entry->state, *spare = &txn->entry->before.state;
    gsq_state *next = &txn->next;
    bool fits = spare->gpu == next->gpu && txn->entry->before.shape.count == txn->shape.count;
    txn->awaits_copy.residual =
        stand_in(&next->residual, state->residual, fits ? spare->residual : NULL);
    txn->awaits_copy.velocity =
        stand_in(&next->velocity, state->velocity, fits ? spare->velocity : NULL);
    txn->awaits_copy.codec_state = next->codec_state != NULL;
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

/* As most small tensors do, step after step. */
static bool stays_stateless(const gsq_transaction *txn)
{
    const gsq_state *next = &txn->next;
    return gsq_item_is_exact(&txn->item) && next->codec == txn->item.codec &&
           next->gpu == txn->item.buffers.gpu && !gsq_state_has_arrays(next) &&
           txn->entry->settings.momentum == 0;
}

gsq_status gsq_transaction_allocate(gsq_transaction *txn, const gsq_store *store, size_t parts,
                                    size_t *growth)
{
    gsq_item *item = &txn->item;
    if (!txn->entry)
        return GSQ_OK;
    GSQ_TRY(check_settings(txn->entry, store));
    if (stays_stateless(txn))
        return GSQ_OK;
    if (!item->buffers.count) /* a checkpoint may have brought empty arrays */
        txn->next = (gsq_state){.step = txn->next.step, .averaged = txn->next.averaged};
    if (!item->buffers.count || txn->protection == GSQ_BYPASS)
        return check_limit(txn, store, gsq_entry_usage(txn->entry, 0, 0, 1, 0), growth);
    gsq_state *next = &txn->next;
    const gsq_codec *codec = item->codec;
    bool residual = txn->feedback || !codec->block;
    bool velocity = txn->entry->settings.momentum > 0;
    size_t state_size = codec->state_size ? codec->state_size(&item->view) : 0;
    size_t arrays = (size_t)residual + velocity;
    GSQ_TRY(check_limit(txn, store,
                        gsq_entry_usage(txn->entry, arrays, item->buffers.count, parts, state_size),
                        growth));

    txn->parts = parts;
    if (!velocity)
        next->velocity = NULL;
    if (next->codec != codec || next->codec_state_size != state_size)
        next->codec_state = NULL;
    next->codec = codec;
    next->codec_state_size = state_size;
    GSQ_TRY(gsq_state_move(next, item->buffers.count, item->buffers.gpu));
    if (txn->protection == GSQ_SNAPSHOT)
        use_spare_arrays(txn);
    if ((residual || txn->awaits_copy.residual) && !next->residual)
        GSQ_TRY(gsq_state_alloc(next->gpu, item->buffers.count, &next->residual));
    if (velocity && !next->velocity)
        GSQ_TRY(gsq_state_alloc(next->gpu, item->buffers.count, &next->velocity));
    if (state_size && !next->codec_state && !(next->codec_state = gsq_array_alloc(state_size, 1)))
        return GSQ_ERR_MEMORY;

    item->residual = next->residual;
    item->pre.drain = next->residual && !residual;
    item->view.state = next->codec_state;
    set_momentum(txn);
    return GSQ_OK;
}

void gsq_transaction_cancel(gsq_transaction *txn, gsq_store *store)
{
    if (!txn->entry)
        return;
    gsq_state *next = &txn->next;
    const gsq_state *spare = &txn->entry->before.state;
    stand_in(&next->residual, spare->residual, NULL);
    stand_in(&next->velocity, spare->velocity, NULL);
    if (next->codec_state == spare->codec_state)
        next->codec_state = NULL;
    gsq_state_free_unshared(next, &txn->entry->state);
    if (!txn->entry->last_codec)
        gsq_table_remove(&store->table, txn->entry);
}

/* A skipped step leaves even the name of the last codec, which checkpoints and choices use. */
static void begin_bypass(const gsq_transaction *txn, gsq_store *store)
{
    gsq_entry *entry = txn->entry;
    if (!gsq_store_changes_nothing(store))
        return;
    entry->last_codec = &gsq_codec_none;
    if (gsq_state_has_arrays(&entry->state))
        return;
    entry->shape = txn->shape;
    gsq_table_account(&store->table, entry, 1);
}

void gsq_transaction_begin(gsq_transaction *txn, gsq_store *store)
{
    gsq_entry *entry = txn->entry;
    if (!entry)
        return;
    gsq_store_review_keys(store);
    entry->in_gpu_memory = txn->item.buffers.gpu || txn->staging.reason;
    entry->staged_because = txn->staging.reason;
    if (txn->protection == GSQ_BYPASS) {
        begin_bypass(txn, store);
        return;
    }
    gsq_entry_drop_snapshot(entry, &txn->next);
    if (txn->protection == GSQ_SNAPSHOT)
        gsq_entry_take_snapshot(entry);
    else
        gsq_state_free_unshared(&entry->state, &txn->next);
    if (txn->afresh && entry->last_codec) {
        entry->counters.shape_changes++;
        store->shape_changes++;
        entry->tuner = (gsq_tuner){0};
    }
    if (store->rank == 0)
        gsq_optimizer_check(&entry->settings, txn->item.codec, entry->name);
    entry->state = txn->next;
    entry->shape = txn->shape;
    entry->last_codec = txn->item.codec;
    entry->adaptive = txn->adaptive;
    entry->tuner.within_budget = txn->within_budget;
    gsq_table_account(&store->table, entry, txn->parts);
}

/* Outside the item's part they are zero already. */
static void clear_part(float *values, const gsq_item *item)
{
    if (values && item->buffers.gpu)
        gsq_gpu_fill(item->buffers.gpu, values, 0, sizeof *values, item->buffers.count);
    else if (values)
        memset(values + item->part.begin, 0, item->view.count * sizeof *values);
}

static void commit_state(const gsq_transaction *txn, gsq_store *store)
{
    gsq_entry *entry = txn->entry;
    const gsq_item *item = &txn->item;
    bool ruined = item->outcome.nonfinite && txn->protection == GSQ_UNPROTECTED;
    gsq_state *state = &entry->state;
    if (item->pre.drain && !txn->feedback) {
        gsq_state_free(state->gpu, state->residual);
        state->residual = NULL;
        gsq_table_account(&store->table, entry, txn->parts);
    }
    if (ruined || !txn->feedback)
        clear_part(state->residual, item);
    if (ruined) {
        clear_part(state->velocity, item);
        if (state->codec_state)
            memset(state->codec_state, 0, state->codec_state_size);
        state->debias = 0;
    }
}

void gsq_transaction_commit(gsq_transaction *txn, gsq_store *store)
{
    gsq_entry *entry = txn->entry;
    const gsq_item *item = &txn->item;
    if (!entry)
        return;
    if (txn->protection != GSQ_BYPASS)
        commit_state(txn, store);
    entry->state.step += txn->protection != GSQ_BYPASS || store->counts_skipped_steps;
    entry->counters.nonfinite += item->outcome.nonfinite;
    store->nonfinite += item->outcome.nonfinite;
    entry->counters.calls++;
    entry->counters.input_bytes += item->buffers.count * gsq_dtype_size(item->buffers.dtype);
    entry->counters.sent_bytes += item->outcome.sent_bytes;
    entry->counters.seconds +=
        item->outcome.spans[GSQ_ENCODING].busy + item->outcome.spans[GSQ_DECODING].busy;
}

static double clip_limit(const gsq_transaction *txn)
{
    return txn->entry ? txn->entry->settings.clip : 0;
}

static double squared_norm(const gsq_array_kernels *kernels, const gsq_item *item, void *scratch)
{
    double sum = 0;
    for (size_t at = 0; at < item->buffers.count; at += GSQ_CHUNK) {
        size_t n = gsq_min(GSQ_CHUNK, item->buffers.count - at);
        sum += kernels->sum_squares(
            n, gsq_values_floats(kernels, item, item->buffers.input, at, n, scratch));
    }
    return sum;
}

void gsq_transactions_clip(gsq_transaction *txns, size_t n, const gsq_store *store, void *scratch)
{
    if (gsq_store_changes_nothing(store))
        return;
    double squares = 0;
    for (size_t i = 0; i < n; i++) {
        if (!clip_limit(&txns[i]))
            continue;
        gsq_item *item = &txns[i].item;
        double own = squared_norm(gsq_array_kernels_for(item->view.simd), item, scratch);
        if (isfinite(own))
            squares += own;
        else if (item->buffers.dtype == GSQ_F64)
            item->pre.clip = NAN;
    }
    if (squares == 0)
        return;
    double norm = sqrt(squares) / store->loss_scale;
    for (size_t i = 0; i < n; i++) {
        double limit = clip_limit(&txns[i]), factor = limit / norm;
        if (limit && norm > limit)
            txns[i].item.pre.clip *= factor < FLT_MIN ? factor : (float)factor;
    }
}
