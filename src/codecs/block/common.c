#include "codecs/block/common.h"

/* A percentile ignores how far out a value lies. Without a limit, an element that is always among
 * its block's largest would pile up in the residual for good. */
enum { MOST_SHRINKING = 8 };

void gsq_block_choose_range(const gsq_block_format *format, size_t n, const float *values,
                            float *low, float *high)
{
    const gsq_codec_view *view = format->context;
    gsq_scheme scheme = GSQ_SCHEME_INIT;
    scheme.bits = format->type == GSQ_BLOCK_INT8 ? 8 : 4;
    scheme.symmetric = !format->asymmetric;
    scheme.method = (gsq_range_method)view->options[GSQ_BLOCK_OPTION_SCALE];
    scheme.percentile = view->options[GSQ_BLOCK_OPTION_PERCENTILE];
    const gsq_quant_kernels *kernels = gsq_quant_kernels_for(view->simd);
    gsq_range full, chosen;
    kernels->bounds(n, values, &full);
    gsq_range_of_block(kernels, &scheme, n, values, &chosen);
    *low = gsq_lane_min(chosen.low, full.low / MOST_SHRINKING);
    *high = gsq_lane_max(chosen.high, full.high / MOST_SHRINKING);
}

size_t gsq_block_encoded_size(gsq_block_type type, const gsq_codec_view *view, size_t n)
{
    gsq_block_format format = gsq_block_format_of(type, view, 0);
    size_t rest = n % format.block;
    return n / format.block * gsq_block_size(&format, format.block) +
           (rest ? gsq_block_size(&format, rest) : 0);
}
