/* A bit an element says on which side of its block's mean it lies, and each side decodes to its own
 * mean (after Seide et al., 1-Bit Stochastic Gradient Descent, 2014). That is an orthogonal
 * projection: the error is shorter than the input, which is what error feedback needs. */
#include "codecs/block/formats.h"
#include "codecs/block/options.h"

static const gsq_codec_option options[] = {GSQ_BLOCK_OPTION(GSQ_ONEBIT_BLOCK)};

const gsq_codec gsq_codec_onebit = {
    .abi = GSQ_CODEC_ABI,
    .version = 1,
    .name = "onebit",
    .help = "a bit an element and two means a block: 1/28 of the bytes",
    .options = options,
    .option_count = GSQ_COUNT_OF(options),
    .feedback = 1,
    .block = &gsq_format_ops[GSQ_BLOCK_ONEBIT],
};
