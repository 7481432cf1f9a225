#include "tools/quantize/slab.h"

#include "base/numbers.h"
#include "base/tensor.h"

enum { SLAB_ELEMENTS = 1 << 17 };

/* How many indices of the first axis a slab takes. Eight rows or groups pack into whole bytes. */
static size_t slab_height(const model_tensor *whole, size_t row)
{
    const gsq_scheme *scheme = &whole->scheme;
    const tensor_entry *plain = &whole->plain;
    bool grouped = scheme->per == GSQ_PER_GROUP;
    bool by_row =
        scheme->per == GSQ_PER_CHANNEL && (scheme->axis == 0 || scheme->axis == -plain->ndim);
    if (!grouped && !by_row && scheme->type != GSQ_QUANT_FP16)
        return plain->shape[0];
    size_t unit = grouped && plain->ndim == 1 ? gsq_min(scheme->group, plain->count) : 1;
    return gsq_round_up(gsq_div_up(SLAB_ELEMENTS, row), 8 * unit);
}

gsq_status slab_next(const model_tensor *whole, slab *at)
{
    const tensor_entry *plain = &whole->plain;
    at->tensor = entry_as_tensor(plain);
    at->count = plain->count;
    if (plain->ndim) {
        size_t row = plain->count / plain->shape[0];
        at->tensor.shape[0] = gsq_min(slab_height(whole, row), (plain->count - at->done) / row);
        at->count = at->tensor.shape[0] * row;
    }
    size_t size = gsq_dtype_size(at->tensor.dtype);
    at->plain = (file_span){plain->offset + at->done * size, at->count * size};
    for (int part = 0; part < PARTS; part++)
        at->parts[part].offset =
            at->done ? at->parts[part].offset + at->parts[part].bytes : whole->parts[part].offset;
    at->done += at->count;
    return parts_measure(&at->tensor, at->count, &whole->scheme, at->parts);
}

/* The library holds two copies of a scale and a zero point as floats. */
uint64_t slab_memory(const slab *at)
{
    return at->plain.bytes + at->parts[PART_CODES].bytes + 5 * at->parts[PART_SCALES].bytes +
           2 * at->parts[PART_ZERO_POINTS].bytes;
}
