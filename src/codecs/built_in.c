#include "codecs/built_in.h"

#include "base/names.h"
#include "base/numbers.h"

/* A row has the descriptor that a file in block/, sparse/ or linear/ defines, and its traits or 0.
 * Version 1 of the integers is their version 2 without tables of rows. */
#define CODECS(ROW)                                                                                \
    ROW(gsq_codec_none, GSQ_NAME_IS_RESERVED | GSQ_BINDS_POLICIES)                                 \
    ROW(gsq_codec_fp16, GSQ_NAME_IS_RESERVED | GSQ_BINDS_POLICIES)                                 \
    ROW(gsq_codec_bf16, GSQ_NAME_IS_RESERVED | GSQ_BINDS_POLICIES)                                 \
    ROW(gsq_codec_int8, GSQ_NAME_IS_RESERVED | GSQ_BINDS_POLICIES | GSQ_READS_VERSION_1)           \
    ROW(gsq_codec_int4, GSQ_NAME_IS_RESERVED | GSQ_BINDS_POLICIES | GSQ_READS_VERSION_1)           \
    ROW(gsq_codec_onebit, GSQ_NAME_IS_RESERVED | GSQ_BINDS_POLICIES)                               \
    ROW(gsq_codec_rot05, GSQ_BINDS_POLICIES)                                                       \
    ROW(gsq_codec_rot1, GSQ_BINDS_POLICIES)                                                        \
    ROW(gsq_codec_rot2, GSQ_BINDS_POLICIES)                                                        \
    ROW(gsq_codec_rot4, GSQ_BINDS_POLICIES)                                                        \
    ROW(gsq_codec_topk, GSQ_NAME_IS_RESERVED | GSQ_BINDS_POLICIES)                                 \
    ROW(gsq_codec_dgc, GSQ_NAME_IS_RESERVED | GSQ_BINDS_POLICIES)                                  \
    ROW(gsq_codec_powersgd, GSQ_NAME_IS_RESERVED | GSQ_BINDS_POLICIES)

#define DECLARE(descriptor, traits) extern const gsq_codec descriptor;
CODECS(DECLARE)

typedef struct {
    const gsq_codec *codec;
    unsigned traits;
} row;

#define LIST(descriptor, traits) {&(descriptor), traits},
static const row rows[] = {CODECS(LIST)};

static const row *row_of(const gsq_codec *codec)
{
    for (size_t i = 0; i < GSQ_COUNT_OF(rows); i++)
        if (rows[i].codec == codec)
            return &rows[i];
    return NULL;
}

bool gsq_codec_has_trait(const gsq_codec *codec, gsq_codec_trait trait)
{
    const row *found = row_of(codec);
    return found && found->traits & trait;
}

bool gsq_codec_is_built_in(const gsq_codec *codec)
{
    return row_of(codec) != NULL;
}

size_t gsq_built_in_count(void)
{
    return GSQ_COUNT_OF(rows);
}

const gsq_codec *gsq_built_in_at(size_t index)
{
    return rows[index].codec;
}

const gsq_codec *gsq_codec_find_built_in(const char *name)
{
    if (gsq_names_equal(name, "1bit"))
        name = "onebit";
    for (size_t i = 0; i < GSQ_COUNT_OF(rows); i++)
        if (gsq_names_equal(rows[i].codec->name, name))
            return rows[i].codec;
    return NULL;
}

bool gsq_codec_reads(const gsq_codec *codec, uint64_t version)
{
    return version == codec->version ||
           (version == 1 && gsq_codec_has_trait(codec, GSQ_READS_VERSION_1));
}
