#include "codecs/block/formats.h"

#include "codecs/block/options.h"
#include "kernels/rows.h"

/* Formats without headers are cut at whole cache lines of floats. */
enum { PLAIN_GRANULE = 16 };

/* A percentile ignores how far out a value lies. Without a limit, an element that is always among
 * its block's largest would pile up in the residual for good. */
enum { MOST_SHRINKING = 8 };

/* The format's context is the view. */
static void choose_range(const gsq_block_format *format, size_t n, const float *values, float *low,
                         float *high)
{
    const gsq_codec_view *view = format->context;
    gsq_scheme scheme = GSQ_SCHEME_INIT;
    scheme.bits = format->type == GSQ_BLOCK_INT8 ? 8 : 4;
    scheme.symmetric = !format->asymmetric;
    scheme.method = (gsq_range_method)view->options[GSQ_BLOCK_OPTION_SCALE];
    scheme.percentile = view->options[GSQ_BLOCK_OPTION_PERCENTILE];
    const gsq_quant_kernels *kernels = gsq_quant_kernels_for(view->simd);
    gsq_interval full, chosen;
    kernels->bounds(n, values, &full);
    gsq_range_of_block(kernels, &scheme, n, values, &chosen);
    *low = gsq_lane_min(chosen.low, full.low / MOST_SHRINKING);
    *high = gsq_lane_max(chosen.high, full.high / MOST_SHRINKING);
}

static void set_integer_options(gsq_block_format *format, const gsq_codec_view *view)
{
    format->asymmetric = view->options[GSQ_BLOCK_OPTION_RANGE] != 0;
    format->stochastic = view->options[GSQ_BLOCK_OPTION_ROUNDING] != 0;
    format->context = view;
    if (view->options[GSQ_BLOCK_OPTION_SCALE] != GSQ_RANGE_MINMAX)
        format->choose_range = choose_range;
}

static gsq_block_format format_of(gsq_block_type type, const gsq_codec_view *view, size_t offset)
{
    gsq_block_format format = {.type = type, .block = PLAIN_GRANULE};
    if (gsq_block_is_rotated(type))
        format.block = GSQ_ROT_BLOCK;
    else if (gsq_block_header_size(&format))
        format.block = (size_t)view->options[GSQ_BLOCK_OPTION_BLOCK];

    if (type == GSQ_BLOCK_INT8 || type == GSQ_BLOCK_INT4)
        set_integer_options(&format, view);
    else if (!gsq_block_is_rotated(type))
        return format;
    format.seed = view->local_seed;
    /* A sum that met the rotation of one of its terms again would come out biased. */
    format.shared_seed = (uint32_t)gsq_mix(gsq_mix(view->shared_seed, view->step), view->stage);
    format.offset = view->origin + offset;
    format.row_slots = gsq_row_slots(format.block, view->row_width, view->origin);
    if (format.row_slots) {
        format.row_width = view->row_width;
        format.row_phase = format.offset % view->row_width;
    }
    return format;
}

static size_t encoded_size(gsq_block_type type, const gsq_codec_view *view, size_t n)
{
    gsq_block_format format = format_of(type, view, 0);
    size_t rest = n % format.block;
    return n / format.block * gsq_block_size(&format, format.block) +
           (rest ? gsq_block_size(&format, rest) : 0);
}

/* ---- Callbacks ---- */

#define FORMATS(X) X(F32) X(BF16) X(F16) X(INT8) X(INT4) X(ONEBIT) X(ROT05) X(ROT1) X(ROT2) X(ROT4)

/* A callback is not told whose it is, so each format has its own four. */
#define DEFINE_CALLBACKS(type)                                                                     \
    static size_t granule_##type(const gsq_codec_view *view)                                       \
    {                                                                                              \
        return format_of(GSQ_BLOCK_##type, view, 0).block;                                         \
    }                                                                                              \
    static size_t encoded_size_##type(const gsq_codec_view *view, size_t n)                        \
    {                                                                                              \
        return encoded_size(GSQ_BLOCK_##type, view, n);                                            \
    }                                                                                              \
    static int encode_##type(const gsq_codec_view *view, size_t offset, size_t n,                  \
                             const float *input, float *residual, void *bytes)                     \
    {                                                                                              \
        gsq_block_format format = format_of(GSQ_BLOCK_##type, view, offset);                       \
        return !gsq_block_kernels_for(view->simd)->encode(&format, n, input, residual, bytes);     \
    }                                                                                              \
    static void decode_##type(const gsq_codec_view *view, size_t offset, size_t n,                 \
                              const void *bytes, const float *addend, float *output)               \
    {                                                                                              \
        gsq_block_format format = format_of(GSQ_BLOCK_##type, view, offset);                       \
        gsq_block_kernels_for(view->simd)->decode(&format, n, bytes, addend, output);              \
    }
FORMATS(DEFINE_CALLBACKS)

#define LIST_CALLBACKS(type)                                                                       \
    [GSQ_BLOCK_##type] = {sizeof(gsq_block_ops), granule_##type, encoded_size_##type,              \
                          encode_##type, decode_##type},
const gsq_block_ops gsq_format_ops[] = {FORMATS(LIST_CALLBACKS)};

static bool find_type(const gsq_codec *codec, gsq_block_type *type)
{
    for (*type = 0; *type < GSQ_COUNT_OF(gsq_format_ops); ++*type)
        if (codec->block == &gsq_format_ops[*type])
            return true;
    return false;
}

bool gsq_codec_has_kernels(const gsq_codec *codec)
{
    gsq_block_type type;
    return find_type(codec, &type);
}

bool gsq_block_format_for(const gsq_codec *codec, const gsq_codec_view *view, size_t offset,
                          gsq_block_format *format)
{
    gsq_block_type type;
    if (!find_type(codec, &type))
        return false;
    *format = format_of(type, view, offset);
    return true;
}

void gsq_block_decode_sum(const gsq_codec *codec, const gsq_codec_view *view, size_t offset,
                          size_t n, const void *first, const void *second, float *output)
{
    gsq_block_format format;
    if (gsq_block_format_for(codec, view, offset, &format)) {
        gsq_block_kernels_for(view->simd)->decode_sum(&format, n, first, second, output);
        return;
    }
    codec->block->decode(view, offset, n, first, NULL, output);
    codec->block->decode(view, offset, n, second, output, output);
}
