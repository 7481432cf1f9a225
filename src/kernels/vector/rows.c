/* Blocks with a table of rows, one at a time around the kernels for those without. Most tables are
 * all 0, since neighbouring rows are alike, and such a block needs no more than measuring. */
#include "kernels/rows.h"

#include "kernels/vector/block_common.h"

enum { LARGEST_BLOCK = GSQ_CODEC_MAX_GRANULE };

/* One block of a range. */
typedef struct {
    gsq_block_format bare; /* the block's own, without the table */
    size_t start, n;
    size_t width, phase; /* as in a format */
    size_t table_size, at;
} block;

VEC_INLINE block first_block(const gsq_block_format *format, size_t n)
{
    block b = {.bare = *format,
               .n = gsq_min(format->block, n),
               .width = format->row_width,
               .phase = format->row_phase,
               .table_size = gsq_block_table_size(format)};
    b.bare.row_slots = 0;
    return b;
}

VEC_INLINE void next_block(block *b, size_t n)
{
    b->at += b->table_size + gsq_block_size(&b->bare, b->n);
    b->start += b->n;
    b->bare.offset += b->n;
    b->phase += b->n;
    if (b->phase >= b->width)
        b->phase %= b->width;
    b->n = gsq_min(b->n, n - b->start);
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
    FOR_ROWS (r, b) {
        magnitudes[rows] = largest_magnitude(r, input, residual);
        largest = (uint32_t)gsq_max(largest, magnitudes[rows++]);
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
    return !any && (gsq_block_is_rotated(b->bare.type) ||
                    gsq_grid_read(&b->bare, table + b->table_size).scale > 0);
}

static void decode_and_lower(const block *b, const uint8_t *table, const float *addend,
                             float *output)
{
    float raised[LARGEST_BLOCK], values[LARGEST_BLOCK];
    VEC_NAME(gsq_block_decode)(&b->bare, b->n, table + b->table_size, NULL, raised);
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
        const float *own = addend ? addend + b.start : NULL;
        const uint8_t *table = bytes + b.at;
        if (is_level(&b, table))
            VEC_NAME(gsq_block_decode)(&b.bare, b.n, table + b.table_size, own, output + b.start);
        else
            decode_and_lower(&b, table, own, output + b.start);
    }
}

void VEC_NAME(gsq_rows_decode_sum)(const gsq_block_format *format, size_t n, const uint8_t *first,
                                   const uint8_t *second, float *output)
{
    for (block b = first_block(format, n); b.n; next_block(&b, n)) {
        float *sums = output + b.start;
        size_t at = b.at + b.table_size;
        if (is_level(&b, first + b.at) && is_level(&b, second + b.at)) {
            VEC_NAME(gsq_block_decode_sum)(&b.bare, b.n, first + at, second + at, sums);
        } else {
            decode_and_lower(&b, first + b.at, NULL, sums);
            decode_and_lower(&b, second + b.at, sums, sums);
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
    if (!VEC_NAME(gsq_block_encode)(&b->bare, b->n, raised, NULL, table + b->table_size))
        return false;
    if (!residual)
        return true;
    decode_and_lower(b, table, NULL, raised);
    return take_from_residual(b->n, raised, residual);
}

bool VEC_NAME(gsq_rows_encode)(const gsq_block_format *format, size_t n, const float *input,
                               float *residual, uint8_t *bytes)
{
    uint32_t magnitudes[LARGEST_BLOCK];
    for (block b = first_block(format, n); b.n; next_block(&b, n)) {
        const float *values = input + b.start;
        float *held = residual ? residual + b.start : NULL;
        uint8_t *table = bytes + b.at;
        bool uneven = held ? write_table(&b, values, held, magnitudes, table)
                           : write_table(&b, values, NULL, magnitudes, table);
        if (!(uneven
                  ? raise_and_encode(&b, values, held, table)
                  : VEC_NAME(gsq_block_encode)(&b.bare, b.n, values, held, table + b.table_size)))
            return false;
    }
    return true;
}
