#include "quant/pack.h"

#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "packed codes are little-endian, and are read in place"
#endif

/* Eight narrow codes fill a word. Each round closes the gap within pairs: of bytes, of 16-bit
 * fields, and of halves. */
static const uint64_t field_ones[] = {0x0001000100010001, 0x0000000100000001, 1};
static const uint64_t byte_ones = 0x0101010101010101;

static uint64_t squeeze(uint64_t word, int bits)
{
#pragma GCC unroll 3
    for (int round = 0; round < 3; round++) {
        uint64_t mask = field_ones[round] * (((uint64_t)1 << (bits << round)) - 1);
        word = (word & mask) | (word >> (8 << round) & mask) << (bits << round);
    }
    return word;
}

static uint64_t spread(uint64_t word, int bits)
{
#pragma GCC unroll 3
    for (int round = 2; round >= 0; round--) {
        uint64_t mask = field_ones[round] * (((uint64_t)1 << (bits << round)) - 1);
        word = (word & mask) | (word >> (bits << round) & mask) << (8 << round);
    }
    return word;
}

/* How many codes can be moved eight at a time, with whole words inside the packed array. */
static size_t wordwise(size_t n, int bits)
{
    size_t bytes = gsq_packed_bytes(n, bits);
    return bits > 8 || bytes < 8 ? 0 : gsq_min((bytes - 8) / (size_t)bits, n / 8) * 8;
}

void gsq_pack(size_t n, const void *codes, int bits, uint8_t *packed)
{
    size_t i = 0;
    for (size_t end = wordwise(n, bits); i < end; i += 8, packed += bits) {
        uint64_t word;
        memcpy(&word, (const uint8_t *)codes + i, sizeof word);
        word = squeeze(word, bits);
        memcpy(packed, &word, sizeof word);
    }
    uint32_t pending = 0;
    int held = 0;
    for (; i < n; i++) {
        uint32_t code = bits > 8 ? ((const uint16_t *)codes)[i] : ((const uint8_t *)codes)[i];
        pending |= (code & ((1U << bits) - 1)) << held;
        for (held += bits; held >= 8; held -= 8, pending >>= 8)
            *packed++ = (uint8_t)pending;
    }
    if (held)
        *packed = (uint8_t)pending;
}

void gsq_unpack(size_t n, const uint8_t *packed, int bits, bool is_signed, void *codes)
{
    uint32_t mask = (1U << bits) - 1, sign = is_signed ? 1U << (bits - 1) : 0;
    size_t i = 0;
    for (size_t end = wordwise(n, bits); i < end; i += 8, packed += bits) {
        uint64_t word;
        memcpy(&word, packed, sizeof word);
        word = spread(word, bits);
        word |= ((word & byte_ones * sign) >> (bits - 1)) * (0xff & ~mask);
        memcpy((uint8_t *)codes + i, &word, sizeof word);
    }
    uint32_t pending = 0;
    for (int held = 0; i < n; i++, held -= bits, pending >>= bits) {
        for (; held < bits; held += 8)
            pending |= (uint32_t)*packed++ << held;
        uint32_t code = ((pending & mask) ^ sign) - sign;
        if (bits > 8)
            ((uint16_t *)codes)[i] = (uint16_t)code;
        else
            ((uint8_t *)codes)[i] = (uint8_t)code;
    }
}
