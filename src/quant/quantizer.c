/* Whole models: each tensor is handled alone, by the recipe that the rules give its name. */
#include "quant/quantizer.h"

#include "base/memory.h"
#include "base/names.h"
#include "base/tensor.h"
#include "quant/prune.h"
#include "quant/qtensor.h"
#include "quant/reconstruct.h"

#include <stdlib.h>

gsq_status gsq_quantizer_create(const char *options, gsq_quantizer **quantizer)
{
    GSQ_QUANT_NEED_POINTER(quantizer);
    gsq_rules rules;
    GSQ_TRY(gsq_rules_parse(options, "options", &rules));
    gsq_status status = gsq_recipe_check(&rules);
    gsq_quantizer *made = status == GSQ_OK ? gsq_calloc(1, sizeof *made) : NULL;
    if (!made) {
        gsq_rules_free(&rules);
        return status == GSQ_OK ? GSQ_ERR_MEMORY : status;
    }
    made->rules = rules;
    made->calibrator.rate = GSQ_AVERAGE_RATE;
    *quantizer = made;
    return GSQ_OK;
}

void gsq_quantizer_destroy(gsq_quantizer **quantizer)
{
    if (!quantizer || !*quantizer)
        return;
    gsq_quantizer *old = *quantizer;
    gsq_name_table_clear(&old->layers[GSQ_WEIGHT], NULL);
    gsq_name_table_clear(&old->layers[GSQ_ACTIVATION], NULL);
    gsq_calibrator_clear(&old->calibrator, NULL);
    gsq_rules_free(&old->rules);
    free(old);
    *quantizer = NULL;
}

gsq_calibrator *gsq_quantizer_calibrator(gsq_quantizer *quantizer)
{
    return quantizer ? &quantizer->calibrator : NULL;
}

void gsq_quantizer_enable(gsq_quantizer *quantizer, int on)
{
    if (quantizer)
        quantizer->disabled = !on;
}

void gsq_quantizer_freeze(gsq_quantizer *quantizer, int on)
{
    if (quantizer)
        quantizer->frozen = on;
}

gsq_status gsq_quantizer_check_globs(const gsq_quantizer *quantizer, const char *const *names,
                                     size_t n)
{
    GSQ_QUANT_NEED_POINTER(quantizer);
    GSQ_QUANT_NEED(names || !n, "the list of names is NULL");
    for (size_t r = 0; r < quantizer->rules.count; r++) {
        const char *glob = quantizer->rules.items[r].glob;
        bool matched = !glob;
        for (size_t i = 0; !matched && i < n; i++)
            matched = names[i] && gsq_glob_matches(glob, names[i]);
        if (!matched)
            return GSQ_FAIL(GSQ_ERR_OPTION, "no tensor matches '%.200s'", glob);
    }
    return GSQ_OK;
}

/* One tensor's way through a call. Its layer changes only once nothing can fail any more. */
typedef struct {
    gsq_source source;
    gsq_role role;
    gsq_quant_layer *layer;
    bool active;
    gsq_mapping mapping;
    gsq_qparam *params; /* to be cached */
    gsq_qtensor *quantized;
} visit;

static gsq_status begin(gsq_quantizer *quantizer, gsq_role role, const gsq_tensor *tensor,
                        visit *at)
{
    GSQ_QUANT_NEED_POINTER(quantizer);
    GSQ_QUANT_NEED((unsigned)role <= GSQ_ACTIVATION, "the role is unknown");
    GSQ_TRY(gsq_source_open_named(tensor, &at->source));
    at->role = role;
    at->layer = gsq_name_table_find(&quantizer->layers[role], tensor->name);
    if (!at->layer) {
        gsq_recipe recipe;
        GSQ_TRY(gsq_recipe_find(&quantizer->rules, role, tensor->name, &recipe));
        at->layer = gsq_name_table_get(&quantizer->layers[role], tensor->name, sizeof *at->layer);
        if (!at->layer)
            return GSQ_ERR_MEMORY;
        at->layer->recipe = recipe;
    }
    const gsq_recipe *recipe = &at->layer->recipe;
    at->active = recipe->active && (size_t)tensor->ndim >= recipe->min_dims &&
                 at->source.count >= recipe->min_size;
    return GSQ_OK;
}

static bool is_held(const gsq_quantizer *quantizer, const gsq_quant_layer *layer)
{
    return quantizer->frozen && layer->named.owned[GSQ_OWNED_PARAMS];
}

/* Takes the cached parameters, the calibrator's or the tensor's own. */
static gsq_status map(const gsq_quantizer *quantizer, bool calibrated, visit *at)
{
    const gsq_quant_layer *layer = at->layer;
    const gsq_scheme *scheme = &layer->recipe.scheme;
    const gsq_qparam *params = layer->named.owned[GSQ_OWNED_PARAMS];
    size_t count = layer->param_count;
    gsq_qparam observed;
    bool current =
        calibrated && params && layer->calibrator_version == quantizer->calibrator.version;
    if (!current && !is_held(quantizer, layer)) {
        params = calibrated ? &observed : NULL;
        count = 1;
        if (calibrated)
            GSQ_TRY(gsq_calibrator_params(&quantizer->calibrator, at->source.name, scheme,
                                          &observed, &count));
    }
    GSQ_TRY(gsq_mapping_make(&at->source, scheme, params, count, &at->mapping));
    count = at->mapping.layout.params;
    /* The placeholder that an empty batch gets must not be what freezing holds. */
    if (!layer->recipe.cache || (!at->source.count && (params || at->role == GSQ_ACTIVATION)))
        return GSQ_OK;
    at->params = gsq_calloc(count, sizeof *at->params);
    return at->params ? gsq_mapping_export(&at->mapping, at->params, &count) : GSQ_ERR_MEMORY;
}

static void finish(const gsq_quantizer *quantizer, visit *at, gsq_status status)
{
    if (status == GSQ_OK && at->params) {
        gsq_quant_layer *layer = at->layer;
        if (!is_held(quantizer, layer))
            layer->calibrator_version = quantizer->calibrator.version;
        free(layer->named.owned[GSQ_OWNED_PARAMS]);
        layer->named.owned[GSQ_OWNED_PARAMS] = at->params;
        layer->param_count = at->mapping.layout.params;
    } else {
        free(at->params);
    }
    gsq_mapping_free(&at->mapping);
}

static gsq_status quantize_weights(gsq_quantizer *quantizer, const gsq_tensor *weights,
                                   const gsq_tensor *inputs, visit *at)
{
    GSQ_TRY(begin(quantizer, GSQ_WEIGHT, weights, at));
    if (!at->active)
        return GSQ_OK;
    GSQ_TRY(map(quantizer, false, at));
    if (!inputs)
        return gsq_qtensor_encode(&at->source, &at->mapping, &at->quantized);
    return gsq_reconstruct_mapped(&at->source, &at->mapping, inputs, &at->layer->recipe.reconstruct,
                                  &at->quantized);
}

static void record_size(const visit *at)
{
    size_t original = at->source.count * gsq_dtype_size(at->source.tensor->dtype);
    at->layer->report =
        (gsq_size_report){.tensors = 1,
                          .quantized = at->active,
                          .original_bytes = original,
                          .bytes = at->active ? gsq_qtensor_bytes(at->quantized) : original};
}

static gsq_status quantize_model(gsq_quantizer *quantizer, const gsq_tensor *weights,
                                 const gsq_tensor *const *inputs, size_t n, gsq_qtensor **quantized)
{
    visit *visits = gsq_calloc(n, sizeof *visits);
    if (!visits)
        return GSQ_ERR_MEMORY;
    gsq_status status = GSQ_OK;
    for (size_t i = 0; i < n && status == GSQ_OK; i++)
        status = quantize_weights(quantizer, &weights[i], inputs ? inputs[i] : NULL, &visits[i]);
    for (size_t i = 0; i < n; i++) {
        if (status == GSQ_OK) {
            record_size(&visits[i]);
            quantized[i] = visits[i].quantized;
        } else {
            gsq_qtensor_destroy(&visits[i].quantized);
        }
        finish(quantizer, &visits[i], status);
    }
    free(visits);
    return status;
}

gsq_status gsq_quantizer_model(gsq_quantizer *quantizer, const gsq_tensor *weights,
                               const gsq_tensor *const *inputs, size_t n, gsq_qtensor **quantized)
{
    GSQ_QUANT_NEED_POINTER(quantizer);
    GSQ_QUANT_NEED(!n || (weights && quantized), "weights or quantized is NULL");
    GSQ_QUANT_RETURN(quantize_model(quantizer, weights, inputs, n, quantized));
}

gsq_status gsq_quantizer_weights(gsq_quantizer *quantizer, const gsq_tensor *weights,
                                 const gsq_tensor *inputs, gsq_qtensor **quantized)
{
    return gsq_quantizer_model(quantizer, weights, &inputs, 1, quantized);
}

static void pass_through(const gsq_source *source, void *out, uint8_t *mask)
{
    const gsq_tensor *tensor = source->tensor;
    if (source->count && out != tensor->data)
        memcpy(out, tensor->data, source->count * gsq_dtype_size(tensor->dtype));
    if (mask)
        memset(mask, 1, source->count);
}

/* Frozen, a name is observed only until it has a range to hold. */
static bool keeps_observing(const gsq_quantizer *quantizer, const gsq_quant_layer *layer)
{
    return !quantizer->frozen ||
           !(is_held(quantizer, layer) ||
             gsq_calibrator_has_values(&quantizer->calibrator, layer->named.name));
}

static gsq_status forward(gsq_quantizer *quantizer, gsq_role role, const gsq_tensor *tensor,
                          void *out, uint8_t *mask)
{
    visit at = {0};
    GSQ_TRY(begin(quantizer, role, tensor, &at));
    GSQ_QUANT_NEED(out || !at.source.count, "out is NULL");
    const gsq_recipe *recipe = &at.layer->recipe;
    bool calibrated = at.active && role == GSQ_ACTIVATION && recipe->mode != GSQ_MODE_DYNAMIC &&
                      recipe->scheme.type != GSQ_QUANT_FP16;
    if (calibrated && recipe->mode == GSQ_MODE_QAT && keeps_observing(quantizer, at.layer))
        GSQ_TRY(gsq_calibrator_observe(&quantizer->calibrator, tensor, GSQ_NO_AXIS));
    if (!at.active || quantizer->disabled) {
        pass_through(&at.source, out, mask);
        return GSQ_OK;
    }
    gsq_status status = map(quantizer, calibrated, &at);
    if (status == GSQ_OK)
        status = gsq_mapping_snap(&at.mapping, &at.source, out, mask);
    finish(quantizer, &at, status);
    return status;
}

gsq_status gsq_quantizer_forward(gsq_quantizer *quantizer, gsq_role role, const gsq_tensor *tensor,
                                 void *out, uint8_t *mask)
{
    GSQ_QUANT_RETURN(forward(quantizer, role, tensor, out, mask));
}

gsq_status gsq_quantizer_params(const gsq_quantizer *quantizer, gsq_role role, const char *name,
                                gsq_qparam *params, size_t *count)
{
    GSQ_QUANT_NEED_POINTER(quantizer);
    GSQ_QUANT_NEED_POINTER(name);
    GSQ_QUANT_NEED((unsigned)role <= GSQ_ACTIVATION, "the role is unknown");
    const gsq_quant_layer *layer = gsq_name_table_find(&quantizer->layers[role], name);
    GSQ_QUANT_NEED(layer && layer->named.owned[GSQ_OWNED_PARAMS],
                   "no parameters are cached for tensor '%.200s'", name);
    GSQ_TRY(gsq_params_reserve(params, count, layer->param_count));
    if (params)
        memcpy(params, layer->named.owned[GSQ_OWNED_PARAMS], *count * sizeof *params);
    return GSQ_OK;
}

static gsq_status prune(gsq_quantizer *quantizer, const gsq_tensor *weights, gsq_sparsity *sparsity)
{
    visit at = {0};
    GSQ_TRY(begin(quantizer, GSQ_WEIGHT, weights, &at));
    const gsq_recipe *recipe = &at.layer->recipe;
    gsq_sparsity *state = &at.layer->pruning;
    void **mask = &at.layer->named.owned[GSQ_OWNED_PRUNE_MASK];
    size_t count = at.source.count;
    GSQ_QUANT_NEED(!*mask || state->count == count,
                   "tensor '%.200s' was pruned with %zu elements, and now has %zu", weights->name,
                   (size_t)state->count, count);
    GSQ_TRY(at.active ? gsq_source_check_finite(&at.source) : GSQ_OK);
    if (!*mask) {
        if (!(*mask = gsq_calloc(gsq_div_up(count, 8), 1)))
            return GSQ_ERR_MEMORY;
        state->count = count;
        state->pruned = 0;
    }
    double share = gsq_prune_schedule(recipe->sparsity, ++state->steps, recipe->prune_steps);
    size_t target = gsq_max(at.active ? (size_t)rint(share * (double)count) : 0, state->pruned);
    state->zeros = gsq_prune(&at.source, target - state->pruned, *mask);
    state->pruned = target;
    state->sparsity = (double)state->zeros / (double)gsq_max(count, 1);
    if (!recipe->cache) {
        free(*mask);
        *mask = NULL;
    }
    if (sparsity) {
        state->size = sparsity->size;
        *sparsity = *state;
    }
    return GSQ_OK;
}

gsq_status gsq_quantizer_prune(gsq_quantizer *quantizer, const gsq_tensor *weights,
                               gsq_sparsity *sparsity)
{
    if (sparsity)
        GSQ_QUANT_NEED_SIZED(sparsity);
    GSQ_QUANT_RETURN(prune(quantizer, weights, sparsity));
}
