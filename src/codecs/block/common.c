#include "codecs/block/common.h"

gsq_block_format gsq_block_format_of(gsq_block_type type, const gsq_codec_view *view, size_t offset)
{
    gsq_block_format format = {.type = type, .block = GSQ_PLAIN_GRANULE};
    if (gsq_block_header_size(&format))
        format.block = (size_t)view->options[GSQ_BLOCK_OPTION_BLOCK];
    if (type == GSQ_BLOCK_INT8 || type == GSQ_BLOCK_INT4) {
        format.asymmetric = view->options[GSQ_BLOCK_OPTION_RANGE] != 0;
        format.stochastic = view->options[GSQ_BLOCK_OPTION_ROUNDING] != 0;
        format.seed = view->local_seed;
        format.offset = offset;
    }
    return format;
}

size_t gsq_block_encoded_size(gsq_block_type type, const gsq_codec_view *view, size_t n)
{
    gsq_block_format format = gsq_block_format_of(type, view, 0);
    size_t rest = n % format.block;
    return n / format.block * gsq_block_size(&format, format.block) +
           (rest ? gsq_block_size(&format, rest) : 0);
}
