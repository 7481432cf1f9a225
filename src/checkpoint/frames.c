#include "checkpoint/frames.h"

#include "message/fields.h"

#include <inttypes.h>

enum { MAGIC_BYTES = 8, PREAMBLE_BYTES = 16, LABEL_BYTES = 12, HEADER_BYTES = 16 };

/* The line ends and the high bit show a transfer in text mode, as in PNG. */
static const char magic[] = "\x89GSQC\r\n\x1a";

static gsq_status put(gsq_chain *chain, const void *data, size_t size)
{
    if (size && chain->write(chain->user, data, size) != 0)
        return GSQ_FAIL(GSQ_ERR_IO, "writing the checkpoint failed after %" PRIu64 " bytes",
                        chain->position);
    chain->position += size;
    return GSQ_OK;
}

static gsq_status write_preamble(gsq_chain *chain)
{
    unsigned char bytes[PREAMBLE_BYTES];
    gsq_writer out = {bytes, 0};
    gsq_put_bytes(&out, magic, MAGIC_BYTES);
    gsq_put_number(&out, GSQ_CHECKPOINT_VERSION, 4);
    gsq_put_number(&out, 0, 4);
    return put(chain, bytes, sizeof bytes);
}

gsq_status gsq_chain_write(gsq_chain *chain, const gsq_frame *frame)
{
    if (chain->position == 0)
        GSQ_TRY(write_preamble(chain));
    unsigned char header[HEADER_BYTES];
    gsq_writer out = {header, 0};
    gsq_put_number(&out, frame->label.type, 4);
    gsq_put_number(&out, frame->label.rank, 4);
    gsq_put_number(&out, frame->label.size, 4);
    uint64_t seed = gsq_hash(header, LABEL_BYTES, chain->checksum);
    gsq_put_number(&out, seed, 4);
    chain->checksum = gsq_hash(frame->payload, frame->label.size, seed);
    GSQ_TRY(put(chain, header, sizeof header));
    GSQ_TRY(put(chain, frame->payload, frame->label.size));
    return put(chain, &chain->checksum, sizeof chain->checksum);
}

static gsq_status get(gsq_chain *chain, void *data, size_t size)
{
    if (size && chain->read(chain->user, data, size) != 0)
        return GSQ_FAIL(GSQ_ERR_FORMAT,
                        "the checkpoint is cut off, or cannot be read, before byte %" PRIu64,
                        chain->position + size);
    chain->position += size;
    return GSQ_OK;
}

static gsq_status read_preamble(gsq_chain *chain)
{
    unsigned char bytes[PREAMBLE_BYTES];
    GSQ_TRY(get(chain, bytes, MAGIC_BYTES));
    if (memcmp(bytes, magic, MAGIC_BYTES) != 0)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "this is not a gradsqueeze checkpoint");
    gsq_reader in = {.data = bytes, .left = PREAMBLE_BYTES - MAGIC_BYTES};
    GSQ_TRY(get(chain, bytes, in.left));
    uint64_t version = gsq_get_number(&in, 4), reserved = gsq_get_number(&in, 4);
    if (version > GSQ_CHECKPOINT_VERSION)
        return GSQ_FAIL(GSQ_ERR_FORMAT,
                        "the checkpoint has format version %" PRIu64
                        ", from a later release; this one reads version %d",
                        version, GSQ_CHECKPOINT_VERSION);
    if (version == 0 || reserved)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "the checkpoint is damaged: its preamble is not valid");
    return GSQ_OK;
}

static gsq_status damaged(uint64_t position, const char *fault)
{
    return GSQ_FAIL(GSQ_ERR_FORMAT, "the checkpoint is damaged: the frame at byte %" PRIu64 " %s",
                    position, fault);
}

/* The header has its own check, so that a damaged size never reads into the caller's own data. */
gsq_status gsq_chain_read(gsq_chain *chain, gsq_frame *frame)
{
    if (chain->position == 0)
        GSQ_TRY(read_preamble(chain));
    uint64_t start = chain->position, stored;
    unsigned char header[HEADER_BYTES];
    GSQ_TRY(get(chain, header, sizeof header));
    gsq_reader in = {.data = header, .left = sizeof header};
    gsq_frame_label *label = &frame->label;
    label->type = (uint32_t)gsq_get_number(&in, 4);
    label->rank = (uint32_t)gsq_get_number(&in, 4);
    label->size = (uint32_t)gsq_get_number(&in, 4);
    uint64_t seed = gsq_hash(header, LABEL_BYTES, chain->checksum);
    if (gsq_get_number(&in, 4) != (uint32_t)seed)
        return damaged(start, "has a wrong checksum");
    if (label->type < GSQ_FRAME_HEAD || label->type > GSQ_FRAME_END ||
        label->size > GSQ_FRAME_BYTES)
        return damaged(start, "has an unknown type or too large a size");

    GSQ_TRY(get(chain, frame->payload, label->size));
    GSQ_TRY(get(chain, &stored, sizeof stored));
    chain->checksum = gsq_hash(frame->payload, label->size, seed);
    return stored == chain->checksum ? GSQ_OK : damaged(start, "has a wrong checksum");
}
