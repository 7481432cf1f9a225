#include "reduce/speculation.h"

#include "base/tensor.h"
#include "state/rollback.h"

#include <string.h>

typedef enum { COUNT, SAVE, RESTORE } action;

/* Returns where the next array lies in the backup. */
static size_t act_on(const gsq_speculation *s, action what, size_t at, void *array, size_t bytes)
{
    if (!array || !bytes)
        return at;
    if (what == SAVE)
        memcpy((char *)s->backup.data + at, array, bytes);
    else if (what == RESTORE)
        memcpy(array, (const char *)s->backup.data + at, bytes);
    return at + bytes;
}

/* On all that the collectives may write. Returns its bytes. */
static size_t act_on_all(const gsq_speculation *s, action what)
{
    size_t at = 0;
    GSQ_EACH_TRANSACTION (txn, s->txns) {
        const gsq_item *item = &txn->item;
        const gsq_item_buffers *buffers = &item->buffers;
        at = act_on(s, what, at, item->residual, buffers->count * sizeof(float));
        at = act_on(s, what, at, item->pre.velocity, buffers->count * sizeof(float));
        at = act_on(s, what, at, item->view.state, txn->next.codec_state_size);
        if (!s->defers_output || !item->codec->block)
            at = act_on(s, what, at, buffers->output,
                        buffers->output_count * gsq_dtype_size(buffers->dtype));
    }
    return at;
}

/* A shard's owner writes it as soon as it has the sum, so there is no last stage that could wait.
 */
bool gsq_speculation_prepare(gsq_speculation *s, const gsq_call *call, gsq_transactions *txns,
                             gsq_routes *routes, size_t most_bytes)
{
    s->txns = txns;
    s->routes = routes;
    s->defers_output = !call->shards;
    s->backup_bytes = act_on_all(s, COUNT);
    return !s->backup_bytes || (s->backup_bytes <= most_bytes &&
                                gsq_buffer_reserve(&s->backup, s->backup_bytes, 1) == GSQ_OK);
}

static void set_output(const gsq_speculation *s, gsq_output_mode mode)
{
    for (int kind = GSQ_EXACT; s->defers_output && kind <= GSQ_BLOCK; kind++)
        s->routes->tasks[kind].output = mode;
}

/* Under rollback=step the items have the arrays of the last snapshot, which still counts. */
void gsq_speculation_begin(gsq_speculation *s, gsq_workers *workers)
{
    if (s->has_begun)
        return;
    s->has_begun = true;
    act_on_all(s, SAVE);
    GSQ_EACH_TRANSACTION (txn, s->txns)
        gsq_rollback_copy_state(txn, workers);
    set_output(s, GSQ_OUTPUT_DEFERRED);
}

void gsq_speculation_drop_output(gsq_speculation *s)
{
    set_output(s, GSQ_OUTPUT_DROPPED);
}

void gsq_speculation_keep(gsq_speculation *s)
{
    if (s->has_begun)
        set_output(s, GSQ_OUTPUT_WRITTEN);
    s->has_begun = false;
}

void gsq_speculation_undo(gsq_speculation *s)
{
    if (s->has_begun)
        act_on_all(s, RESTORE);
    gsq_speculation_keep(s);
}
