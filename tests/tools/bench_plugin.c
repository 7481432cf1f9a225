/* Sound and broken codecs for gsq-bench to judge. Each sends whole floats. */
#include <gradsqueeze/codec.h>

#include "base/numbers.h"

#include <stdbool.h>
#include <string.h>

static size_t granule(const gsq_codec_view *view)
{
    (void)view;
    return 4;
}

static size_t encoded_size(const gsq_codec_view *view, size_t n)
{
    (void)view;
    return n * sizeof(float);
}

static void decode(const gsq_codec_view *view, size_t offset, size_t n, const void *bytes,
                   const float *addend, float *output)
{
    (void)view, (void)offset;
    for (size_t i = 0; i < n; i++) {
        float x;
        memcpy(&x, (const char *)bytes + i * sizeof x, sizeof x);
        output[i] = (addend ? addend[i] : 0) + x;
    }
}

/* `factor` is what becomes of element `at`, and `kept` the share of the rest in the residual. */
#define CODEC(id, has_feedback, factor, kept)                                                      \
    static int encode_##id(const gsq_codec_view *view, size_t offset, size_t n,                    \
                           const float *input, float *residual, void *bytes)                       \
    {                                                                                              \
        for (size_t i = 0, at = offset; i < n; i++, at++) {                                        \
            float x = input[i] + (residual ? residual[i] : 0), sent = x * (float)(factor);         \
            if (residual)                                                                          \
                residual[i] = (x - sent) * (kept);                                                 \
            memcpy((char *)bytes + i * sizeof sent, &sent, sizeof sent);                           \
        }                                                                                          \
        (void)view;                                                                                \
        return 0;                                                                                  \
    }                                                                                              \
    static const gsq_block_ops ops_##id = {.size = sizeof(gsq_block_ops),                          \
                                           .granule = granule,                                     \
                                           .encoded_size = encoded_size,                           \
                                           .encode = encode_##id,                                  \
                                           .decode = decode};                                      \
    static const gsq_codec id = {.abi = GSQ_CODEC_ABI,                                             \
                                 .version = 1,                                                     \
                                 .name = #id,                                                      \
                                 .feedback = (has_feedback),                                       \
                                 .block = &ops_##id};

CODEC(delaying, true, (at + view->step) % 8 == 0, 1)
CODEC(dithering, false, gsq_mix(view->local_seed, at) % 4 ? 0 : 4, 1)
CODEC(leaking, true, (at + view->step) % 8 == 0, 0.5F)
CODEC(halving, false, 0.5, 1)
CODEC(flipping, false, i % 4 && input[i - 1] != 0 ? -1 : 1, 1)
CODEC(silent, false, 0, 1)

const gsq_codec *gsq_plugin_codec(size_t index)
{
    static const gsq_codec *const all[] = {&delaying, &dithering, &leaking,
                                           &halving,  &flipping,  &silent};
    return index < GSQ_COUNT_OF(all) ? all[index] : NULL;
}
