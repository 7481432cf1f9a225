/* Reading messages, which takes no state. */
#include "base/error.h"
#include "base/numbers.h"
#include "base/tensor.h"
#include "gpu/driver.h"
#include "message/envelope.h"
#include "message/payload.h"

#include <gradsqueeze/message.h>

enum { ASSUMED_CACHE_BYTES = 256 << 10 };

gsq_status gsq_message_inspect(const void *message, size_t size, gsq_message_info *info)
{
    if (!info || info->size < sizeof info->size)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "gsq_message_inspect needs a struct whose size is set");
    gsq_envelope envelope;
    GSQ_TRY(gsq_envelope_open(&envelope, message, size));
    gsq_message_info found = {.size = info->size,
                              .name = envelope.name,
                              .dtype = envelope.dtype,
                              .ndim = envelope.shape.ndim,
                              .count = envelope.shape.count,
                              .codec = envelope.codec,
                              .codec_version = envelope.codec_version,
                              .nonfinite = envelope.nonfinite,
                              .step = envelope.step};
    memcpy(found.shape, envelope.shape.dims, sizeof found.shape);
    memcpy(info, &found, gsq_min(info->size, sizeof found));
    return GSQ_OK;
}

gsq_status gsq_decompress(const void *message, size_t size, void *data, size_t count,
                          gsq_dtype dtype)
{
    gsq_envelope envelope;
    GSQ_TRY(gsq_envelope_open(&envelope, message, size));
    gsq_tensor output = {
        .name = envelope.name, .data = data, .dtype = dtype, .ndim = 1, .shape = {count}};
    GSQ_TRY(gsq_tensor_check(&output, &count));
    GSQ_TRY(gsq_need_cpu_access(data, "the output"));
    if (count != envelope.shape.count)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the message has %zu elements, and the output has %zu",
                        envelope.shape.count, count);
    GSQ_TRY(gsq_payload_check_apart(message, size, data, count, dtype));

    double options[GSQ_CODEC_MAX_OPTIONS];
    gsq_item item = gsq_item_exact(data, count);
    GSQ_TRY(gsq_envelope_codec(&envelope, &item.codec, options));
    item.buffers.dtype = dtype;
    item.outcome.nonfinite = envelope.nonfinite;
    item.view.options = options;
    item.view.ndim = envelope.shape.flat ? 0 : envelope.shape.ndim;
    item.view.shape = envelope.shape.dims;
    if (envelope.codec_version == item.codec->version) /* earlier ones knew no rows */
        item.view.row_width = gsq_row_width(count, item.view.ndim, item.view.shape);
    item.view.step = envelope.step;
    item.view.shared_seed = envelope.seed;
    item.view.simd = gsq_simd_best();
    item.view.cache_bytes = ASSUMED_CACHE_BYTES;

    uint64_t mode = gsq_fp_enter();
    gsq_status status =
        gsq_payload_decode(&item, envelope.dtype, envelope.payload.data, envelope.payload.left);
    gsq_fp_leave(mode);
    return status;
}
