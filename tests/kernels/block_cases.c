#include "base/numbers.h"
#include "kernels/block.h"
#include "kernels/harness.h"
#include "kernels/rows.h"

#include <math.h>
#include <string.h>

/* Makes some rows small, some tiny and some zero. */
static void vary_rows(kernel_run *run, const gsq_block_format *format, float *input,
                      float *residual)
{
    static const float factors[] = {1, 1, 1, 0.3F, 1e-3F, 1e-12F, 0};
    float factor = 1;
    for (size_t i = 0; i < run->n; i++) {
        if ((format->row_phase + i) % format->row_width == 0)
            factor = factors[kernel_choose(run, GSQ_COUNT_OF(factors))];
        input[i] = gsq_canonical(input[i] * factor);
        if (residual)
            residual[i] = gsq_canonical(residual[i] * factor);
    }
}

/* The format gets a table if it has a row width. */
static void exercise(kernel_run *run, gsq_block_format format)
{
    static const size_t blocks[] = {16, 17, 31, 50, 128, 256, 513, 16384};
    const gsq_block_kernels *kernels = gsq_block_kernels_for(run->simd);
    size_t n = run->n, size = 0;
    format.block = blocks[kernel_choose(run, GSQ_COUNT_OF(blocks))];
    if (kernel_choose(run, 3) == 0 || gsq_block_is_rotated(format.type))
        format.block = gsq_usual_block(format.type);
    format.seed = kernel_choose(run, UINT64_MAX);
    format.offset = format.block * kernel_choose(run, (uint64_t)1 << 33);
    format.shared_seed = (uint32_t)kernel_choose(run, UINT32_MAX);
    format.row_slots = gsq_row_slots(format.block, format.row_width, format.offset);
    format.row_phase = format.row_slots ? format.offset % format.row_width : 0;
    for (size_t start = 0; start < n; start += format.block)
        size += gsq_block_size(&format, gsq_min(format.block, n - start));

    float *input = kernel_floats(run, n);
    float *output = kernel_floats(run, n);
    for (int feedback = 0; feedback < 2; feedback++) {
        float *residual = feedback ? kernel_floats(run, n) : NULL;
        if (format.row_width)
            vary_rows(run, &format, input, residual);
        uint8_t *bytes = kernel_noise(run, size, 1);
        kernels->decode(&format, n, bytes, feedback ? input : NULL,
                        kernel_noise(run, n, sizeof(float)));

        bool valid = kernels->encode(&format, n, input, residual, bytes);
        KERNEL_RECORD(run, bool, valid);
        if (!valid && residual)
            memset(residual, 0, n * sizeof *residual);
        if (!valid && format.type != GSQ_BLOCK_F32)
            memset(bytes, 0, size);
        kernels->decode(&format, n, bytes, output, output);
        kernels->decode_sum(&format, n, bytes, feedback ? bytes : kernel_noise(run, size, 1),
                            kernel_noise(run, n, sizeof(float)));
    }
}

KERNEL_CASE(block_floats)
{
    exercise(run, (gsq_block_format){.type = GSQ_BLOCK_F32});
    exercise(run, (gsq_block_format){.type = GSQ_BLOCK_BF16});
    exercise(run, (gsq_block_format){.type = GSQ_BLOCK_F16});
}

KERNEL_CASE(block_integers)
{
    for (gsq_block_type type = GSQ_BLOCK_INT8; type <= GSQ_BLOCK_INT4; type++) {
        uint64_t variant = 1 + kernel_choose(run, 3);
        exercise(run, (gsq_block_format){.type = type});
        exercise(run, (gsq_block_format){
                          .type = type, .asymmetric = variant & 1, .stochastic = variant & 2});
    }
}

/* Depends on the values, and clips many of them. */
static void around_the_ends(const gsq_block_format *format, size_t n, const float *values,
                            float *low, float *high)
{
    (void)format;
    *low = -fabsf(values[0]);
    *high = fabsf(values[n - 1]);
}

KERNEL_CASE(block_clipped)
{
    for (gsq_block_type type = GSQ_BLOCK_INT8; type <= GSQ_BLOCK_INT4; type++) {
        uint64_t variant = kernel_choose(run, 4);
        exercise(run, (gsq_block_format){.type = type,
                                         .asymmetric = variant & 1,
                                         .stochastic = variant & 2,
                                         .choose_range = around_the_ends});
    }
}

KERNEL_CASE(block_onebit)
{
    exercise(run, (gsq_block_format){.type = GSQ_BLOCK_ONEBIT});
}

KERNEL_CASE(block_rotated)
{
    gsq_block_type type = (gsq_block_type)(GSQ_BLOCK_ROT05 + kernel_choose(run, 4));
    exercise(run, (gsq_block_format){.type = type});
}

/* A spike's codes decode to their mean magnitude times 2^12, which from 8 on is more than 16 bits
 * hold. These lie on both sides of that, and reach the largest magnitude. */
KERNEL_CASE(block_rotated_loud)
{
    const gsq_block_kernels *kernels = gsq_block_kernels_for(run->simd);
    bool four = kernel_choose(run, 2);
    gsq_block_format format = {.type = four ? GSQ_BLOCK_ROT4 : GSQ_BLOCK_ROT2,
                               .block = GSQ_ROT_BLOCK,
                               .seed = kernel_choose(run, UINT64_MAX)};
    size_t size = gsq_block_size(&format, GSQ_ROT_BLOCK), header = gsq_block_header_size(&format);
    uint8_t *bytes = kernel_noise(run, size, 1);
    kernels->encode(&format, 1, &(float){1}, NULL, bytes);
    uint64_t raised = kernel_choose(run, size - header + 1), low = kernel_choose(run, 7);
    for (size_t i = 0; i < size - header; i++) {
        uint64_t step = i < raised, codes = bytes[header + i];
        codes = four ? (codes & 0x88) | (low + step) * 0x11 : (codes & 0xaa) | step * 0x55;
        bytes[header + i] = (uint8_t)codes;
    }
    kernels->decode(&format, 1, bytes, NULL, kernel_floats(run, 1));
}

/* The encoder's integers are largest when a round gathers the whole block in one value. Equal codes
 * decode to a block that the first round gathers, and a single code to one that the second does. */
KERNEL_CASE(block_rotated_gathered)
{
    const gsq_block_kernels *kernels = gsq_block_kernels_for(run->simd);
    gsq_block_format format = {.type = GSQ_BLOCK_ROT1,
                               .block = GSQ_ROT_BLOCK,
                               .shared_seed = (uint32_t)kernel_choose(run, UINT32_MAX)};
    float *input = kernel_noise(run, GSQ_ROT_BLOCK, sizeof(float));
    float scale = kernel_choose(run, 2) ? 1 : -1;
    uint8_t bytes[sizeof scale + GSQ_ROT_BLOCK / 8] = {0};
    memcpy(bytes, &scale, sizeof scale);
    kernels->decode(&format, GSQ_ROT_BLOCK, bytes, NULL, input);
    if (kernel_choose(run, 2)) {
        size_t code = kernel_choose(run, GSQ_ROT_BLOCK);
        memcpy(bytes, &(float){-scale}, sizeof scale);
        bytes[sizeof scale + code / 8] = (uint8_t)(1 << code % 8);
        kernels->decode(&format, GSQ_ROT_BLOCK, bytes, input, input);
    }
    format.type = (gsq_block_type)(GSQ_BLOCK_ROT05 + kernel_choose(run, 4));
    kernels->encode(&format, GSQ_ROT_BLOCK, input, NULL,
                    kernel_noise(run, gsq_block_size(&format, GSQ_ROT_BLOCK), 1));
}

KERNEL_CASE(block_rows)
{
    static const size_t widths[] = {1, 2, 9, 15, 16, 17, 64, 147, 300, 576};
    gsq_block_format format = {.row_width = widths[kernel_choose(run, GSQ_COUNT_OF(widths))]};
    uint64_t variant = kernel_choose(run, 16);
    if (variant >= 12) {
        format.type = (gsq_block_type)(GSQ_BLOCK_ROT05 + variant % 4);
    } else {
        format.type = kernel_choose(run, 2) ? GSQ_BLOCK_INT8 : GSQ_BLOCK_INT4;
        format.asymmetric = variant < 8 && variant & 1;
        format.stochastic = variant < 8 && variant & 2;
        format.choose_range = variant < 4 ? around_the_ends : NULL;
    }
    exercise(run, format);
}
