/* The options of the codecs whose blocks have a scale. */
#ifndef GSQ_CODECS_BLOCK_OPTIONS_H
#define GSQ_CODECS_BLOCK_OPTIONS_H

#include "base/numbers.h"
#include "quant/range.h"

#include <gradsqueeze/codec.h>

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

#endif
