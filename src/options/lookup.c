#include "options/lookup.h"

#include "base/error.h"
#include "codecs/block/rotated.h"
#include "codecs/descriptor.h"
#include "options/layers.h"

/* Decides whether a setting of the index-th key counts: written ones beat implied ones. */
static bool takes_effect(uint64_t *written_keys, size_t index, bool is_written)
{
    *written_keys |= (uint64_t)is_written << index;
    return is_written || !(*written_keys >> index & 1);
}

static void apply_to_tensor(const gsq_settings *settings, bool is_written, uint64_t *written_keys,
                            gsq_tensor_settings *out)
{
    for (size_t i = 0; i < settings->count; i++) {
        const gsq_setting *setting = &settings->items[i];
        if (setting->key &&
            takes_effect(written_keys, (size_t)(setting->key - gsq_tensor_keys), is_written))
            gsq_key_store(setting->key, setting->value, out);
    }
}

void gsq_options_tensor(const gsq_options *options, const char *name, gsq_tensor_settings *out)
{
    *out = options->defaults;
    uint64_t written_keys = 0;
    gsq_walk walk = gsq_walk_start(options, name);
    for (const gsq_layer *layer; (layer = gsq_walk_next(&walk));) {
        if (name && !layer->matched)
            options->layers[layer - options->layers].matched = true;
        if (layer->choice) {
            out->policy = layer->choice->policy;
            out->codec = layer->choice->codec;
            apply_to_tensor(&layer->choice->implied, false, &written_keys, out);
        }
        apply_to_tensor(&layer->written, true, &written_keys, out);
    }
}

static void apply_to_codec(const gsq_settings *settings, bool is_written, uint64_t *written_keys,
                           const gsq_codec *codec, double *values)
{
    for (size_t i = 0; i < settings->count; i++) {
        const gsq_setting *setting = &settings->items[i];
        gsq_codec_value taken;
        if (gsq_codec_takes(codec, setting->name, setting->text, &taken) &&
            takes_effect(written_keys, taken.index, is_written))
            values[taken.index] = taken.value;
    }
}

void gsq_options_codec(const gsq_options *options, const char *name, const gsq_codec *codec,
                       double values[GSQ_CODEC_MAX_OPTIONS])
{
    gsq_codec_defaults(codec, values);
    uint64_t written_keys = 0;
    gsq_walk walk = gsq_walk_start(options, name);
    for (const gsq_layer *layer; (layer = gsq_walk_next(&walk));) {
        if (layer->choice)
            apply_to_codec(&layer->choice->implied, false, &written_keys, codec, values);
        apply_to_codec(&layer->written, true, &written_keys, codec, values);
    }
}

gsq_status gsq_options_check_tensor(const gsq_options *options, const char *name,
                                    const gsq_tensor_settings *settings)
{
    if (settings->feedback != GSQ_FEEDBACK_ON || !gsq_codec_is_rotated(settings->codec))
        return GSQ_OK;
    double values[GSQ_CODEC_MAX_OPTIONS];
    gsq_options_codec(options, name, settings->codec, values);
    if (gsq_codec_bears_feedback(settings->codec, values))
        return GSQ_OK;
    return GSQ_FAIL(GSQ_ERR_OPTION,
                    "feedback=on would diverge%s%.200s%s, since the error of %s exceeds its input; "
                    "the rotated codecs need no feedback",
                    name ? " for tensor '" : "", name ? name : "", name ? "'" : "",
                    settings->codec == &gsq_codec_rot05 ? "rot05" : "return_bits=0.5");
}

static bool sets_momentum(const gsq_settings *settings)
{
    const gsq_setting *setting =
        gsq_settings_find(settings, gsq_keys_find(gsq_tensor_keys, "momentum")->name);
    return setting && setting->value > 0;
}

bool gsq_options_have_momentum(const gsq_options *options)
{
    for (size_t i = 0; i < options->layer_count; i++) {
        const gsq_layer *layer = &options->layers[i];
        if (sets_momentum(&layer->written) ||
            (layer->choice && sets_momentum(&layer->choice->implied)))
            return true;
    }
    return false;
}
