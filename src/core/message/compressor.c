/* A store and its claims with no collective: each message is one step of a sole participant. */
#include "base/error.h"
#include "core/budget.h"
#include "core/finite.h"
#include "core/message/envelope.h"
#include "core/message/payload.h"
#include "core/rollback.h"
#include "gpu/driver.h"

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

static gsq_status open_claim(gsq_compressor *self, gsq_claim *claim, const gsq_tensor *tensor)
{
    self->store.call++;
    return gsq_claim_open(claim, &self->store, tensor, false);
}

static const gsq_codec *adaptive_choice(gsq_compressor *self, gsq_claim *claim)
{
    const gsq_tensor_settings *settings = &claim->entry->settings;
    if (gsq_adaptive_is_due(&claim->adaptive, settings, claim->next.step)) {
        void *scratch = self->scratch[0];
        gsq_input_sums sums =
            gsq_adaptive_measure(&claim->item, settings, self->store.loss_scale, scratch);
        gsq_adaptive_update(&claim->adaptive, settings, &sums, claim->shape.count, 1);
    }
    return gsq_adaptive_codec(&claim->adaptive);
}

/* With no link to time, auto takes the most compression within its budget. */
static const gsq_codec *auto_choice(gsq_compressor *self, gsq_claim *claim)
{
    if (gsq_budget_is_due(claim)) {
        void *input = self->scratch[0], *spare = self->scratch[1];
        gsq_squares squares = gsq_budget_measure(claim, &self->store, 1, input, spare);
        gsq_budget_update(claim, &self->store, &squares, 1);
    }
    return gsq_rung_codec(gsq_rung_below(claim->within_budget, GSQ_RUNGS - 1));
}

static const gsq_codec *policy_choice(gsq_compressor *self, gsq_claim *claim)
{
    switch (gsq_claim_policy(claim)) {
    case GSQ_POLICY_ADAPTIVE: return adaptive_choice(self, claim);
    case GSQ_POLICY_AUTO: return auto_choice(self, claim);
    default: return NULL;
    }
}

/* Takes the codec only if its message is smaller than an exact one. Returns the size to expect. */
static size_t use_codec(gsq_compressor *self, gsq_claim *claim, const gsq_codec *codec)
{
    gsq_claim_use(claim, &self->store, &gsq_codec_none);
    size_t exact = gsq_envelope_size(claim, gsq_payload_bound(&claim->item));
    gsq_claim_use(claim, &self->store, codec);
    size_t payload = gsq_payload_bound(&claim->item);
    if (payload < exact && gsq_envelope_size(claim, payload) <= exact)
        return gsq_envelope_size(claim, payload);
    gsq_claim_use(claim, &self->store, &gsq_codec_none);
    return exact;
}

gsq_status gsq_compress_bound(gsq_compressor *compressor, const gsq_tensor *tensor, size_t *bound)
{
    NEED(compressor);
    NEED(tensor);
    NEED(bound);
    gsq_tensor described = *tensor;
    described.data = compressor->scratch; /* never read */
    gsq_claim claim;
    GSQ_TRY(open_claim(compressor, &claim, &described));
    bool depends_on_values = gsq_claim_policy(&claim) != GSQ_POLICY_FIXED;
    uint64_t mode = gsq_fp_enter();
    *bound = use_codec(compressor, &claim, depends_on_values ? &gsq_codec_none : NULL);
    gsq_fp_leave(mode);
    gsq_claim_cancel(&claim, &compressor->store);
    return GSQ_OK;
}

/* An exact message would not fit its bound, so without a snapshot only a tensor that is itself not
 * finite bypasses its state: it has no payload. Returns whether the step is skipped. */
static bool protect(gsq_compressor *self, gsq_claim *claim)
{
    gsq_protection given = claim->protection;
    bool skipped = gsq_rollback_plan(&self->store, claim, 1, false);
    if (claim->protection == GSQ_BYPASS)
        claim->protection = given;
    float probe = 0;
    if (gsq_rollback_needs_look(&self->store, claim, 1))
        gsq_probe_input(&claim->item, NULL, &probe);
    claim->item.nonfinite = !isfinite(probe);
    return skipped;
}

static gsq_status prepare(gsq_compressor *self, gsq_claim *claim, void *message, size_t capacity)
{
    const gsq_item *item = &claim->item;
    gsq_claims_clip(claim, 1, &self->store, self->scratch[0]);
    size_t bound = use_codec(self, claim, policy_choice(self, claim)), growth = 0;
    if (capacity < bound)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT,
                        "the message of tensor '%.200s' needs a capacity of %zu bytes, not %zu",
                        claim->entry ? claim->entry->name : "(unnamed)", bound, capacity);
    GSQ_TRY(gsq_payload_check_apart(message, bound, item->input, item->count, item->dtype));
    if (item->nonfinite)
        claim->protection = GSQ_BYPASS;
    GSQ_TRY(gsq_claim_allocate(claim, &self->store, 1, &growth));
    return gsq_payload_reserve(item, &self->memory);
}

/* With no state to protect, an unnamed tensor keeps its Inf and NaN where they are. */
static size_t write_payload(gsq_compressor *self, gsq_claim *claim, void *payload)
{
    if (claim->item.nonfinite)
        return 0;
    if (claim->entry)
        return gsq_payload_encode(&claim->item, &self->memory, payload);
    gsq_writer out = {payload, 0};
    gsq_put_bytes(&out, claim->item.input, gsq_payload_bound(&claim->item));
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
    gsq_claim claim;
    GSQ_TRY(open_claim(compressor, &claim, tensor));
    uint64_t mode = gsq_fp_enter();
    bool skipped = protect(compressor, &claim);
    gsq_status status = prepare(compressor, &claim, message, capacity);
    if (status == GSQ_OK) {
        gsq_rollback_enter(&compressor->store, &claim, 1, NULL);
        gsq_claim_commit(&claim, &compressor->store);
        void *payload = (char *)message + gsq_envelope_header_size(&claim);
        *size = gsq_envelope_seal(&claim, message, write_payload(compressor, &claim, payload));
        gsq_claim_settle(&claim, &compressor->store);
        gsq_rollback_leave(&compressor->store, &claim, 1, skipped);
    } else {
        gsq_claim_cancel(&claim, &compressor->store);
    }
    gsq_fp_leave(mode);
    return status;
}
