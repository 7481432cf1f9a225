/* Frames between rank 0, which alone touches the checkpoint, and the other ranks.
 *
 * Rank 0 leads and the others follow until it says GSQ_FRAME_OVER. A rank that fails keeps to that
 * protocol, and the negotiation at the end tells everyone. */
#ifndef GSQ_CORE_RELAY_H
#define GSQ_CORE_RELAY_H

#include "checkpoint/records.h"
#include "core/request.h"

typedef struct {
    gsq_context *ctx;
    gsq_frame *frame;
    gsq_rank_position *positions; /* of each rank, then room for as many again */
    gsq_job_layout layout;
    double last_heartbeat; /* when the ranks last heard that rank 0 is at work */
} gsq_relay;

/* Collective, and takes the arguments of gsq_context_negotiate. Close it whatever it returns. */
gsq_status gsq_relay_open(gsq_relay *relay, gsq_context *ctx, gsq_status status,
                          const char *statement);
void gsq_relay_close(gsq_relay *relay);

/* These wait, and fail only if the context has broken down. */
gsq_status gsq_relay_send(gsq_relay *relay, int peer, const gsq_frame *frame);
gsq_status gsq_relay_receive(gsq_relay *relay, int peer);
gsq_status gsq_relay_say(gsq_relay *relay, int peer, gsq_frame_type word);
gsq_status gsq_relay_say_to_all(gsq_relay *relay, gsq_frame_type word);

/* For rank 0, between frames: keeps the ranks that have long to wait from reporting a stall. */
gsq_status gsq_relay_heartbeat(gsq_relay *relay, int except);

#endif
