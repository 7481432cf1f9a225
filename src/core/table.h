/* Everything that belongs to a tensor's name. No MPI. */
#ifndef GSQ_CORE_TABLE_H
#define GSQ_CORE_TABLE_H

#include "base/hash.h"
#include "core/adaptive.h"
#include "core/state.h"
#include "core/tuner.h"
#include "options/options.h"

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
} gsq_tally;

/* What an entry, or all of them, take. */
typedef struct {
    size_t state;  /* bytes of values that this rank holds */
    size_t memory; /* with the entry, its name, and pages that hold other lanes' values */
} gsq_usage;

typedef struct {
    gsq_shape shape;
    gsq_state state;
    gsq_usage usage; /* as counted in the table's total */
    gsq_tally tally;
    const gsq_codec *last_codec; /* NULL until a step or a load has completed */
    bool in_gpu_memory;          /* the tensor, in its last step */
    const char *staged_because;  /* NULL unless that step took it through host memory */
    gsq_adaptive adaptive;
    gsq_tuner tuner;

    /* Worked out from the name and the options, and kept while `generation` is the store's. */
    uint64_t generation, key;
    gsq_tensor_settings settings;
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

/* Recounts an entry's memory, of whose arrays this rank touches one part in `parts`. */
void gsq_table_account(gsq_table *table, gsq_entry *entry, size_t parts);

/* What the entry would take with so many arrays of `count` floats, and a codec's state. */
gsq_usage gsq_entry_usage(const gsq_entry *entry, size_t arrays, size_t count, size_t parts,
                          size_t codec_bytes);

#endif
