/* IEEE half precision, rounded to nearest even: 11 significant bits, 2 bytes an element. A power of
 * two for each block moves it into fp16's narrow range, so large sums do not overflow and small
 * gradients do not vanish. */
#include "codecs/block/formats.h"
#include "codecs/block/options.h"

static const gsq_codec_option options[] = {GSQ_BLOCK_OPTION(GSQ_F16_BLOCK)};

const gsq_codec gsq_codec_fp16 = {
    .abi = GSQ_CODEC_ABI,
    .version = 1,
    .name = "fp16",
    .help = "half precision, scaled by block: half the bytes, 11 significant bits",
    .options = options,
    .option_count = GSQ_COUNT_OF(options),
    .block = &gsq_format_ops[GSQ_BLOCK_F16],
};
