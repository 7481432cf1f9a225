/* A whole item as the payload of a message, through the drivers in encode/. */
#ifndef GSQ_MESSAGE_PAYLOAD_H
#define GSQ_MESSAGE_PAYLOAD_H

#include "base/memory.h"
#include "tensor/access.h"

/* The most bytes that the item encodes to; SIZE_MAX if its codec does not take it. */
size_t gsq_payload_bound(const gsq_item *item);

/* Makes room for encoding, so that it cannot fail. */
gsq_status gsq_payload_reserve(const gsq_item *item, gsq_buffer *memory);

/* Returns the payload's size, which is 0 if it sets item->outcome.nonfinite. */
size_t gsq_payload_encode(gsq_item *item, const gsq_buffer *memory, void *payload);

/* Writes the item's output, unless it refuses the untrusted bytes. `sent` is the sender's type. */
gsq_status gsq_payload_decode(const gsq_item *item, gsq_dtype sent, const void *payload,
                              size_t size);

/* Fails if a message and the `count` elements at `data` share memory. */
gsq_status gsq_payload_check_apart(const void *message, size_t size, const void *data, size_t count,
                                   gsq_dtype dtype);

#endif
