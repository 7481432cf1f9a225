#include "codecs/block/common.h"

size_t gsq_block_encoded_size(gsq_block_type type, const gsq_codec_view *view, size_t n)
{
    gsq_block_format format = gsq_block_format_of(type, view, 0);
    size_t rest = n % format.block;
    return n / format.block * gsq_block_size(&format, format.block) +
           (rest ? gsq_block_size(&format, rest) : 0);
}
