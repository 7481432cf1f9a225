/* A byte an element, on an even grid that spans each block. A value is off by at most half a step,
 * or by less than a whole one with stochastic rounding. */
#include "codecs/block/formats.h"
#include "codecs/block/options.h"

static const gsq_codec_option options[] = {GSQ_INTEGER_OPTIONS(GSQ_INT8_BLOCK)};

const gsq_codec gsq_codec_int8 = {
    .abi = GSQ_CODEC_ABI,
    .version = 2,
    .name = "int8",
    .help = "8-bit integers, scaled by block: a quarter of the bytes",
    .options = options,
    .option_count = GSQ_COUNT_OF(options),
    .block = &gsq_format_ops[GSQ_BLOCK_INT8],
};
