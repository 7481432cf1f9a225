/* Encoding in blocks of a fixed size. docs/kernels.md gives the byte layouts. */
#ifndef GSQ_KERNELS_BLOCK_H
#define GSQ_KERNELS_BLOCK_H

#include "sys/cpu.h"

typedef enum {
    GSQ_BLOCK_F32,
    GSQ_BLOCK_BF16,
    GSQ_BLOCK_F16,
    GSQ_BLOCK_INT8,
    GSQ_BLOCK_INT4,
    GSQ_BLOCK_ONEBIT,
    GSQ_BLOCK_ROT05,
    GSQ_BLOCK_ROT1,
    GSQ_BLOCK_ROT2,
    GSQ_BLOCK_ROT4
} gsq_block_type;

typedef struct gsq_block_format {
    gsq_block_type type;
    size_t block; /* elements that share a header */

    /* For integers and rotated blocks. */
    uint64_t seed;        /* the encoder's own: decides stochastic rounding, or a rotation */
    uint32_t shared_seed; /* the decoder's too; it differs from step to step */
    size_t offset;        /* the place of the first element in its tensor */
    size_t row_slots;     /* in each block's table of rows (kernels/rows.h), or 0 for no table */
    size_t row_width, row_phase; /* with a table: the first element lies so far into its row */

    /* For integers only. */
    bool asymmetric, stochastic;
    /* NULL, or chooses a range around zero for one block of finite values. The rest is clipped. */
    void (*choose_range)(const struct gsq_block_format *format, size_t n, const float *values,
                         float *low, float *high);
    const void *context; /* for choose_range */
} gsq_block_format;

static inline bool gsq_block_has_options(const gsq_block_format *format)
{
    return format->asymmetric || format->stochastic || format->choose_range;
}

/* The default sizes of blocks, for which the kernels are fastest. */
enum { GSQ_F16_BLOCK = 512, GSQ_INT8_BLOCK = 256, GSQ_INT4_BLOCK = 128, GSQ_ONEBIT_BLOCK = 512 };

/* The only size of a rotated block. */
enum { GSQ_ROT_BLOCK = 256 };

static inline bool gsq_block_is_rotated(gsq_block_type type)
{
    return type >= GSQ_BLOCK_ROT05;
}

static inline size_t gsq_usual_block(gsq_block_type type)
{
    switch (type) {
    case GSQ_BLOCK_INT8: return GSQ_INT8_BLOCK;
    case GSQ_BLOCK_INT4: return GSQ_INT4_BLOCK;
    case GSQ_BLOCK_ONEBIT: return GSQ_ONEBIT_BLOCK;
    default: return gsq_block_is_rotated(type) ? GSQ_ROT_BLOCK : GSQ_F16_BLOCK;
    }
}

static inline size_t gsq_block_header_size(const gsq_block_format *format)
{
    switch (format->type) {
    case GSQ_BLOCK_F16: return 1;
    case GSQ_BLOCK_INT8:
    case GSQ_BLOCK_INT4: return (format->asymmetric ? 2 : 1) * sizeof(float);
    case GSQ_BLOCK_ONEBIT: return 2 * sizeof(float);
    default: return gsq_block_is_rotated(format->type) ? sizeof(uint32_t) : 0;
    }
}

static inline size_t gsq_block_table_size(const gsq_block_format *format)
{
    return (format->row_slots + 1) / 2;
}

/* A short rotated block is padded. */
static inline size_t gsq_block_code_size(const gsq_block_format *format, size_t n)
{
    static const uint8_t bits[] = {
        [GSQ_BLOCK_F32] = 32, [GSQ_BLOCK_BF16] = 16, [GSQ_BLOCK_F16] = 16,
        [GSQ_BLOCK_INT8] = 8, [GSQ_BLOCK_INT4] = 4,  [GSQ_BLOCK_ONEBIT] = 1};
    if (gsq_block_is_rotated(format->type))
        return (size_t)GSQ_ROT_BLOCK / 16 << (format->type - GSQ_BLOCK_ROT05);
    return (n * bits[format->type] + 7) / 8;
}

/* Bytes in one block of n elements: its table of rows, its header and its codes. */
static inline size_t gsq_block_size(const gsq_block_format *format, size_t n)
{
    return gsq_block_table_size(format) + gsq_block_header_size(format) +
           gsq_block_code_size(format, n);
}

typedef struct {
    /* Encodes x = input + residual and leaves x minus its decoded value in residual, which may be
     * NULL. Returns false if some x is Inf or NaN, or so near FLT_MAX that encoding overflows. The
     * outputs are then unspecified, except that F32 has still copied every value. */
    bool (*encode)(const gsq_block_format *format, size_t n, const float *input, float *residual,
                   uint8_t *bytes);
    /* output = addend + the decoded values; addend may be NULL or output. Any bytes are safe. */
    void (*decode)(const gsq_block_format *format, size_t n, const uint8_t *bytes,
                   const float *addend, float *output);
    /* The same as decoding `first` and then adding `second`, in one pass. */
    void (*decode_sum)(const gsq_block_format *format, size_t n, const uint8_t *first,
                       const uint8_t *second, float *output);
} gsq_block_kernels;

const gsq_block_kernels *gsq_block_kernels_for(gsq_simd simd);

#endif
