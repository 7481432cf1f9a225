/* A context's life, as a fixed list of calls that uses every collective function and every codec.
 * Whatever faults the calls meet and survive, the digest of their results must be the same. */
#ifndef GSQ_TESTS_CORE_FAULTS_LIFE_H
#define GSQ_TESTS_CORE_FAULTS_LIFE_H

#include "checkpoint/support.h"
#include "support/job.h"

typedef enum {
    LIFE_CREATE,
    LIFE_MODEL,
    LIFE_OVERLAPPED_MODEL,
    LIFE_SINGLE,
    LIFE_SCATTER,
    LIFE_OVERLAPPED_SCATTER,
    LIFE_END_STEP,
    LIFE_ALIAS,
    LIFE_NEW_OPTIONS,
    LIFE_NEW_SCALE,
    LIFE_MODEL_WITH_NEW_CODECS,
    LIFE_SAVE,
    LIFE_FORGET,
    LIFE_LOAD,
    LIFE_LOADED_MODEL,
    LIFE_RESHAPED_MODEL,
    LIFE_AUTO,
    LIFE_DESTROY,
    LIFE_CALLS
} life_call;

/* Start with the first two set and the rest zero. One life at a time. */
typedef struct {
    layout where;
    const char *options; /* context-wide ones, or NULL */
    gsq_context *ctx;
    tape saved;
    uint64_t digest;
} life;

/* Asserts that a refused call has left its buffers alone. It can then be made again. */
gsq_status life_make(life *self, life_call call);

/* Makes the calls in [first, end), which must succeed. */
void life_run(life *self, life_call first, life_call end);

/* Of a whole life. */
uint64_t life_digest(layout where, const char *options);

#endif
