/* A message's header and checksum. docs/messages.md gives the format. */
#ifndef GSQ_MESSAGE_ENVELOPE_H
#define GSQ_MESSAGE_ENVELOPE_H

#include "message/fields.h"
#include "state/transaction.h"

enum { GSQ_MESSAGE_VERSION = 1 };

/* Its pointers lead into the message. */
typedef struct {
    const char *name; /* or NULL */
    gsq_dtype dtype;
    gsq_shape shape;
    bool nonfinite;
    uint64_t step, seed;
    const char *codec;
    uint32_t codec_version;
    gsq_reader options, payload;
} gsq_envelope;

/* The bytes before the payload, and those of a whole message. */
size_t gsq_envelope_header_size(const gsq_transaction *txn);
size_t gsq_envelope_size(const gsq_transaction *txn, size_t payload_size);

/* Writes the header and the checksum round a payload that is in place. Returns the whole size. */
size_t gsq_envelope_seal(const gsq_transaction *txn, void *message, size_t payload_size);

/* Verifies untrusted bytes, all but the payload's own structure. */
gsq_status gsq_envelope_open(gsq_envelope *envelope, const void *message, size_t size);

/* Finds the codec, and the values of its options, which are then in range. */
gsq_status gsq_envelope_codec(const gsq_envelope *envelope, const gsq_codec **found,
                              double values[GSQ_CODEC_MAX_OPTIONS]);

#endif
