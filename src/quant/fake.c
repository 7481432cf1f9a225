/* Fake quantisation, and its straight-through gradient (Bengio et al., 2013). */
#include "quant/mapping.h"

static void snap_halves(const gsq_source *source, size_t n, const float *in, float *out,
                        uint8_t *mask)
{
    gsq_source_round(source, GSQ_F16, n, in, out);
    if (mask)
        memset(mask, 1, n);
}

gsq_status gsq_mapping_snap(const gsq_mapping *mapping, const gsq_source *source, void *out,
                            uint8_t *mask)
{
    GSQ_QUANT_NEED(out || !source->count, "out is NULL");
    GSQ_TRY(gsq_mapping_check_values(mapping, source));
    float scratch[GSQ_TILE];
    for (size_t at = 0, n; (n = gsq_min(GSQ_TILE, source->count - at)) > 0; at += n) {
        float *target = gsq_source_target(source, out, at, scratch);
        uint8_t *kept = mask ? mask + at : NULL;
        if (mapping->scheme.type == GSQ_QUANT_FP16) {
            snap_halves(source, n, gsq_source_read(source, at, n, scratch), target, kept);
        } else {
            gsq_quant_grid grid = gsq_mapping_grid(mapping, at, &n);
            grid.limit = gsq_source_limit(source);
            source->quant->snap(n, gsq_source_read(source, at, n, scratch), &grid, target, kept);
        }
        gsq_source_write(source, out, at, n, target);
    }
    return GSQ_OK;
}

static gsq_status fake_quantize(const gsq_source *source, const gsq_scheme *scheme,
                                const gsq_qparam *params, size_t count, void *out, uint8_t *mask)
{
    gsq_mapping mapping;
    GSQ_TRY(gsq_mapping_make(source, scheme, params, count, &mapping));
    gsq_status status = gsq_mapping_snap(&mapping, source, out, mask);
    gsq_mapping_free(&mapping);
    return status;
}

gsq_status gsq_fake_quantize(const gsq_tensor *tensor, const gsq_scheme *scheme,
                             const gsq_qparam *params, size_t count, void *out, uint8_t *mask)
{
    gsq_source source;
    GSQ_TRY(gsq_source_open(tensor, &source));
    GSQ_QUANT_RETURN(fake_quantize(&source, scheme, params, count, out, mask));
}

gsq_status gsq_fake_quantize_backward(const gsq_tensor *gradient, const uint8_t *mask)
{
    gsq_source source;
    GSQ_TRY(gsq_source_open(gradient, &source));
    GSQ_QUANT_NEED(mask || !source.count, "mask is NULL");
    const uint8_t *clipped;
    for (size_t at = 0; at < source.count && (clipped = memchr(mask + at, 0, source.count - at));
         at++) {
        at = (size_t)(clipped - mask);
        gsq_source_zero(&source, at);
    }
    return GSQ_OK;
}
