#ifndef GSQ_QUANT_QTENSOR_H
#define GSQ_QUANT_QTENSOR_H

#include "quant/mapping.h"

struct gsq_qtensor {
    gsq_mapping mapping;
    gsq_tensor original; /* owns its name */
    size_t count;
    uint8_t *codes, *zero_points;
    size_t code_bytes, zero_point_bytes;
};

/* With a copy of the mapping, and codes still to be written. */
gsq_status gsq_qtensor_alloc(const gsq_tensor *original, size_t count, const gsq_mapping *mapping,
                             gsq_qtensor **quantized);

/* Rounds to nearest. */
gsq_status gsq_qtensor_encode(const gsq_source *source, const gsq_mapping *mapping,
                              gsq_qtensor **quantized);

/* One of the tiles of GSQ_EACH_TILE, saturating at the limit of the type of `like`. */
void gsq_qtensor_decode(const gsq_qtensor *quantized, const gsq_source *like, size_t at, size_t n,
                        float *out);

size_t gsq_qtensor_bytes(const gsq_qtensor *quantized);

static inline double gsq_size_ratio(uint64_t original, uint64_t bytes)
{
    return original ? (double)original / (double)bytes : 1;
}

#endif
