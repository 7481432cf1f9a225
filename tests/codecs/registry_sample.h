/* Descriptors for tests of registration and options, which never run a codec. */
#ifndef GSQ_TESTS_REGISTRY_SAMPLE_H
#define GSQ_TESTS_REGISTRY_SAMPLE_H

#include <gradsqueeze/codec.h>

static double sample_ratio(const gsq_codec_view *view)
{
    return 1.0 / (double)view->count;
}

static size_t sample_select(const gsq_codec_view *view, const float *held, size_t k,
                            size_t *indices)
{
    (void)view, (void)held, (void)k;
    indices[0] = 0;
    return 1;
}

static const gsq_sparse_ops sample_ops = {
    .size = sizeof sample_ops, .ratio = sample_ratio, .select = sample_select};

#define SAMPLE_CODEC(text) .abi = GSQ_CODEC_ABI, .version = 1, .name = (text), .sparse = &sample_ops
#define SAMPLE_OPTIONS(table) .options = (table), .option_count = sizeof(table) / sizeof *(table)
#define SAMPLE_OPTION(text, kind, value)                                                           \
    .size = sizeof(gsq_codec_option), .name = (text), .type = GSQ_OPTION_##kind, .initial = (value)

#endif
