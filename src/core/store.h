/* Options and the state that they govern: the part of a context that needs no MPI. */
#ifndef GSQ_CORE_STORE_H
#define GSQ_CORE_STORE_H

#include "core/table.h"

typedef struct {
    gsq_options *options;
    uint64_t generation; /* counts the sets of options */
    gsq_table table;
    double loss_scale;
    uint64_t call;    /* counts the calls */
    size_t max_state; /* bytes */
    int rank;         /* seeds what must differ between ranks */
    /* Added to each name's step where that seeds random numbers. A caller whose names may start
     * afresh at any time changes it with every call, alike on all ranks, so they do not repeat. */
    uint64_t step_offset;
    size_t cache_bytes;
    uint64_t nonfinite, shape_changes; /* of all names, forgotten ones included */
} gsq_store;

/* Takes over the options. `default_max_state` applies unless they set a limit. */
void gsq_store_init(gsq_store *store, gsq_options *options, size_t default_max_state);
void gsq_store_free(gsq_store *store);
void gsq_store_replace_options(gsq_store *store, gsq_options *options);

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
