/* Two elements a byte, on an even grid that spans each block. With only 15 or 16 steps, small
 * values round to zero, so error feedback is on by default. */
#include "codecs/block/formats.h"
#include "codecs/block/options.h"

static const gsq_codec_option options[] = {GSQ_INTEGER_OPTIONS(GSQ_INT4_BLOCK)};

const gsq_codec gsq_codec_int4 = {
    .abi = GSQ_CODEC_ABI,
    .version = 2,
    .name = "int4",
    .help = "4-bit integers, scaled by block: an eighth of the bytes",
    .options = options,
    .option_count = GSQ_COUNT_OF(options),
    .feedback = 1,
    .block = &gsq_format_ops[GSQ_BLOCK_INT4],
};
