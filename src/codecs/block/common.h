/* What the built-in block codecs share: each says how a view maps to a kernel format. */
#ifndef GSQ_CODECS_BLOCK_COMMON_H
#define GSQ_CODECS_BLOCK_COMMON_H

#include "base/numbers.h"
#include "codecs/registry.h"
#include "kernels/block.h"
#include "quant/range.h"

extern const gsq_codec gsq_codec_fp16, gsq_codec_bf16, gsq_codec_int8, gsq_codec_int4,
    gsq_codec_onebit;

/* Codecs without headers are cut at whole cache lines of floats. */
enum { GSQ_PLAIN_GRANULE = 16 };

/* A codec's option table holds the first one or all of these, in this order. */
enum {
    GSQ_BLOCK_OPTION_BLOCK,
    GSQ_BLOCK_OPTION_RANGE,
    GSQ_BLOCK_OPTION_ROUNDING,
    GSQ_BLOCK_OPTION_SCALE,
    GSQ_BLOCK_OPTION_PERCENTILE
};

#define GSQ_BLOCK_OPTION(elements)                                                                 \
    {                                                                                              \
        .size = sizeof(gsq_codec_option), .name = "block", .type = GSQ_OPTION_INTEGER,             \
        .initial = (elements), .min = 16, .max = GSQ_CODEC_MAX_GRANULE,                            \
        .help = "elements that share a scale"                                                      \
    }

#define GSQ_CHOICE_OPTION(key, words, text)                                                        \
    {                                                                                              \
        .size = sizeof(gsq_codec_option), .name = (key), .type = GSQ_OPTION_CHOICE,                \
        .choices = (words), .help = (text)                                                         \
    }

#define GSQ_PERCENTILE_OPTION                                                                      \
    {                                                                                              \
        .size = sizeof(gsq_codec_option), .name = "percentile", .type = GSQ_OPTION_REAL,           \
        .initial = 99.99, .min = 50, .max = 100,                                                   \
        .help = "of a block's values that scale=percentile leaves unclipped"                       \
    }

#define GSQ_INTEGER_OPTIONS(elements)                                                              \
    GSQ_BLOCK_OPTION(elements),                                                                    \
        GSQ_CHOICE_OPTION(                                                                         \
            "range", "symmetric|asymmetric",                                                       \
            "whether codes span a block's largest magnitude, or its minimum to its maximum"),      \
        GSQ_CHOICE_OPTION("rounding", "nearest|stochastic",                                        \
                          "stochastic rounding is unbiased, and repeats from run to run"),         \
        GSQ_CHOICE_OPTION(                                                                         \
            "scale", GSQ_RANGE_WORDS,                                                              \
            "how a block's range is chosen; all but minmax clip, and want feedback"),              \
        GSQ_PERCENTILE_OPTION

/* A format's choose_range, whose context is the view. */
void gsq_block_choose_range(const gsq_block_format *format, size_t n, const float *values,
                            float *low, float *high);

/* The format of a range that starts `offset` elements into the view's tensor. */
static inline gsq_block_format gsq_block_format_of(gsq_block_type type, const gsq_codec_view *view,
                                                   size_t offset)
{
    gsq_block_format format = {.type = type, .block = GSQ_PLAIN_GRANULE};
    if (gsq_block_header_size(&format))
        format.block = (size_t)view->options[GSQ_BLOCK_OPTION_BLOCK];
    if (type == GSQ_BLOCK_INT8 || type == GSQ_BLOCK_INT4) {
        format.asymmetric = view->options[GSQ_BLOCK_OPTION_RANGE] != 0;
        format.stochastic = view->options[GSQ_BLOCK_OPTION_ROUNDING] != 0;
        format.seed = view->local_seed;
        format.offset = offset;
        format.context = view;
        if (view->options[GSQ_BLOCK_OPTION_SCALE] != GSQ_RANGE_MINMAX)
            format.choose_range = gsq_block_choose_range;
    }
    return format;
}

size_t gsq_block_encoded_size(gsq_block_type type, const gsq_codec_view *view, size_t n);

/* A built-in codec's `block` points at one of these. */
typedef struct {
    gsq_block_ops callbacks;
    gsq_block_type type;
} gsq_typed_ops;

/* Defines `ops` for a codec that sends this type. */
#define GSQ_DEFINE_BLOCK_OPS(type)                                                                 \
    static size_t granule(const gsq_codec_view *view)                                              \
    {                                                                                              \
        return gsq_block_format_of(type, view, 0).block;                                           \
    }                                                                                              \
    static size_t encoded_size(const gsq_codec_view *view, size_t n)                               \
    {                                                                                              \
        return gsq_block_encoded_size(type, view, n);                                              \
    }                                                                                              \
    static int encode(const gsq_codec_view *view, size_t offset, size_t n, const float *input,     \
                      float *residual, void *bytes)                                                \
    {                                                                                              \
        gsq_block_format format = gsq_block_format_of(type, view, offset);                         \
        return !gsq_block_kernels_for(view->simd)->encode(&format, n, input, residual, bytes);     \
    }                                                                                              \
    static void decode(const gsq_codec_view *view, size_t offset, size_t n, const void *bytes,     \
                       const float *addend, float *output)                                         \
    {                                                                                              \
        gsq_block_format format = gsq_block_format_of(type, view, offset);                         \
        gsq_block_kernels_for(view->simd)->decode(&format, n, bytes, addend, output);              \
    }                                                                                              \
    static const gsq_typed_ops ops = {                                                             \
        {sizeof(gsq_block_ops), granule, encoded_size, encode, decode}, type}

#endif
