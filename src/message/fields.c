#include "message/fields.h"

#include "base/numbers.h"
#include "base/tensor.h"

void gsq_put_bytes(gsq_writer *out, const void *bytes, size_t size)
{
    if (out->data && size)
        memcpy(out->data + out->size, bytes, size);
    out->size += size;
}

void gsq_put_number(gsq_writer *out, uint64_t value, size_t width)
{
    gsq_put_bytes(out, &value, width);
}

void gsq_put_real(gsq_writer *out, double value)
{
    gsq_put_bytes(out, &value, sizeof value);
}

void gsq_put_text(gsq_writer *out, const char *text)
{
    gsq_put_bytes(out, text, strlen(text) + 1);
}

void gsq_put_shape(gsq_writer *out, const gsq_shape *shape)
{
    gsq_put_number(out, (uint64_t)shape->ndim, 1);
    gsq_put_number(out, shape->flat, 1);
    for (int i = 0; i < shape->ndim; i++)
        gsq_put_number(out, shape->dims[i], 8);
}

const void *gsq_get_bytes(gsq_reader *in, size_t size)
{
    if (in->overrun || size > in->left) {
        *in = (gsq_reader){.data = in->data, .overrun = true};
        return NULL;
    }
    in->data += size;
    in->left -= size;
    return in->data - size;
}

uint64_t gsq_get_number(gsq_reader *in, size_t width)
{
    uint64_t value = 0;
    const void *bytes = gsq_get_bytes(in, width);
    if (bytes)
        memcpy(&value, bytes, width);
    return value;
}

double gsq_get_real(gsq_reader *in)
{
    uint64_t bits = gsq_get_number(in, sizeof bits);
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

const char *gsq_get_text(gsq_reader *in)
{
    const unsigned char *end = memchr(in->data, 0, gsq_min(in->left, GSQ_MAX_NAME + 1));
    return gsq_get_bytes(in, end ? (size_t)(end - in->data) + 1 : SIZE_MAX);
}

bool gsq_get_shape(gsq_reader *in, gsq_shape *shape)
{
    uint64_t ndim = gsq_get_number(in, 1), flat = gsq_get_number(in, 1);
    if (ndim > GSQ_MAX_DIMS || flat > 1 || (flat && ndim != 1))
        return false;
    *shape = (gsq_shape){.ndim = (int)ndim, .flat = flat};
    gsq_tensor tensor = {.data = shape, .ndim = shape->ndim};
    for (size_t i = 0; i < ndim; i++)
        shape->dims[i] = tensor.shape[i] = gsq_get_number(in, 8);
    return !in->overrun && gsq_tensor_check(&tensor, &shape->count) == GSQ_OK;
}
