#include "policy/adaptive.h"

#include "base/numbers.h"
#include "options/optimizer.h"
#include "tensor/access.h"

#include <math.h>

/* From the most compression to the least. */
enum { TOPK, ONEBIT, INT8, FP16, KINDS };
static const char *const choices[][KINDS] = {
    [GSQ_OPTIMIZER_SGD] = {"topk", "onebit", "int8", "fp16"},
    [GSQ_OPTIMIZER_ADAPTIVE] = {"rot05", "rot1", "int8", "fp16"},
};

/* A tensor keeps its codec until it is this far past a threshold. */
static const double margin = 1.25;

/* With feedback=on, no codec below 4 bits suits an adaptive optimizer. */
static const gsq_codec *codec_of(int kind, const gsq_tensor_settings *settings)
{
    const gsq_codec *codec = gsq_codec_find_built_in(choices[settings->optimizer][kind]);
    bool usable = gsq_optimizer_tolerates(settings, codec) && !gsq_codec_is_hidden(codec);
    return usable ? codec : gsq_codec_find("int4");
}

/* A checkpoint may bring a choice that was made for another optimizer. */
bool gsq_adaptive_is_due(const gsq_adaptive *adaptive, const gsq_tensor_settings *settings,
                         uint64_t step)
{
    return !adaptive->choice || step % settings->interval == 0 ||
           !gsq_optimizer_tolerates(settings, adaptive->choice);
}

gsq_input_sums gsq_adaptive_measure(const gsq_item *item, const gsq_tensor_settings *settings,
                                    double loss_scale, float *scratch)
{
    const gsq_array_kernels *kernels = gsq_array_kernels_for(item->view.simd);
    gsq_input_sums sums = {0};
    for (size_t at = 0; at < item->buffers.count; at += GSQ_CHUNK) {
        size_t n = gsq_min(GSQ_CHUNK, item->buffers.count - at);
        const float *values = gsq_values_floats(kernels, item, item->buffers.input, at, n, scratch);
        gsq_moments moments = kernels->moments(n, values, (float)(settings->small * loss_scale));
        sums.largest = fmax(sums.largest, moments.largest / loss_scale);
        sums.sum += moments.sum / loss_scale;
        sums.sum_squares += moments.sum_squares / (loss_scale * loss_scale);
        sums.small += (double)moments.small;
    }
    return sums;
}

/* `ease` above 1 moves every threshold in favour of compression. */
static int classify(const gsq_adaptive *seen, const gsq_tensor_settings *limits, double ease)
{
    if (seen->small_share > limits->topk_share + (1 - limits->topk_share) * (1 - ease))
        return TOPK;
    if (seen->variance < limits->onebit_variance * ease &&
        seen->largest < limits->onebit_largest * ease)
        return ONEBIT;
    return seen->variance < limits->int8_variance * ease ? INT8 : FP16;
}

void gsq_adaptive_update(gsq_adaptive *adaptive, const gsq_tensor_settings *settings,
                         const gsq_input_sums *sums, size_t count, int ranks)
{
    if (!isfinite(sums->sum_squares))
        return;
    double elements = (double)count * ranks, mean = sums->sum / elements;
    adaptive->variance = fmax(0, sums->sum_squares / elements - mean * mean);
    adaptive->small_share = sums->small / elements;
    adaptive->norm = sqrt(sums->sum_squares / ranks);
    adaptive->largest = sums->largest;

    const gsq_codec *plain = codec_of(classify(adaptive, settings, 1), settings);
    if (adaptive->choice != codec_of(classify(adaptive, settings, margin), settings) &&
        adaptive->choice != codec_of(classify(adaptive, settings, 1 / margin), settings))
        adaptive->choice = plain;
}

const gsq_codec *gsq_adaptive_codec(const gsq_adaptive *adaptive)
{
    return adaptive->choice ? adaptive->choice : gsq_codec_find("fp16");
}
