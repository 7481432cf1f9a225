/* What a caller asked for, and the facts about it that all ranks must share. */
#ifndef GSQ_REDUCE_CALL_H
#define GSQ_REDUCE_CALL_H

#include "coll/negotiation.h"
#include "gpu/device.h"

typedef enum { GSQ_CONFIRMED, GSQ_UNCONFIRMED, GSQ_WITHDRAWN } gsq_confirmation;

/* What the drop-in adds to a call. The thread that sets it is the one that makes progress. */
typedef struct {
    /* A call may start before the drop-in knows that it wants it. Its negotiation then does not
     * end until this changes, alike on all ranks. A withdrawn call is refused. */
    gsq_confirmation confirmation;
    /* Added to each name's step where that seeds random numbers. The drop-in's names may start
     * afresh at any time, so it changes this with every call, and they do not repeat. */
    uint64_t step_offset;
    /* No name of the context has arrays, so the call may run beside another of the same name and
     * shape. The drop-in then counts the name's steps. */
    bool is_stateless;
    uint64_t step;
    uint64_t sent_bytes; /* set by the call */
} gsq_dropin_terms;

typedef struct {
    const gsq_tensor *tensors;
    size_t tensor_count;
    gsq_op op;
    /* A call with one flat tensor, whose data is the input, and a result in `recv`. */
    bool flat;
    void *recv;
    bool recv_holds_input;
    /* A reduce-scatter's or an all-gather's, one for each tensor; else NULL. */
    const gsq_shard *shards;
    size_t ranks;
    bool gathers;  /* the shards are the input, and the tensors the result */
    size_t stride; /* of gsq_allgather_many */
    /* Found in the caller's thread. */
    bool may_use_cuda;   /* the process has the driver */
    gsq_gpu *gpu;        /* NULL unless some buffer is in its memory */
    CUevent input_ready; /* then the place of the call in the caller's stream */
    /* Not a reduction but a statement for the ranks to agree on; NULL otherwise. */
    const char *statement;
    gsq_dropin_terms *terms; /* NULL unless the drop-in makes it */
    /* What was already wrong on this rank, and why. */
    gsq_status status;
    const char *problem;
} gsq_call;

/* Checks a tensor's shards, and gives the ranks + 1 elements at which they start and end. The
 * tensor must have passed gsq_tensor_check, and has `count` elements. */
gsq_status gsq_call_limits(const gsq_call *call, size_t index, size_t count, int rank,
                           size_t *limits);

/* The tensors must have passed gsq_tensor_check. */
gsq_facts gsq_call_facts(const gsq_call *call);

/* "tensor 'fc.weight' (one of 62)", with that tensor's index. */
void gsq_call_describe(const gsq_call *call, size_t index, char *text, size_t size);

#endif
