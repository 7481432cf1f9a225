/* Options and the state that they govern: the part of a context that needs no MPI. */
#ifndef GSQ_STATE_STORE_H
#define GSQ_STATE_STORE_H

#include "options/aliases.h"
#include "state/table.h"

typedef struct {
    gsq_options *options;
    uint64_t generation; /* counts the sets of options */
    gsq_table table;
    double loss_scale;
    bool has_loss_scale; /* one was declared, or loaded */
    uint64_t call;       /* counts the calls */
    size_t max_state;    /* bytes */
    int rank;            /* seeds what must differ between ranks */
    size_t cache_bytes;
    uint64_t nonfinite, shape_changes; /* of all names, forgotten ones included */

    /* The training step under way; see state/rollback.h. All of this is equal on all ranks. */
    struct {
        uint64_t id;
        bool skipped;
        size_t lasting; /* tensors whose arrays it has changed for good */
    } step;
    bool has_had_arrays;
    bool counts_skipped_steps; /* messages are numbered by them */

    /* The drop-in gives `report=only` its own meaning, and warns of unused settings itself. */
    bool serves_dropin;
    uint64_t reviewed;       /* the last generation whose keys were looked over */
    uint64_t call_at_change; /* of the options */
    bool warned_of_keys, warned_of_globs, warned_of_trace, warned_of_run, warned_of_saturation;
} gsq_store;

/* Takes over the options. `default_max_state` applies unless they set a limit. */
void gsq_store_init(gsq_store *store, gsq_options *options, size_t default_max_state);
void gsq_store_free(gsq_store *store);
void gsq_store_replace_options(gsq_store *store, gsq_options *options);

/* Takes it over. */
void gsq_store_add_alias(gsq_store *store, gsq_alias *alias);

/* Under report=only, every sum is a plain exact one. */
static inline bool gsq_store_changes_nothing(const gsq_store *store)
{
    return gsq_options_context(store->options)->report == GSQ_REPORT_ONLY && !store->serves_dropin;
}

/* On rank 0, each warns once at most: of keys that do nothing, and of globs that no name matched.
 */
void gsq_store_review_keys(gsq_store *store);
void gsq_store_review_globs(gsq_store *store);

/* Never GSQ_ROLLBACK_AUTO. */
gsq_rollback_mode gsq_store_rollback_mode(const gsq_store *store);

/* What the step did can no longer be undone. */
void gsq_store_end_step(gsq_store *store);

/* Brings an entry's settings up to date. */
void gsq_store_refresh(const gsq_store *store, gsq_entry *entry);

/* What a codec is told about an entry of this shape, without state. It points into the entry and
 * the shape, and holds until the entry is viewed for another codec. */
gsq_codec_view gsq_store_view(const gsq_store *store, gsq_entry *entry, const gsq_shape *shape,
                              const gsq_codec *codec);

gsq_status gsq_loss_scale_check(double scale);
void gsq_store_set_loss_scale(gsq_store *store, double scale);

/* One name, known or not, or all if NULL. */
void gsq_store_forget(gsq_store *store, const char *name);

#endif
