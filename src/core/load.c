/* Rank 0 verifies each frame and passes it to the ranks that need it. Every rank builds its state
 * beside the live one, and they swap only when all have succeeded. */
#include "checkpoint/file.h"
#include "core/relay.h"

#include <inttypes.h>

/* Saved rank s goes to rank s mod ranks and, for its codec state, to each r with r mod saved = s.
 */
static gsq_status pass_on(gsq_relay *relay, size_t saved_ranks)
{
    const gsq_frame *frame = relay->frame;
    size_t ranks = relay->layout.ranks;
    size_t stride = frame->label.type == GSQ_FRAME_VALUES ? saved_ranks : 1;
    for (size_t peer = frame->label.rank % ranks; peer < ranks; peer += stride)
        if (peer != 0)
            GSQ_TRY(gsq_relay_send(relay, (int)peer, frame));
    return gsq_relay_heartbeat(relay, 0);
}

static gsq_status lead(gsq_relay *relay, gsq_unpacker *unpacker, gsq_read_fn read, void *user)
{
    gsq_chain chain = {.read = read, .user = user};
    do {
        GSQ_TRY(gsq_chain_read(&chain, relay->frame));
        GSQ_TRY(gsq_unpack_frame(unpacker, relay->frame));
        GSQ_TRY(pass_on(relay, unpacker->ranks));
    } while (relay->frame->label.type != GSQ_FRAME_END);
    return GSQ_OK;
}

static gsq_status lead_from_file(gsq_relay *relay, gsq_unpacker *unpacker, const char *path)
{
    gsq_file file;
    GSQ_TRY(gsq_file_open(&file, path));
    return gsq_file_finish_reading(&file, lead(relay, unpacker, gsq_file_read, &file));
}

static gsq_status follow(gsq_relay *relay, gsq_unpacker *unpacker)
{
    gsq_status status = GSQ_OK;
    for (;;) {
        GSQ_TRY(gsq_relay_receive(relay, 0));
        if (relay->frame->label.type == GSQ_FRAME_OVER)
            return status;
        if (status == GSQ_OK && relay->frame->label.type != GSQ_FRAME_WAIT)
            status = gsq_unpack_frame(unpacker, relay->frame);
    }
}

/* A codec that only some ranks have would leave them with different state. */
static gsq_status conclude(gsq_context *ctx, gsq_unpacker *unpacker, gsq_status status)
{
    char statement[200] = "a load with all the checkpoint's codecs";
    if (*unpacker->first_lacking)
        snprintf(statement, sizeof statement, "a load without the codec %s (set %016" PRIx64 ")",
                 unpacker->first_lacking, unpacker->lacking_digest);
    GSQ_TRY(gsq_context_negotiate(ctx, status, statement));
    if (ctx->world.rank == 0)
        gsq_unpacker_report(unpacker);
    gsq_progress_pause(&ctx->progress);
    gsq_unpacker_commit(unpacker);
    ctx->step = unpacker->step;
    gsq_progress_resume(&ctx->progress);
    return GSQ_OK;
}

/* From the callback if there is one, else from the path. */
static gsq_status load(gsq_context *ctx, gsq_status status, const char *path, gsq_read_fn read,
                       void *user)
{
    gsq_relay relay;
    gsq_unpacker unpacker = {.store = &ctx->store, .layout = &relay.layout};
    status = gsq_relay_open(&relay, ctx, status, "a call to gsq_load");
    if (status == GSQ_OK && ctx->world.rank != 0) {
        status = conclude(ctx, &unpacker, follow(&relay, &unpacker));
    } else if (status == GSQ_OK) {
        status =
            read ? lead(&relay, &unpacker, read, user) : lead_from_file(&relay, &unpacker, path);
        gsq_relay_say_to_all(&relay, GSQ_FRAME_OVER);
        status = conclude(ctx, &unpacker, status);
    }
    gsq_unpacker_free(&unpacker);
    gsq_relay_close(&relay);
    return status;
}

gsq_status gsq_load(gsq_context *ctx, const char *path)
{
    GSQ_NEED_CONTEXT(ctx);
    return load(ctx, GSQ_OK, path, NULL, NULL);
}

gsq_status gsq_load_from(gsq_context *ctx, gsq_read_fn read, void *user)
{
    GSQ_NEED_CONTEXT(ctx);
    gsq_status status = GSQ_OK;
    if (!read && ctx->world.rank == 0)
        status = GSQ_FAIL(GSQ_ERR_ARGUMENT, "gsq_load_from got a NULL callback");
    return load(ctx, status, NULL, read, user);
}
