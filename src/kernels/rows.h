/* Rows that share a block. Adam scales each element by its own history, so a small or unused row
 * must not get its neighbours' error. The block therefore opens with a table of a nibble for each
 * row: the power of 4 by which the row was raised toward the largest, or that it is zero. */
#ifndef GSQ_KERNELS_ROWS_H
#define GSQ_KERNELS_ROWS_H

#include "kernels/block_header.h"

enum { GSQ_ROW_MOST_RAISED = 14, GSQ_ROW_ZERO = 15 };

/* The most rows that a block can touch, if the first block starts `origin` elements into the
 * tensor. 0 if no block touches two. */
static inline size_t gsq_row_slots(size_t block, size_t width, size_t origin)
{
    if (!width || (width % block == 0 && origin % block == 0))
        return 0;
    if (block % width == 0 && origin % width == 0)
        return block / width;
    return (block + width - 2) / width + 1;
}

/* The slot of element i of the block that begins `start` elements into the format's range. */
static inline size_t gsq_row_slot(const gsq_block_format *format, size_t start, size_t i)
{
    return ((format->row_phase + start) % format->row_width + i) / format->row_width;
}

/* From the largest magnitudes, as bits. No row is raised past the block's largest. */
static inline uint32_t gsq_row_code(uint32_t of_row, uint32_t of_block)
{
    uint32_t steps = (of_block - of_row) >> (GSQ_FRACTION_BITS + 1);
    return of_row ? (uint32_t)gsq_min(steps, GSQ_ROW_MOST_RAISED) : GSQ_ROW_ZERO;
}

static inline float gsq_row_raiser(uint32_t code)
{
    return gsq_power_of_two(2 * (int)code);
}

/* A decoded value x stands for fma(x, this, 0). */
static inline float gsq_row_lowerer(uint32_t code)
{
    return code == GSQ_ROW_ZERO ? 0 : gsq_power_of_two(-2 * (int)code);
}

#endif
