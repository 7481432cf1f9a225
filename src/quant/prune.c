/* Pruning by magnitude. A radix selection on the magnitudes' bits finds the threshold exactly, in
 * three passes and without a copy. Among equal weights the first go first. */
#include "quant/prune.h"

enum { DIGIT_BITS = 11, DIGITS = 3, RADIX = 1 << DIGIT_BITS };

double gsq_prune_schedule(double sparsity, uint64_t step, uint64_t steps)
{
    double left = step < steps ? 1 - (double)step / (double)steps : 0;
    return sparsity * (1 - left * left * left);
}

static bool is_marked(const uint8_t *mask, size_t at)
{
    return mask[at / 8] >> at % 8 & 1;
}

/* The magnitude of the *rank-th smallest unmarked weight, from 1. *rank becomes its rank among the
 * weights of that magnitude. */
static uint32_t select_magnitude(const gsq_source *weights, const uint8_t *mask, size_t *rank)
{
    float scratch[GSQ_TILE];
    uint32_t prefix = 0;
    for (int shift = (DIGITS - 1) * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        size_t counts[RADIX] = {0};
        GSQ_EACH_TILE(at, n, weights->count)
        {
            const float *values = gsq_source_read(weights, at, n, scratch);
            for (size_t i = 0; i < n; i++) {
                uint32_t leading = gsq_magnitude_bits(values[i]) >> shift;
                if (leading / RADIX == prefix)
                    counts[leading % RADIX] += !is_marked(mask, at + i);
            }
        }
        uint32_t digit = 0;
        while (digit < RADIX - 1 && *rank > counts[digit])
            *rank -= counts[digit++];
        prefix = prefix * RADIX + digit;
    }
    return prefix;
}

size_t gsq_prune(const gsq_source *weights, size_t more, uint8_t *mask)
{
    size_t ties = more, zeros = 0;
    uint32_t threshold = more ? select_magnitude(weights, mask, &ties) : 0;
    float scratch[GSQ_TILE];
    GSQ_EACH_TILE(at, n, weights->count)
    {
        const float *values = gsq_source_read(weights, at, n, scratch);
        for (size_t i = 0; i < n; i++) {
            uint32_t magnitude = gsq_magnitude_bits(values[i]);
            bool marked = is_marked(mask, at + i);
            bool tied = !marked && magnitude == threshold && ties;
            ties -= tied;
            marked = marked || tied || magnitude < threshold;
            mask[(at + i) / 8] |= (uint8_t)(marked << (at + i) % 8);
            zeros += marked || !magnitude;
            if (marked)
                gsq_source_zero(weights, at + i);
        }
    }
    return zeros;
}
