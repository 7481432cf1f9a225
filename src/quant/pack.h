/* Codes of 1 to 16 bits without padding, lowest bit first. Unpacked, a code takes one byte up to
 * 8 bits and two beyond. */
#ifndef GSQ_QUANT_PACK_H
#define GSQ_QUANT_PACK_H

#include "base/numbers.h"

#include <stdbool.h>

static inline size_t gsq_packed_bytes(size_t n, int bits)
{
    return gsq_div_up(n * (size_t)bits, 8);
}

static inline void gsq_set_unpacked(void *codes, int bits, size_t index, int32_t code)
{
    if (bits > 8)
        ((uint16_t *)codes)[index] = (uint16_t)code;
    else
        ((uint8_t *)codes)[index] = (uint8_t)code;
}

void gsq_pack(size_t n, const void *codes, int bits, uint8_t *packed);
void gsq_unpack(size_t n, const uint8_t *packed, int bits, bool is_signed, void *codes);

#endif
