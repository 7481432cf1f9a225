#include "message/envelope.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/tensor.h"
#include "codecs/descriptor.h"
#include "codecs/registry.h"
#include "gpu/driver.h"
#include "kernels/checksum.h"

#include <inttypes.h>

enum { MAGIC_BYTES = 4, CHECKSUM_BYTES = 8 };
enum { IS_NAMED = 1, IS_NONFINITE = 2, KNOWN_FLAGS = 3 };

static const char magic[] = "GSQM";

static void put_header(gsq_writer *out, const gsq_transaction *txn, size_t size)
{
    const gsq_item *item = &txn->item;
    gsq_put_bytes(out, magic, MAGIC_BYTES);
    gsq_put_number(out, GSQ_MESSAGE_VERSION, 2);
    gsq_put_number(out, item->buffers.dtype, 1);
    gsq_put_number(out, (txn->entry ? IS_NAMED : 0) | (item->outcome.nonfinite ? IS_NONFINITE : 0),
                   1);
    gsq_put_number(out, size, 8);
    gsq_put_number(out, item->view.step, 8);
    gsq_put_number(out, item->view.shared_seed, 8);
    gsq_put_text(out, txn->entry ? txn->entry->name : "");
    gsq_put_shape(out, &txn->shape);
    gsq_put_text(out, item->codec->name);
    gsq_put_number(out, item->codec->version, 4);
    gsq_put_number(out, item->codec->option_count, 1);
    for (size_t i = 0; i < item->codec->option_count; i++) {
        gsq_put_text(out, gsq_codec_key(item->codec, i).name);
        gsq_put_real(out, item->view.options[i]);
    }
}

size_t gsq_envelope_header_size(const gsq_transaction *txn)
{
    gsq_writer measured = {0};
    put_header(&measured, txn, 0);
    return measured.size;
}

size_t gsq_envelope_size(const gsq_transaction *txn, size_t payload_size)
{
    return gsq_envelope_header_size(txn) + payload_size + CHECKSUM_BYTES;
}

size_t gsq_envelope_seal(const gsq_transaction *txn, void *message, size_t payload_size)
{
    gsq_writer out = {message, 0};
    put_header(&out, txn, gsq_envelope_size(txn, payload_size));
    out.size += payload_size;
    gsq_put_number(&out, gsq_checksum(message, out.size), CHECKSUM_BYTES);
    return out.size;
}

/* Reads the first 16 bytes, and takes the checksum off the end. */
static gsq_status verify(gsq_reader *in, uint64_t *dtype, uint64_t *flags)
{
    const unsigned char *message = in->data;
    size_t size = in->left;
    if (memcmp(message, magic, gsq_min(size, MAGIC_BYTES)) != 0)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "this is not a gradsqueeze message");
    gsq_get_bytes(in, MAGIC_BYTES);
    uint64_t version = gsq_get_number(in, 2);
    if (version > GSQ_MESSAGE_VERSION)
        return GSQ_FAIL(GSQ_ERR_FORMAT,
                        "the message has format version %" PRIu64
                        ", from a later release; this one reads version %d",
                        version, GSQ_MESSAGE_VERSION);
    *dtype = gsq_get_number(in, 1);
    *flags = gsq_get_number(in, 1);
    uint64_t stated = gsq_get_number(in, 8), checksum;
    if (in->left < CHECKSUM_BYTES)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "the message is cut off after %zu bytes", size);
    if (stated != size)
        return GSQ_FAIL(GSQ_ERR_FORMAT,
                        "the message is %s: it has %zu bytes, and its header says %" PRIu64,
                        size < stated ? "cut off" : "too long", size, stated);
    in->left -= CHECKSUM_BYTES;
    memcpy(&checksum, in->data + in->left, CHECKSUM_BYTES);
    if (version == 0 || checksum != gsq_checksum(message, size - CHECKSUM_BYTES))
        return GSQ_FAIL(GSQ_ERR_FORMAT, "the message is damaged: its checksum is wrong");
    return GSQ_OK;
}

gsq_status gsq_envelope_open(gsq_envelope *envelope, const void *message, size_t size)
{
    if (!message)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the message is NULL");
    GSQ_TRY(gsq_need_cpu_access(message, "the message"));
    gsq_reader in = {.data = message, .left = size};
    uint64_t dtype, flags;
    GSQ_TRY(verify(&in, &dtype, &flags));
    *envelope = (gsq_envelope){.dtype = (gsq_dtype)dtype, .nonfinite = flags & IS_NONFINITE};
    envelope->step = gsq_get_number(&in, 8);
    envelope->seed = gsq_get_number(&in, 8);
    const char *name = gsq_get_text(&in);
    envelope->name = flags & IS_NAMED ? name : NULL;
    bool has_shape = gsq_get_shape(&in, &envelope->shape);
    envelope->codec = gsq_get_text(&in);
    envelope->codec_version = (uint32_t)gsq_get_number(&in, 4);
    uint64_t option_count = gsq_get_number(&in, 1);
    envelope->options = in;
    for (size_t i = 0; i < option_count; i++) {
        gsq_get_text(&in);
        gsq_get_real(&in);
    }
    envelope->options.left -= in.left;
    envelope->payload = in;
    if (in.overrun || !has_shape || !gsq_dtype_size(envelope->dtype) || flags > KNOWN_FLAGS ||
        (envelope->nonfinite && in.left))
        return GSQ_FAIL(GSQ_ERR_FORMAT, "the message is damaged: its header is not valid");
    return GSQ_OK;
}

/* False if the codec has no such option, or the value is out of its range. */
static bool set_option(const gsq_codec *codec, const char *name, double value, double *values)
{
    size_t index;
    if (!gsq_codec_has_key(codec, name, &index))
        return false;
    gsq_key key = gsq_codec_key(codec, index);
    values[index] = value;
    return gsq_value_is_valid(&key, value);
}

gsq_status gsq_envelope_codec(const gsq_envelope *envelope, const gsq_codec **found,
                              double values[GSQ_CODEC_MAX_OPTIONS])
{
    const gsq_codec *codec = *found = gsq_codec_find(envelope->codec);
    if (!codec)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "the message needs the codec '%.40s'; register it first",
                        envelope->codec);
    if (!gsq_codec_reads(codec, envelope->codec_version))
        return GSQ_FAIL(GSQ_ERR_FORMAT,
                        "the message needs version %" PRIu32 " of the codec '%s', not %" PRIu32,
                        envelope->codec_version, codec->name, codec->version);
    gsq_codec_defaults(codec, values);
    for (gsq_reader in = envelope->options; in.left;) {
        const char *name = gsq_get_text(&in);
        double value = gsq_get_real(&in);
        if (!set_option(codec, name, value, values))
            return GSQ_FAIL(GSQ_ERR_FORMAT, "the message has %.40s=%g, which '%s' does not take",
                            name, value, codec->name);
    }
    return GSQ_OK;
}
