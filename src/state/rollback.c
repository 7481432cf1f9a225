#include "state/rollback.h"

#include "base/error.h"
#include "base/numbers.h"
#include "kernels/array.h"

bool gsq_rollback_ends_step(const gsq_store *store, const gsq_transaction *txns, size_t n)
{
    for (size_t i = 0; i < n; i++)
        if (txns[i].entry && txns[i].entry->step_id == store->step.id)
            return true;
    return false;
}

bool gsq_rollback_is_skipped(const gsq_store *store, const gsq_transaction *txns, size_t n)
{
    return store->step.skipped && gsq_store_rollback_mode(store) != GSQ_ROLLBACK_OFF &&
           !gsq_rollback_ends_step(store, txns, n);
}

bool gsq_rollback_plan(const gsq_store *store, gsq_transaction *txns, size_t n, bool nonfinite)
{
    gsq_rollback_mode mode = gsq_store_rollback_mode(store);
    if (mode == GSQ_ROLLBACK_OFF)
        return false;
    bool skipped = nonfinite || gsq_rollback_is_skipped(store, txns, n);
    for (gsq_transaction *txn = txns; txn < txns + n; txn++) {
        if (!txn->entry || txn->protection == GSQ_BYPASS)
            continue;
        if (mode == GSQ_ROLLBACK_STEP || !gsq_state_has_arrays(&txn->entry->state))
            txn->protection = GSQ_SNAPSHOT;
        else if (skipped)
            txn->protection = GSQ_BYPASS;
    }
    return skipped;
}

/* A loss scaler finds its scale in far fewer steps. A tensor that stays non-finite for so long is
 * one that the trainer ignores, such as the gradient of a parameter that no optimizer holds. */
enum { LONGEST_RUN = 64 };

bool gsq_rollback_heeds(const gsq_transaction *txn)
{
    return txn->entry && txn->entry->nonfinite_run < LONGEST_RUN;
}

static bool is_unprotected(const gsq_transaction *txn)
{
    return txn->entry && txn->protection == GSQ_UNPROTECTED;
}

bool gsq_rollback_needs_look(const gsq_store *store, const gsq_transaction *txns, size_t n)
{
    if (gsq_store_rollback_mode(store) == GSQ_ROLLBACK_OFF)
        return false;
    for (size_t i = 0; i < n; i++)
        if (is_unprotected(&txns[i]))
            return true;
    return false;
}

/* ---- The copy that a step works on ---- */

enum { COPY_TASK = 1 << 18 }; /* floats; few enough that memcpy leaves them in the cache */

typedef struct {
    float *to;
    const float *from;
    size_t count;
} copy;

static void copy_task(void *argument, size_t index, size_t worker)
{
    const copy *c = argument;
    size_t at = index * COPY_TASK;
    (void)worker;
    memcpy(c->to + at, c->from + at, gsq_min(COPY_TASK, c->count - at) * sizeof(float));
}

/* Unless one of the two arrays is spread, both are zero outside the item's part. */
static void copy_array(const gsq_transaction *txn, float *to, const float *from,
                       gsq_workers *workers)
{
    const gsq_item *item = &txn->item;
    copy c = {to + item->part.begin, from + item->part.begin, item->view.count};
    if (txn->entry->state.spread || txn->entry->before.state.spread)
        c = (copy){to, from, item->buffers.count};
    if (txn->next.gpu)
        gsq_gpu_copy(txn->next.gpu, c.to, c.from, c.count * sizeof(float));
    else if (workers)
        gsq_workers_run(workers, gsq_div_up(c.count, COPY_TASK), copy_task, &c);
    else
        memcpy(c.to, c.from, c.count * sizeof(float));
}

void gsq_rollback_copy_state(gsq_transaction *txn, gsq_workers *workers)
{
    if (!txn->entry)
        return;
    const gsq_state *state = &txn->entry->state, *next = &txn->next;
    if (txn->awaits_copy.residual)
        copy_array(txn, next->residual, state->residual, workers);
    if (txn->awaits_copy.velocity)
        copy_array(txn, next->velocity, state->velocity, workers);
    if (txn->awaits_copy.codec_state)
        memcpy(next->codec_state, state->codec_state, state->codec_state_size);
    memset(&txn->awaits_copy, 0, sizeof txn->awaits_copy);
}

void gsq_rollback_enter(gsq_store *store, gsq_transaction *txns, size_t n, gsq_workers *workers)
{
    if (gsq_rollback_ends_step(store, txns, n))
        gsq_store_end_step(store);
    for (gsq_transaction *txn = txns; txn < txns + n; txn++) {
        if (!txn->entry)
            continue;
        gsq_rollback_copy_state(txn, workers);
        bool has_arrays = gsq_state_has_arrays(&txn->next);
        txn->entry->step_id = store->step.id;
        txn->entry->restorable = txn->protection == GSQ_SNAPSHOT;
        store->step.lasting += is_unprotected(txn) && has_arrays;
        store->has_had_arrays |= has_arrays;
    }
}

/* ---- Undoing ---- */

static void restore(gsq_store *store, gsq_entry *entry)
{
    if (!entry || !entry->restorable)
        return;
    entry->restorable = false;
    uint64_t step = entry->state.step;
    gsq_entry_swap_snapshot(entry);
    if (store->counts_skipped_steps)
        entry->state.step = step;
    if (gsq_store_rollback_mode(store) != GSQ_ROLLBACK_STEP)
        gsq_entry_drop_snapshot(entry, &entry->state);
    gsq_table_account(&store->table, entry, entry->parts);
}

static void undo_step(gsq_store *store)
{
    for (gsq_entry *entry = store->table.head; entry; entry = entry->hh.next)
        if (entry->step_id == store->step.id)
            restore(store, entry);
    store->step.skipped = true;
    if (!store->step.lasting || store->rank != 0 || store->warned_of_trace)
        return;
    store->warned_of_trace = true;
    gsq_warn("a step is skipped, but the state of %zu of its tensors had changed already; "
             "rollback=step would undo that too, with a second copy of the state",
             store->step.lasting);
}

/* State that is itself about to overflow, say after a rise of the loss scale, may be why its step
 * was not finite. If it were kept, so would every later step be. */
static void clear_huge_runs(const gsq_array_kernels *kernels, const gsq_entry *entry, float *array)
{
    enum { RUN = 1 << 18 };
    static const float huge = 1e30F;
    for (size_t at = 0, n; array && (n = gsq_min(RUN, entry->shape.count - at)); at += n) {
        float *values = gsq_state_read(&entry->state, array, at, &n);
        if (kernels->largest(n, values, GSQ_F32) < huge)
            continue;
        if (entry->state.gpu)
            gsq_gpu_fill(entry->state.gpu, array + at, 0, sizeof *array, n);
        else
            memset(values, 0, n * sizeof *array);
    }
}

static bool is_nonfinite(const gsq_transaction *txn)
{
    return txn->entry && txn->item.outcome.nonfinite;
}

static void count_run(gsq_store *store, const gsq_transaction *txn)
{
    gsq_entry *entry = txn->entry;
    if (entry && !txn->item.outcome.nonfinite)
        entry->nonfinite_run = 0;
    if (!is_nonfinite(txn) || !gsq_rollback_heeds(txn) || ++entry->nonfinite_run < LONGEST_RUN)
        return;
    if (!store->has_had_arrays || store->rank != 0 || store->warned_of_run)
        return;
    store->warned_of_run = true;
    gsq_warn("tensor '%.200s' has had Inf or NaN %d times in a row; until it is finite again, that "
             "no longer counts as a skipped step. If nothing uses it, leave it out or freeze it",
             entry->name, LONGEST_RUN);
}

void gsq_rollback_leave(gsq_store *store, const gsq_transaction *txns, size_t n, bool skipped)
{
    if (gsq_store_rollback_mode(store) == GSQ_ROLLBACK_OFF)
        return;
    for (const gsq_transaction *txn = txns; txn < txns + n; txn++) {
        skipped |= is_nonfinite(txn) && gsq_rollback_heeds(txn);
        count_run(store, txn);
    }
    if (skipped && !store->step.skipped)
        undo_step(store);
    for (const gsq_transaction *txn = txns; txn < txns + n; txn++) {
        if (skipped || is_nonfinite(txn))
            restore(store, txn->entry);
        if (!is_nonfinite(txn) || txn->protection != GSQ_SNAPSHOT)
            continue;
        const gsq_array_kernels *kernels = gsq_array_kernels_for(txn->item.view.simd);
        clear_huge_runs(kernels, txn->entry, txn->entry->state.residual);
        clear_huge_runs(kernels, txn->entry, txn->entry->state.velocity);
    }
}

void gsq_rollback_end_step(gsq_store *store, bool skipped)
{
    if (skipped && !store->step.skipped)
        undo_step(store);
    gsq_store_end_step(store);
}
