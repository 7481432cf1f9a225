/* How each kind of codec turns a whole item into a payload, and back. */
#ifndef GSQ_MESSAGE_KINDS_H
#define GSQ_MESSAGE_KINDS_H

#include "tensor/access.h"

typedef struct {
    const gsq_item *item;
    gsq_dtype sent; /* the sender's type; when decoding, the item has the receiver's */
    gsq_access access;
    void *scratch, *spare; /* GSQ_CHUNK doubles each */
    void *memory;          /* what the kind asked for */
} gsq_payload_job;

typedef struct {
    size_t (*bound)(const gsq_item *item);
    /* Optional. Bytes of job->memory for encoding, and for decoding too if the size is fixed. */
    size_t (*memory)(const gsq_item *item);
    /* Set only if a payload may be shorter than the bound: bytes of job->memory to decode one. */
    size_t (*decoding_memory)(size_t size);
    /* Returns the size, or SIZE_MAX for Inf or NaN. */
    size_t (*encode)(gsq_payload_job *job, unsigned char *out);
    /* Returns false, with no output written, if it refuses the bytes. */
    bool (*decode)(gsq_payload_job *job, const unsigned char *in, size_t size);
} gsq_payload_kind;

extern const gsq_payload_kind gsq_exact_payload, gsq_block_payload, gsq_sparse_payload,
    gsq_linear_payload;

/* The tensor access's reading and writing, as callbacks whose first argument is the job. */
static inline const float *gsq_payload_read(void *user, size_t offset, size_t n, float *scratch)
{
    const gsq_payload_job *job = user;
    return gsq_access_read(&job->access, job->item, offset, n, scratch);
}

static inline void gsq_payload_write(void *user, size_t offset, size_t n, const float *values)
{
    const gsq_payload_job *job = user;
    gsq_access_write(&job->access, job->item, offset, n, values);
}

#endif
