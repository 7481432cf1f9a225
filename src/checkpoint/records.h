/* Between a store and the records in a checkpoint's frames. Neither direction calls MPI. */
#ifndef GSQ_CHECKPOINT_RECORDS_H
#define GSQ_CHECKPOINT_RECORDS_H

#include "checkpoint/frames.h"
#include "state/store.h"

enum { GSQ_SAVED_OPTIONS_LIMIT = 16 << 20 };

enum { GSQ_SAVED_RESIDUAL, GSQ_SAVED_VELOCITY, GSQ_SAVED_CODEC_STATE, GSQ_SAVED_ARRAYS };

/* A name's flags. */
enum {
    GSQ_HAS_RESIDUAL = 1,
    GSQ_HAS_VELOCITY = 2,
    GSQ_IS_SPREAD = 4,
    GSQ_IS_AVERAGED = 8,
    GSQ_KNOWN_FLAGS = 15
};

/* A host is known by its lowest rank. */
typedef struct {
    uint32_t host, local_rank;
} gsq_rank_position;

typedef struct {
    uint32_t ranks, hosts, local_owners;
    const gsq_rank_position *positions; /* of each rank */
} gsq_job_layout;

/* One of the GSQ_SAVED_ARRAYS, or NULL, and the bytes it has if it exists. */
static inline unsigned char *gsq_saved_array(const gsq_entry *entry, size_t which, size_t *bytes)
{
    const gsq_state *state = &entry->state;
    void *arrays[GSQ_SAVED_ARRAYS] = {state->residual, state->velocity, state->codec_state};
    *bytes = which == GSQ_SAVED_CODEC_STATE ? state->codec_state_size
                                            : entry->shape.count * sizeof(float);
    return arrays[which];
}

/* ---- Packing ---- */

/* Fills `frame` again and again, and hands it to `emit`. After a failure it emits no more. */
typedef struct {
    gsq_frame *frame;
    gsq_status (*emit)(void *user, const gsq_frame *frame);
    void *user;
    gsq_status status;
} gsq_packer;

/* All that is equal on all ranks. */
gsq_status gsq_pack_common(gsq_packer *packer, const gsq_store *store, const gsq_job_layout *layout,
                           uint64_t step);
gsq_status gsq_pack_values(gsq_packer *packer, const gsq_store *store);
gsq_status gsq_pack_end(gsq_packer *packer);

/* ---- Unpacking ---- */

/* Builds one rank's state beside the live one. Starts with the first two set, and otherwise zero.
 */
typedef struct {
    gsq_store *store;
    const gsq_job_layout *layout;

    gsq_frame_label last;
    uint64_t step, name_count;
    double loss_scale;
    uint32_t ranks, hosts; /* that saved it */
    uint32_t positions_seen;
    bool moved; /* the layout is another one */
    char *options;
    size_t options_size, options_seen;
    gsq_table table;
    struct gsq_saved_name *names;
    /* The saved codecs that this process lacks, or has in another version. */
    char first_lacking[64];
    uint64_t lacking_digest;
} gsq_unpacker;

/* Takes the next frame. Values that this rank has no use for may be left out. */
gsq_status gsq_unpack_frame(gsq_unpacker *unpacker, const gsq_frame *frame);

/* After the last frame: warns of other options and of codecs that are lacking. */
void gsq_unpacker_report(gsq_unpacker *unpacker);

/* After the last frame: replaces the store's state. */
void gsq_unpacker_commit(gsq_unpacker *unpacker);
void gsq_unpacker_free(gsq_unpacker *unpacker);

#endif
