/* Messages in buffers of exactly their bound, at odd addresses. */
#ifndef GSQ_TESTS_MESSAGE_SUPPORT_H
#define GSQ_TESTS_MESSAGE_SUPPORT_H

#include "support/random.h"
#include "support/suite.h"

#include <gradsqueeze/message.h>

#include <stdlib.h>

typedef struct {
    unsigned char *bytes;
    size_t size, bound;
    gsq_message_info info;
} packet;

static inline gsq_compressor *compressor_with(const char *options)
{
    gsq_compressor *compressor = NULL;
    assert_ok(gsq_compressor_create(options, &compressor));
    return compressor;
}

static inline packet packet_of(gsq_compressor *compressor, const gsq_tensor *tensor)
{
    packet p = {.info = {.size = sizeof p.info}};
    assert_ok(gsq_compress_bound(compressor, tensor, &p.bound));
    unsigned char *memory = malloc(p.bound + 1);
    ck_assert(memory);
    p.bytes = memory + 1;
    assert_ok(gsq_compress(compressor, tensor, p.bytes, p.bound, &p.size));
    ck_assert_uint_le(p.size, p.bound);
    assert_ok(gsq_message_inspect(p.bytes, p.size, &p.info));
    return p;
}

static inline void packet_free(packet *p)
{
    free(p->bytes - 1);
}

/* Sends the tensor and receives it as floats. Returns the message's size. */
static inline size_t round_trip(gsq_compressor *compressor, const gsq_tensor *tensor,
                                const char *codec, float *output)
{
    packet p = packet_of(compressor, tensor);
    if (codec)
        ck_assert_str_eq(p.info.codec, codec);
    assert_ok(gsq_decompress(p.bytes, p.size, output, p.info.count, GSQ_F32));
    packet_free(&p);
    return p.size;
}

#endif
