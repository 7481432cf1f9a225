/* One step's changes to one tensor's state. No MPI.
 *
 * open, use and allocate may fail, here or on another rank, so they change nothing that cancel
 * cannot undo. Once the ranks have agreed, begin gives the entry the state that the collective
 * works on, and commit ends the step. Neither can fail. */
#ifndef GSQ_STATE_TRANSACTION_H
#define GSQ_STATE_TRANSACTION_H

#include "state/store.h"
#include "tensor/item.h"

/* How a tensor in GPU memory reaches a collective that needs it on the host. */
typedef struct {
    const char *reason; /* NULL unless it is staged */
    bool copied_in;
    /* The caller's buffers, each NULL unless it is on the GPU. The item has pinned copies. */
    const void *input;
    void *output;
} gsq_staging;

/* What keeps a skipped step out of a tensor's state; see state/rollback.h. */
typedef enum {
    GSQ_UNPROTECTED, /* nothing: Inf or NaN clears the state */
    GSQ_SNAPSHOT,
    GSQ_BYPASS /* the sum is exact, and the state is neither read nor written */
} gsq_protection;

typedef struct {
    gsq_item item;
    gsq_staging staging;
    gsq_entry *entry; /* NULL for an unnamed tensor */
    gsq_shape shape;
    bool afresh;          /* the name is new, or had another shape */
    bool feedback;        /* the residual outlives the step */
    gsq_state next;       /* its arrays are the entry's, or new ones until it begins */
    size_t parts;         /* of which this rank holds one */
    uint64_t step_offset; /* added to the step where that seeds random numbers */
    gsq_protection protection;
    /* With a snapshot: the arrays of `next` that have yet to get the entry's values. */
    struct {
        bool residual, velocity, codec_state;
    } awaits_copy;
    /* The policies' findings, which become the entry's when it begins. */
    gsq_adaptive adaptive;
    gsq_rungs within_budget;
    atomic_bool saturated;
    float output_probe; /* of gsq_probe_output */
} gsq_transaction;

/* Checks the tensor and finds its entry. The item is in place, with no codec yet. The caller adds
 * 1 to store->call before each list of tensors. */
gsq_status gsq_transaction_open(gsq_transaction *txn, gsq_store *store, const gsq_tensor *tensor,
                                bool flat);

/* If not, its item is exact as it stands. */
bool gsq_transaction_is_compressible(const gsq_transaction *txn);

/* The policy that chooses its codec in this step: fixed if it is too small to compress. */
gsq_policy gsq_transaction_policy(const gsq_transaction *txn);

/* Whether a named tensor would keep its residual under this codec. */
bool gsq_transaction_has_feedback(const gsq_transaction *txn, const gsq_codec *codec);

/* Sets the item's codec: this one, or NULL for its rule's, unless size or warm-up make it exact. */
void gsq_transaction_use(gsq_transaction *txn, const gsq_store *store, const gsq_codec *codec);

/* Gives the item the state that its codec needs. `growth` adds up what a call has taken so far. */
gsq_status gsq_transaction_allocate(gsq_transaction *txn, const gsq_store *store, size_t parts,
                                    size_t *growth);

void gsq_transaction_cancel(gsq_transaction *txn, gsq_store *store);
void gsq_transaction_begin(gsq_transaction *txn, gsq_store *store);
void gsq_transaction_commit(gsq_transaction *txn, gsq_store *store);

/* Sets each item's clip factor from the L2 norm of all inputs that have a limit. Inputs with Inf or
 * NaN are left out, so that they reach no other tensor. Doubles beyond the range of fp32 are too,
 * and become NaN rather than pass unclipped. scratch holds GSQ_CHUNK doubles. */
void gsq_transactions_clip(gsq_transaction *txns, size_t n, const gsq_store *store, void *scratch);

#endif
