/* The codecs that come with the library. built_in.c has their table. */
#ifndef GSQ_CODECS_BUILT_IN_H
#define GSQ_CODECS_BUILT_IN_H

#include "codecs/block/formats.h"
#include "codecs/block/rotated.h"

/* The block codec that sends fp32 unchanged. */
extern const gsq_codec gsq_codec_none;

/* What a row of the table may say about its codec. A new codec needs none of these. */
typedef enum {
    /* Release 0.2.1 had it, so no plug-in may take its name. */
    GSQ_NAME_IS_RESERVED = 1,
    /* A rule with adaptive or auto must keep to the ranges of its options. */
    GSQ_BINDS_POLICIES = 2,
    /* Data that its version 1 stored still opens. */
    GSQ_READS_VERSION_1 = 4
} gsq_codec_trait;

/* False for a codec that is not built in. */
bool gsq_codec_has_trait(const gsq_codec *codec, gsq_codec_trait trait);
bool gsq_codec_is_built_in(const gsq_codec *codec);

size_t gsq_built_in_count(void);
const gsq_codec *gsq_built_in_at(size_t index);

/* Ignores case, '-' and '_'. NULL if there is none. */
const gsq_codec *gsq_codec_find_built_in(const char *name);

/* Whether data stored by that version of the codec still opens. */
bool gsq_codec_reads(const gsq_codec *codec, uint64_t version);

#endif
