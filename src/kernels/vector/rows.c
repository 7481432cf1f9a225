/* Blocks with a table of rows, around the kernels that ignore it. Most tables are level, or all 0,
 * since neighbouring rows are alike. A run of such blocks goes to those kernels in one call. */
#include "kernels/rows.h"

#include "kernels/vector/block_common.h"

enum {
    LARGEST_BLOCK = GSQ_CODEC_MAX_GRANULE,
    LONGEST_RUN = 1024 /* elements to measure before encoding them; less than AHEAD */
};

/* One block of a range. */
typedef struct {
    const gsq_block_format *format; /* of the range */
    size_t start, n;
    size_t width, phase;         /* as in a format */
    size_t table_size, size, at; /* `size` is that of a whole block */
} block;

VEC_INLINE block first_block(const gsq_block_format *format, size_t n)
{
    return (block){.format = format,
                   .n = gsq_min(format->block, n),
                   .width = format->row_width,
                   .phase = format->row_phase,
                   .table_size = gsq_block_table_size(format),
                   .size = gsq_block_size(format, format->block)};
}

VEC_INLINE void next_block(block *b, size_t n)
{
    b->at += b->size;
    b->start += b->n;
    b->phase += b->n;
    if (b->phase >= b->width)
        b->phase %= b->width;
    b->n = gsq_min(b->n, n - b->start);
}

/* For the kernels that start at this block. */
VEC_INLINE gsq_block_format format_at(const block *b)
{
    gsq_block_format format = *b->format;
    format.offset += b->start;
    return format;
}

/* Elements [begin, end) of a block. */
typedef struct {
    size_t slot, begin, end;
} row;

#define FOR_ROWS(r, b)                                                                             \
    for (row r = {0, 0, gsq_min((b)->n, (b)->width - (b)->phase)}; (r).begin < (b)->n;             \
         (r) = (row){(r).slot + 1, (r).end, gsq_min((b)->n, (r).end + (b)->width)})

/* For a row of at least 16: its last vector overlaps the one before. */
#define FOR_VECTORS(i, r)                                                                          \
    for (size_t next = (r).begin, i; (i) = gsq_min(next, (r).end - GSQ_LANES), next < (r).end;     \
         next += GSQ_LANES)

VEC_INLINE uint32_t largest_magnitude(row r, const float *input, const float *residual)
{
    if (r.end - r.begin < GSQ_LANES) {
        size_t largest = 0;
        for (size_t i = r.begin; i < r.end; i++)
            largest =
                gsq_max(largest, gsq_magnitude_bits(residual ? input[i] + residual[i] : input[i]));
        return (uint32_t)largest;
    }
    vi32 largest = vi32_splat(0);
    FOR_VECTORS (i, r) {
        vf32 x = vf32_load(input + i);
        largest = vi32_max(
            largest, vf32_magnitude_bits(residual ? vf32_add(x, vf32_load(residual + i)) : x));
    }
    return (uint32_t)vi32_largest(largest);
}

/* Returns whether any code is not 0. */
VEC_INLINE bool write_table(const block *b, const float *input, const float *residual,
                            uint32_t *magnitudes, uint8_t *table)
{
    uint32_t largest = 0, any = 0;
    size_t rows = 0;
    /* A row that has the block to itself is level, unless it is all zeros. */
    if (b->phase + b->n > b->width || (residual ? *input + *residual : *input) == 0) {
        FOR_ROWS (r, b) {
            magnitudes[rows] = largest_magnitude(r, input, residual);
            largest = (uint32_t)gsq_max(largest, magnitudes[rows++]);
        }
    }
    for (size_t slot = 0; slot < 2 * b->table_size; slot += 2) {
        uint32_t low = slot < rows ? gsq_row_code(magnitudes[slot], largest) : 0;
        uint32_t high = slot + 1 < rows ? gsq_row_code(magnitudes[slot + 1], largest) : 0;
        any |= table[slot / 2] = (uint8_t)(low | high << 4);
    }
    return any;
}

/* Raises or lowers each row. The arrays must not overlap. */
static void scale_rows(const block *b, const uint8_t *table, bool raise, const float *from,
                       float *to)
{
    float zero = raise ? -0.0F : 0; /* which leaves a product as it is, or makes -0 into 0 */
    FOR_ROWS (r, b) {
        uint32_t code = (uint32_t)table[r.slot / 2] >> r.slot % 2 * 4 & 0xf;
        float factor = raise ? gsq_row_raiser(code) : gsq_row_lowerer(code);
        if (r.end - r.begin < GSQ_LANES)
            for (size_t i = r.begin; i < r.end; i++)
                to[i] = fmaf(from[i], factor, zero);
        else
            FOR_VECTORS (i, r)
                vf32_store(to + i,
                           vf32_fma(vf32_load(from + i), vf32_splat(factor), vf32_splat(zero)));
    }
}

/* Whether lowering would change nothing. An integer block's scale is positive unless it is damaged,
 * and then no value is -0. */
VEC_INLINE bool is_level(const block *b, const uint8_t *table)
{
    uint8_t any = 0;
    for (size_t i = 0; i < b->table_size; i++)
        any |= table[i];
    return !any && (gsq_block_is_rotated(b->format->type) ||
                    gsq_grid_read(b->format, table + b->table_size).scale > 0);
}

static void decode_and_lower(const block *b, const uint8_t *table, const float *addend,
                             float *output)
{
    float raised[LARGEST_BLOCK], values[LARGEST_BLOCK];
    gsq_block_format own = format_at(b);
    VEC_NAME(gsq_block_decode)(&own, b->n, table + b->table_size, NULL, raised);
    scale_rows(b, table, false, raised, values);
    VEC_LOOP(i, lanes, b->n, {
        vec_prefetch(addend ? addend : output, i + AHEAD);
        vf32 x = vf32_load(values + i);
        if (addend)
            x = vf32_add(vf32_load_n(addend + i, lanes), x);
        vf32_store_n(output + i, vf32_canonical(x), lanes);
    });
}

void VEC_NAME(gsq_rows_decode)(const gsq_block_format *format, size_t n, const uint8_t *bytes,
                               const float *addend, float *output)
{
    for (block b = first_block(format, n); b.n; next_block(&b, n)) {
        block run = b;
        while (b.n && is_level(&b, bytes + b.at))
            next_block(&b, n);
        if (b.start > run.start) {
            gsq_block_format own = format_at(&run);
            VEC_NAME(gsq_block_decode)
            (&own, b.start - run.start, bytes + run.at + b.table_size,
             addend ? addend + run.start : NULL, output + run.start);
        }
        if (b.n)
            decode_and_lower(&b, bytes + b.at, addend ? addend + b.start : NULL, output + b.start);
    }
}

void VEC_NAME(gsq_rows_decode_sum)(const gsq_block_format *format, size_t n, const uint8_t *first,
                                   const uint8_t *second, float *output)
{
    for (block b = first_block(format, n); b.n; next_block(&b, n)) {
        block run = b;
        while (b.n && is_level(&b, first + b.at) && is_level(&b, second + b.at))
            next_block(&b, n);
        if (b.start > run.start) {
            gsq_block_format own = format_at(&run);
            size_t at = run.at + b.table_size;
            VEC_NAME(gsq_block_decode_sum)
            (&own, b.start - run.start, first + at, second + at, output + run.start);
        }
        if (b.n) {
            decode_and_lower(&b, first + b.at, NULL, output + b.start);
            decode_and_lower(&b, second + b.at, output + b.start, output + b.start);
        }
    }
}

static bool raise_and_encode(const block *b, const float *input, float *residual, uint8_t *table)
{
    float raised[LARGEST_BLOCK];
    if (residual)
        add_to_residual(b->n, input, residual);
    else
        for (size_t i = 0; i < b->n; i += GSQ_LANES)
            vec_prefetch(input, i + AHEAD);
    scale_rows(b, table, true, residual ? residual : input, raised);
    gsq_block_format own = format_at(b);
    if (!VEC_NAME(gsq_block_encode)(&own, b->n, raised, NULL, table + b->table_size))
        return false;
    if (!residual)
        return true;
    decode_and_lower(b, table, NULL, raised);
    return take_from_residual(b->n, raised, residual);
}

/* The level blocks from `first` up to element `end`. The arrays are those of the range. */
static bool encode_run(const block *first, size_t end, const float *input, float *residual,
                       uint8_t *bytes)
{
    gsq_block_format own = format_at(first);
    return end == first->start ||
           VEC_NAME(gsq_block_encode)(&own, end - first->start, input + first->start,
                                      residual ? residual + first->start : NULL,
                                      bytes + first->at + first->table_size);
}

bool VEC_NAME(gsq_rows_encode)(const gsq_block_format *format, size_t n, const float *input,
                               float *residual, uint8_t *bytes)
{
    uint32_t magnitudes[LARGEST_BLOCK];
    for (block b = first_block(format, n), run = b; b.n;) {
        const float *values = input + b.start;
        float *held = residual ? residual + b.start : NULL;
        uint8_t *table = bytes + b.at;
        bool uneven = held ? write_table(&b, values, held, magnitudes, table)
                           : write_table(&b, values, NULL, magnitudes, table);
        if (uneven && !raise_and_encode(&b, values, held, table))
            return false;
        size_t end = uneven ? b.start : b.start + b.n;
        next_block(&b, n);
        if (!uneven && b.n && end - run.start < LONGEST_RUN)
            continue;
        if (!encode_run(&run, end, input, residual, bytes))
            return false;
        run = b;
    }
    return true;
}
