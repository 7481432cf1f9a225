/* A random rotation makes any block look normal, and a normal block can be quantised to a few bits
 * without bias (Vargaftik et al., EDEN, 2022). The error is noise with a mean of zero, which Adam
 * tolerates, so these codecs need no residual. kernels/scalar/rotation.c defines them. */
#include "codecs/block/rotated.h"

#include "codecs/block/formats.h"
#include "codecs/block/options.h"

/* After `auto`, in the order of by_bits. */
static const gsq_codec_option options[] = {GSQ_CHOICE_OPTION(
    "return_bits", "auto|0.5|1|2|4",
    "bits a value in the sums that come back among 3 or more hosts; auto is the codec's own. Two "
    "hosts, and a reduce-scatter, have no way back")};

#define DEFINE_CODEC(id, type, text)                                                               \
    const gsq_codec gsq_codec_##id = {.abi = GSQ_CODEC_ABI,                                        \
                                      .version = 1,                                                \
                                      .name = #id,                                                 \
                                      .help = (text),                                              \
                                      .options = options,                                          \
                                      .option_count = GSQ_COUNT_OF(options),                       \
                                      .block = &gsq_format_ops[type]}

DEFINE_CODEC(rot05, GSQ_BLOCK_ROT05, "unbiased, half a bit an element: 1/51 of the bytes");
DEFINE_CODEC(rot1, GSQ_BLOCK_ROT1, "unbiased, a bit an element: 1/28 of the bytes");
DEFINE_CODEC(rot2, GSQ_BLOCK_ROT2, "unbiased, 2 bits an element: 1/15 of the bytes");
DEFINE_CODEC(rot4, GSQ_BLOCK_ROT4, "unbiased, 4 bits an element: an eighth of the bytes");

static const gsq_codec *const by_bits[] = {&gsq_codec_rot05, &gsq_codec_rot1, &gsq_codec_rot2,
                                           &gsq_codec_rot4};

bool gsq_codec_is_rotated(const gsq_codec *codec)
{
    for (size_t i = 0; i < GSQ_COUNT_OF(by_bits); i++)
        if (codec == by_bits[i])
            return true;
    return false;
}

const gsq_codec *gsq_block_sum_codec(const gsq_codec *codec, const double *values)
{
    return gsq_codec_is_rotated(codec) && values[0] != 0 ? by_bits[(size_t)values[0] - 1] : codec;
}

bool gsq_codec_bears_feedback(const gsq_codec *codec, const double *values)
{
    return codec != &gsq_codec_rot05 && gsq_block_sum_codec(codec, values) != &gsq_codec_rot05;
}
