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

/* The format of a range that starts `offset` elements into the view's part. */
gsq_block_format gsq_block_format_of(gsq_block_type type, const gsq_codec_view *view,
                                     size_t offset);

size_t gsq_block_encoded_size(gsq_block_type type, const gsq_codec_view *view, size_t n);

/* A built-in codec's `block` points at one of these. */
typedef struct {
    gsq_block_ops callbacks;
    gsq_block_type type;
} gsq_typed_ops;

/* Defines `ops` for a codec that sends this type. */
#define GSQ_DEFINE_NAMED_BLOCK_OPS(ops, type)                                                      \
    static size_t ops##_granule(const gsq_codec_view *view)                                        \
    {                                                                                              \
        return gsq_block_format_of(type, view, 0).block;                                           \
    }                                                                                              \
    static size_t ops##_encoded_size(const gsq_codec_view *view, size_t n)                         \
    {                                                                                              \
        return gsq_block_encoded_size(type, view, n);                                              \
    }                                                                                              \
    static int ops##_encode(const gsq_codec_view *view, size_t offset, size_t n,                   \
                            const float *input, float *residual, void *bytes)                      \
    {                                                                                              \
        gsq_block_format format = gsq_block_format_of(type, view, offset);                         \
        return !gsq_block_kernels_for(view->simd)->encode(&format, n, input, residual, bytes);     \
    }                                                                                              \
    static void ops##_decode(const gsq_codec_view *view, size_t offset, size_t n,                  \
                             const void *bytes, const float *addend, float *output)                \
    {                                                                                              \
        gsq_block_format format = gsq_block_format_of(type, view, offset);                         \
        gsq_block_kernels_for(view->simd)->decode(&format, n, bytes, addend, output);              \
    }                                                                                              \
    static const gsq_typed_ops ops = {                                                             \
        {sizeof(gsq_block_ops), ops##_granule, ops##_encoded_size, ops##_encode, ops##_decode},    \
        type}
#define GSQ_DEFINE_BLOCK_OPS(type) GSQ_DEFINE_NAMED_BLOCK_OPS(ops, type)

#endif
