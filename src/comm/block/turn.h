/* A turn: the pieces of one stage that the threads work on between two polls of the wire. */
#ifndef GSQ_COMM_BLOCK_TURN_H
#define GSQ_COMM_BLOCK_TURN_H

#include "comm/block/pipeline.h"

typedef struct {
    gsq_piece_task task;
    size_t batch_count, pieces;
    gsq_batch batches[GSQ_MAX_WINDOW]; /* of consecutive rounds */
} gsq_turn;

/* Most turns of a waiting rank stay empty, so this leaves the batches alone. */
static inline void gsq_turn_start(gsq_turn *t, gsq_piece_task task)
{
    t->task = task;
    t->batch_count = t->pieces = 0;
}

bool gsq_turn_has_room(const gsq_stream *stream, const gsq_turn *t);
void gsq_turn_add(gsq_turn *t, const gsq_stream *stream, gsq_round *round, int level, size_t first,
                  size_t end);

/* Adds the next pieces of rounds [from, to), as far as the port is ready for them. */
void gsq_turn_add_ready(gsq_turn *t, gsq_stream *stream, size_t from, size_t to,
                        gsq_port_test ready);

/* Works all pieces, and shares the time among their items. */
void gsq_turn_run(const gsq_stream *stream, gsq_turn *t, gsq_activity activity);

/* After a turn of ready pieces. Returns whether this batch took its round through the stage. */
bool gsq_batch_close(const gsq_pipeline *p, const gsq_batch *batch);

#endif
