/* A plug-in with two codecs. GSQ_TEST_PLUGIN_FAULT makes the second one bad. */
#include "codecs/registry_sample.h"

#include <stdlib.h>
#include <string.h>

static const gsq_codec_option options[] = {
    {SAMPLE_OPTION("levels", INTEGER, 3), .min = 2, .max = 9}};
static const gsq_codec first = {SAMPLE_CODEC("first"), SAMPLE_OPTIONS(options)};
static const gsq_codec second = {SAMPLE_CODEC("second")};
static const gsq_codec twin = {SAMPLE_CODEC("First")};
static const gsq_codec future = {.abi = 99, .name = "future"};

const gsq_codec *gsq_plugin_codec(size_t index)
{
    const char *fault = getenv("GSQ_TEST_PLUGIN_FAULT");
    if (index == 0)
        return &first;
    if (!fault)
        return index == 1 ? &second : NULL;
    if (!strcmp(fault, "endless"))
        return &second;
    if (index > 1)
        return NULL;
    return !strcmp(fault, "abi") ? &future : &twin;
}
