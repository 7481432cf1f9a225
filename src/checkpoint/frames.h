/* A checkpoint is a preamble and a chain of checksummed frames, each of which holds whole records.
 * So it streams in bounded memory, and no byte is interpreted before it is verified.
 * docs/checkpoints.md gives the format. */
#ifndef GSQ_CHECKPOINT_FRAMES_H
#define GSQ_CHECKPOINT_FRAMES_H

#include "base/error.h"

#include <gradsqueeze/types.h>

enum { GSQ_CHECKPOINT_VERSION = 1, GSQ_FRAME_BYTES = 1 << 20 };

typedef enum {
    /* In a checkpoint, in this order. */
    GSQ_FRAME_HEAD = 1,
    GSQ_FRAME_OPTIONS,
    GSQ_FRAME_LAYOUT,
    GSQ_FRAME_NAMES,
    GSQ_FRAME_VALUES,
    GSQ_FRAME_END,
    /* Only between ranks. */
    GSQ_FRAME_WAIT,
    GSQ_FRAME_REQUEST,
    GSQ_FRAME_OVER,
    GSQ_FRAME_UNREADABLE /* in place of the rest of a rank's values */
} gsq_frame_type;

typedef struct {
    uint32_t type;
    uint32_t rank; /* whose values these are; else 0 */
    uint32_t size;
} gsq_frame_label;

typedef struct {
    gsq_frame_label label;
    unsigned char payload[GSQ_FRAME_BYTES];
} gsq_frame;

/* Starts with one of the callbacks and `user`, and otherwise zero. */
typedef struct {
    gsq_write_fn write;
    gsq_read_fn read;
    void *user;
    uint64_t position, checksum;
} gsq_chain;

/* The first call also writes, or checks, the preamble. */
gsq_status gsq_chain_write(gsq_chain *chain, const gsq_frame *frame);
gsq_status gsq_chain_read(gsq_chain *chain, gsq_frame *frame);

#endif
