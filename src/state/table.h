/* Everything that belongs to a tensor's name. No MPI. */
#ifndef GSQ_STATE_TABLE_H
#define GSQ_STATE_TABLE_H

#include "base/hash.h"
#include "options/options.h"
#include "state/policy_state.h"
#include "state/state.h"

/* A count without a shape is one dimension, and `flat`. */
typedef struct {
    size_t count;
    int ndim;
    size_t dims[GSQ_MAX_DIMS];
    bool flat;
} gsq_shape;

typedef struct {
    uint64_t calls, input_bytes, sent_bytes, plain_bytes, nonfinite, shape_changes;
    double seconds;
    double error_squares, exact_squares; /* over sampled results */
} gsq_counters;

/* What an entry, or all of them, take. */
typedef struct {
    size_t state;  /* bytes of values that this rank holds */
    size_t memory; /* with the entry, its name, and pages that hold other local owners' values */
    size_t copy;   /* as `state`, of the snapshot; `memory` includes it */
} gsq_usage;

/* What a step changes in an entry, but for the counts of what was done. */
typedef struct {
    gsq_shape shape;
    gsq_state state;
    size_t parts;
    const gsq_codec *last_codec;
    gsq_adaptive adaptive;
    gsq_rungs within_budget;
    double error_squares, exact_squares;
} gsq_snapshot;

typedef struct {
    gsq_shape shape;
    gsq_state state;
    size_t parts;    /* of its arrays, of which this rank touches one */
    gsq_usage usage; /* as counted in the table's total */
    gsq_counters counters;
    const gsq_codec *last_codec; /* NULL until a step or a load has completed */
    bool in_gpu_memory;          /* the tensor, in its last step */
    const char *staged_because;  /* NULL unless that step took it through host memory */
    gsq_adaptive adaptive;
    gsq_tuner tuner;

    /* If `restorable`, the entry before the step `step_id`. Otherwise its arrays are spare. */
    gsq_snapshot before;
    uint64_t step_id;
    bool restorable;
    unsigned nonfinite_run; /* its latest reductions with Inf or NaN, up to a limit */

    /* Worked out from the name and the options, and kept while `generation` is the store's. */
    uint64_t generation, key;
    gsq_tensor_settings settings;
    bool settings_checked;
    const gsq_codec *values_codec;
    double values[GSQ_CODEC_MAX_OPTIONS];

    uint64_t call; /* the last one that named it */
    UT_hash_handle hh;
    char name[];
} gsq_entry;

typedef struct {
    gsq_entry *head; /* in order of first use; hh.next is the next */
    gsq_usage usage;
    /* Where gsq_table_at last stood, so that listing all names takes linear time. */
    gsq_entry *cursor;
    size_t cursor_index;
} gsq_table;

gsq_entry *gsq_table_find(const gsq_table *table, const char *name);
gsq_entry *gsq_table_at(gsq_table *table, size_t index);
size_t gsq_table_size(const gsq_table *table);

/* Adds an empty entry for a name that has none. */
gsq_status gsq_table_add(gsq_table *table, const char *name, gsq_entry **entry);
void gsq_table_remove(gsq_table *table, gsq_entry *entry);
void gsq_table_clear(gsq_table *table);

/* Makes a snapshot that shares the entry's arrays. The last one must have been dropped. */
void gsq_entry_take_snapshot(gsq_entry *entry);
/* Frees its arrays, except those that `kept` has. */
void gsq_entry_drop_snapshot(gsq_entry *entry, const gsq_state *kept);
void gsq_entry_swap_snapshot(gsq_entry *entry);

/* Recounts an entry's memory, of whose arrays this rank touches one part in `parts`. */
void gsq_table_account(gsq_table *table, gsq_entry *entry, size_t parts);

/* What the entry would take with so many arrays of `count` floats, and a codec's state. */
gsq_usage gsq_entry_usage(const gsq_entry *entry, size_t arrays, size_t count, size_t parts,
                          size_t codec_bytes);

#endif
