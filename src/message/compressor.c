/* Writing messages. A compressor keeps state as a context does, and each message is one step of a
 * job with a single rank. */
#include "base/error.h"
#include "gpu/driver.h"
#include "message/envelope.h"
#include "message/payload.h"
#include "policy/adaptive.h"
#include "policy/budget.h"
#include "state/rollback.h"
#include "tensor/finite.h"

#include <gradsqueeze/message.h>

#include <math.h>
#include <unistd.h>

struct gsq_compressor {
    gsq_store store;
    gsq_buffer memory;
    double scratch[2][GSQ_CHUNK];
};

#define NEED(pointer)                                                                              \
    GSQ_TRY((pointer) ? GSQ_OK                                                                     \
                      : GSQ_FAIL(GSQ_ERR_ARGUMENT, "%s got NULL for '%s'", __func__, #pointer))

static size_t half_the_memory(void)
{
    long pages = sysconf(_SC_PHYS_PAGES);
    return pages > 0 ? (size_t)pages / 2 * (size_t)sysconf(_SC_PAGESIZE) : SIZE_MAX / 2;
}

gsq_status gsq_compressor_create(const char *options, gsq_compressor **compressor)
{
    NEED(compressor);
    gsq_options *parsed;
    GSQ_TRY(gsq_options_load(options, &parsed));
    gsq_compressor *created = gsq_calloc(1, sizeof *created);
    if (!created) {
        gsq_options_free(parsed);
        return GSQ_ERR_MEMORY;
    }
    gsq_store_init(&created->store, parsed, half_the_memory());
    created->store.counts_skipped_steps = true;
    *compressor = created;
    return GSQ_OK;
}

gsq_status gsq_compressor_destroy(gsq_compressor **compressor)
{
    NEED(compressor);
    if (*compressor) {
        gsq_store_review_globs(&(*compressor)->store);
        gsq_store_free(&(*compressor)->store);
        gsq_buffer_free(&(*compressor)->memory);
    }
    free(*compressor);
    *compressor = NULL;
    return GSQ_OK;
}

gsq_status gsq_compressor_end_step(gsq_compressor *compressor, int skipped)
{
    NEED(compressor);
    gsq_rollback_end_step(&compressor->store, skipped);
    return GSQ_OK;
}

gsq_status gsq_compressor_set_options(gsq_compressor *compressor, const char *options)
{
    NEED(compressor);
    gsq_options *parsed;
    GSQ_TRY(gsq_options_load(options, &parsed));
    gsq_status status = gsq_options_inherit(parsed, compressor->store.options);
    if (status == GSQ_OK)
        gsq_store_replace_options(&compressor->store, parsed);
    else
        gsq_options_free(parsed);
    return status;
}

gsq_status gsq_compressor_set_loss_scale(gsq_compressor *compressor, double scale)
{
    NEED(compressor);
    GSQ_TRY(gsq_loss_scale_check(scale));
    gsq_store_set_loss_scale(&compressor->store, scale);
    return GSQ_OK;
}

gsq_status gsq_compressor_forget(gsq_compressor *compressor, const char *name)
{
    NEED(compressor);
    gsq_store_forget(&compressor->store, name);
    return GSQ_OK;
}

static gsq_status open_transaction(gsq_compressor *self, gsq_transaction *txn,
                                   const gsq_tensor *tensor)
{
    self->store.call++;
    return gsq_transaction_open(txn, &self->store, tensor, false);
}

static const gsq_codec *adaptive_choice(gsq_compressor *self, gsq_transaction *txn)
{
    const gsq_tensor_settings *settings = &txn->entry->settings;
    if (gsq_adaptive_is_due(&txn->adaptive, settings, txn->next.step)) {
        void *scratch = self->scratch[0];
        gsq_input_sums sums =
            gsq_adaptive_measure(&txn->item, settings, self->store.loss_scale, scratch);
        gsq_adaptive_update(&txn->adaptive, settings, &sums, txn->shape.count, 1);
    }
    return gsq_adaptive_codec(&txn->adaptive);
}

/* With no link to time, auto takes the most compression within its budget. */
static const gsq_codec *auto_choice(gsq_compressor *self, gsq_transaction *txn)
{
    if (gsq_budget_is_due(txn)) {
        void *input = self->scratch[0], *spare = self->scratch[1];
        gsq_squares squares = gsq_budget_measure(txn, &self->store, 1, input, spare);
        gsq_budget_update(txn, &self->store, &squares, 1);
    }
    return gsq_rung_codec(gsq_rung_below(txn->within_budget, GSQ_RUNGS - 1));
}

static const gsq_codec *policy_choice(gsq_compressor *self, gsq_transaction *txn)
{
    switch (gsq_transaction_policy(txn)) {
    case GSQ_POLICY_ADAPTIVE: return adaptive_choice(self, txn);
    case GSQ_POLICY_AUTO: return auto_choice(self, txn);
    default: return NULL;
    }
}

/* Takes the codec only if its message is smaller than an exact one. Returns the size to expect. */
static size_t use_codec(gsq_compressor *self, gsq_transaction *txn, const gsq_codec *codec)
{
    gsq_transaction_use(txn, &self->store, &gsq_codec_none);
    size_t exact = gsq_envelope_size(txn, gsq_payload_bound(&txn->item));
    gsq_transaction_use(txn, &self->store, codec);
    size_t payload = gsq_payload_bound(&txn->item);
    if (payload < exact && gsq_envelope_size(txn, payload) <= exact)
        return gsq_envelope_size(txn, payload);
    gsq_transaction_use(txn, &self->store, &gsq_codec_none);
    return exact;
}

gsq_status gsq_compress_bound(gsq_compressor *compressor, const gsq_tensor *tensor, size_t *bound)
{
    NEED(compressor);
    NEED(tensor);
    NEED(bound);
    gsq_tensor described = *tensor;
    described.data = compressor->scratch; /* never read */
    gsq_transaction txn;
    GSQ_TRY(open_transaction(compressor, &txn, &described));
    bool depends_on_values = gsq_transaction_policy(&txn) != GSQ_POLICY_FIXED;
    uint64_t mode = gsq_fp_enter();
    *bound = use_codec(compressor, &txn, depends_on_values ? &gsq_codec_none : NULL);
    gsq_fp_leave(mode);
    gsq_transaction_cancel(&txn, &compressor->store);
    return GSQ_OK;
}

/* An exact message would not fit its bound, so without a snapshot only a tensor that is itself not
 * finite bypasses its state: it has no payload. Returns whether the step is skipped. */
static bool protect(gsq_compressor *self, gsq_transaction *txn)
{
    gsq_protection given = txn->protection;
    bool skipped = gsq_rollback_plan(&self->store, txn, 1, false);
    if (txn->protection == GSQ_BYPASS)
        txn->protection = given;
    float probe = 0;
    if (gsq_rollback_needs_look(&self->store, txn, 1))
        gsq_probe_input(&txn->item, NULL, &probe);
    txn->item.outcome.nonfinite = !isfinite(probe);
    return skipped;
}

static gsq_status prepare(gsq_compressor *self, gsq_transaction *txn, void *message,
                          size_t capacity)
{
    const gsq_item *item = &txn->item;
    gsq_transactions_clip(txn, 1, &self->store, self->scratch[0]);
    size_t bound = use_codec(self, txn, policy_choice(self, txn)), growth = 0;
    if (capacity < bound)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT,
                        "the message of tensor '%.200s' needs a capacity of %zu bytes, not %zu",
                        txn->entry ? txn->entry->name : "(unnamed)", bound, capacity);
    GSQ_TRY(gsq_payload_check_apart(message, bound, item->buffers.input, item->buffers.count,
                                    item->buffers.dtype));
    if (item->outcome.nonfinite)
        txn->protection = GSQ_BYPASS;
    GSQ_TRY(gsq_transaction_allocate(txn, &self->store, 1, &growth));
    return gsq_payload_reserve(item, &self->memory);
}

/* With no state to protect, an unnamed tensor keeps its Inf and NaN where they are. */
static size_t write_payload(gsq_compressor *self, gsq_transaction *txn, void *payload)
{
    if (txn->item.outcome.nonfinite)
        return 0;
    if (txn->entry)
        return gsq_payload_encode(&txn->item, &self->memory, payload);
    gsq_writer out = {payload, 0};
    gsq_put_bytes(&out, txn->item.buffers.input, gsq_payload_bound(&txn->item));
    return out.size;
}

gsq_status gsq_compress(gsq_compressor *compressor, const gsq_tensor *tensor, void *message,
                        size_t capacity, size_t *size)
{
    NEED(compressor);
    NEED(tensor);
    NEED(message);
    NEED(size);
    GSQ_TRY(gsq_need_cpu_access(tensor->data, "the tensor"));
    GSQ_TRY(gsq_need_cpu_access(message, "the message"));
    gsq_transaction txn;
    GSQ_TRY(open_transaction(compressor, &txn, tensor));
    uint64_t mode = gsq_fp_enter();
    bool skipped = protect(compressor, &txn);
    gsq_status status = prepare(compressor, &txn, message, capacity);
    if (status == GSQ_OK) {
        gsq_rollback_enter(&compressor->store, &txn, 1, NULL);
        gsq_transaction_begin(&txn, &compressor->store);
        void *payload = (char *)message + gsq_envelope_header_size(&txn);
        *size = gsq_envelope_seal(&txn, message, write_payload(compressor, &txn, payload));
        gsq_transaction_commit(&txn, &compressor->store);
        gsq_rollback_leave(&compressor->store, &txn, 1, skipped);
    } else {
        gsq_transaction_cancel(&txn, &compressor->store);
    }
    gsq_fp_leave(mode);
    return status;
}
