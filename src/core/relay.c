#include "core/relay.h"

#include "base/clock.h"

static const char activity[] = "a checkpoint";

/* Not MPI_Allgather, which would wait for a stalled rank for ever, and in silence. */
static gsq_status share_positions(gsq_relay *relay)
{
    gsq_context *ctx = relay->ctx;
    size_t bytes = (size_t)ctx->world.size * sizeof(gsq_rank_position);
    gsq_butterfly butterfly = {.transport = &ctx->transport,
                               .group = &ctx->world,
                               .tag = GSQ_TAG_CHECKPOINT,
                               .record = relay->positions,
                               .incoming = relay->positions + ctx->world.size,
                               .size = bytes,
                               .capacity = bytes,
                               .combine = gsq_combine_or};
    gsq_status status = GSQ_OK;
    gsq_progress_pause(&ctx->progress);
    while (status == GSQ_OK && gsq_butterfly_advance(&butterfly) != GSQ_FINISHED)
        status = gsq_progress_transfer(&ctx->progress, &butterfly.pending, activity);
    gsq_progress_resume(&ctx->progress);
    return status;
}

static gsq_status find_layout(gsq_relay *relay)
{
    gsq_context *ctx = relay->ctx;
    relay->layout = (gsq_job_layout){.ranks = (uint32_t)ctx->world.size,
                                     .hosts = (uint32_t)ctx->hosts.count,
                                     .local_owners = (uint32_t)ctx->hosts.local_owners,
                                     .positions = relay->positions};
    relay->positions[ctx->world.rank] = (gsq_rank_position){
        (uint32_t)ctx->hosts.leader, ctx->hosts.shared ? (uint32_t)ctx->hosts.local.rank : 0};
    return share_positions(relay);
}

gsq_status gsq_relay_open(gsq_relay *relay, gsq_context *ctx, gsq_status status,
                          const char *statement)
{
    *relay = (gsq_relay){.ctx = ctx};
    if (status == GSQ_OK) {
        relay->frame = gsq_calloc(1, sizeof *relay->frame);
        relay->positions = gsq_calloc((size_t)ctx->world.size, 2 * sizeof *relay->positions);
        status = relay->frame && relay->positions ? GSQ_OK : GSQ_ERR_MEMORY;
    }
    GSQ_TRY(gsq_context_negotiate(ctx, status, statement));
    relay->last_heartbeat = gsq_now();
    return status == GSQ_OK ? find_layout(relay) : status;
}

void gsq_relay_close(gsq_relay *relay)
{
    if (relay->ctx->progress.buffers_in_use)
        return;
    free(relay->frame);
    free(relay->positions);
}

/* Sends `outgoing`, or if that is NULL receives a frame. */
static gsq_status transfer(gsq_relay *relay, int peer, const void *outgoing, size_t size)
{
    gsq_context *ctx = relay->ctx;
    gsq_transport *transport = &ctx->transport;
    GSQ_TRY(ctx->progress.failure);
    size_t pending = 0;
    gsq_progress_pause(&ctx->progress);
    if (outgoing)
        gsq_transport_send(transport, &ctx->world, peer, GSQ_TAG_CHECKPOINT, outgoing, size,
                           &pending);
    else
        gsq_transport_receive(transport, &ctx->world, peer, GSQ_TAG_CHECKPOINT, relay->frame, size,
                              &pending);
    gsq_status status = gsq_progress_transfer(&ctx->progress, &pending, activity);
    gsq_progress_resume(&ctx->progress);
    return status;
}

gsq_status gsq_relay_send(gsq_relay *relay, int peer, const gsq_frame *frame)
{
    return transfer(relay, peer, frame, offsetof(gsq_frame, payload) + frame->label.size);
}

gsq_status gsq_relay_receive(gsq_relay *relay, int peer)
{
    return transfer(relay, peer, NULL, sizeof(gsq_frame));
}

/* The labels are static, since MPI may keep hold of one after a failure. */
gsq_status gsq_relay_say(gsq_relay *relay, int peer, gsq_frame_type word)
{
    static const gsq_frame_label labels[] = {{.type = GSQ_FRAME_WAIT},
                                             {.type = GSQ_FRAME_REQUEST},
                                             {.type = GSQ_FRAME_OVER},
                                             {.type = GSQ_FRAME_UNREADABLE}};
    return transfer(relay, peer, &labels[word - GSQ_FRAME_WAIT], sizeof *labels);
}

static gsq_status say_to_others(gsq_relay *relay, gsq_frame_type word, int except)
{
    for (int peer = 1; peer < relay->ctx->world.size; peer++)
        if (peer != except)
            GSQ_TRY(gsq_relay_say(relay, peer, word));
    return GSQ_OK;
}

gsq_status gsq_relay_say_to_all(gsq_relay *relay, gsq_frame_type word)
{
    return say_to_others(relay, word, 0);
}

gsq_status gsq_relay_heartbeat(gsq_relay *relay, int except)
{
    const gsq_watchdog *watchdog = &relay->ctx->progress.watchdog;
    double deadline = watchdog->stall;
    if (watchdog->timeout && (!deadline || watchdog->timeout < deadline))
        deadline = watchdog->timeout;
    if (!deadline || gsq_now() - relay->last_heartbeat < deadline / 4)
        return GSQ_OK;
    relay->last_heartbeat = gsq_now();
    return say_to_others(relay, GSQ_FRAME_WAIT, except);
}
