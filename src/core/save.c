/* Rank 0 writes what is common and its own values, then those of each other rank in turn. */
#include "checkpoint/file.h"
#include "core/relay.h"

typedef struct {
    gsq_relay *relay;
    gsq_chain chain;
    int sender; /* the rank whose values are being written */
} writer;

static gsq_status write_frame(void *user, const gsq_frame *frame)
{
    writer *self = user;
    GSQ_TRY(gsq_relay_heartbeat(self->relay, self->sender));
    return gsq_chain_write(&self->chain, frame);
}

/* After a failed write it still takes the rest of what the sender has. */
static gsq_status write_sender(writer *self)
{
    gsq_relay *relay = self->relay;
    gsq_status status = GSQ_OK;
    GSQ_TRY(gsq_relay_say(relay, self->sender, GSQ_FRAME_REQUEST));
    for (;;) {
        GSQ_TRY(gsq_relay_receive(relay, self->sender));
        GSQ_TRY(gsq_relay_heartbeat(relay, self->sender));
        if (relay->frame->label.type == GSQ_FRAME_OVER)
            return status;
        if (relay->frame->label.type == GSQ_FRAME_UNREADABLE)
            return GSQ_FAIL(GSQ_ERR_DEVICE, "rank %d cannot read its state from its GPU",
                            self->sender);
        if (status == GSQ_OK)
            status = gsq_chain_write(&self->chain, relay->frame);
    }
}

static gsq_status lead(gsq_relay *relay, gsq_write_fn write, void *user)
{
    const gsq_context *ctx = relay->ctx;
    writer self = {.relay = relay, .chain = {.write = write, .user = user}};
    gsq_packer packer = {.frame = relay->frame, .emit = write_frame, .user = &self};
    GSQ_TRY(gsq_pack_common(&packer, &ctx->store, &relay->layout, ctx->step));
    GSQ_TRY(gsq_pack_values(&packer, &ctx->store));
    for (self.sender = 1; self.sender < ctx->world.size; self.sender++)
        GSQ_TRY(write_sender(&self));
    return gsq_pack_end(&packer);
}

static gsq_status lead_to_file(gsq_relay *relay, const char *path)
{
    gsq_file file;
    GSQ_TRY(gsq_file_create(&file, path));
    return gsq_file_finish_writing(&file, lead(relay, gsq_file_write, &file));
}

static gsq_status send_frame(void *relay, const gsq_frame *frame)
{
    return gsq_relay_send(relay, 0, frame);
}

static gsq_status follow(gsq_relay *relay)
{
    gsq_packer packer = {.frame = relay->frame, .emit = send_frame, .user = relay};
    for (;;) {
        GSQ_TRY(gsq_relay_receive(relay, 0));
        if (relay->frame->label.type == GSQ_FRAME_OVER)
            return GSQ_OK;
        if (relay->frame->label.type == GSQ_FRAME_REQUEST) {
            bool whole = gsq_pack_values(&packer, &relay->ctx->store) == GSQ_OK;
            GSQ_TRY(gsq_relay_say(relay, 0, whole ? GSQ_FRAME_OVER : GSQ_FRAME_UNREADABLE));
        }
    }
}

/* To the callback if there is one, else to the path. */
static gsq_status save(gsq_context *ctx, gsq_status status, const char *path, gsq_write_fn write,
                       void *user)
{
    static const char statement[] = "a call to gsq_save";
    gsq_relay relay;
    status = gsq_relay_open(&relay, ctx, status, statement);
    if (status == GSQ_OK && ctx->world.rank != 0) {
        status = gsq_context_negotiate(ctx, follow(&relay), statement);
    } else if (status == GSQ_OK) {
        status = write ? lead(&relay, write, user) : lead_to_file(&relay, path);
        gsq_relay_say_to_all(&relay, GSQ_FRAME_OVER);
        status = gsq_context_negotiate(ctx, status, statement);
    }
    gsq_relay_close(&relay);
    return status;
}

gsq_status gsq_save(gsq_context *ctx, const char *path)
{
    GSQ_NEED_CONTEXT(ctx);
    return save(ctx, GSQ_OK, path, NULL, NULL);
}

gsq_status gsq_save_to(gsq_context *ctx, gsq_write_fn write, void *user)
{
    GSQ_NEED_CONTEXT(ctx);
    gsq_status status = GSQ_OK;
    if (!write && ctx->world.rank == 0)
        status = GSQ_FAIL(GSQ_ERR_ARGUMENT, "gsq_save_to got a NULL callback");
    return save(ctx, status, NULL, write, user);
}
