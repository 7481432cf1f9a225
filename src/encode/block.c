/* Doubles that travel exactly pass no codec, since codecs see only floats. */
#include "encode/block.h"

#include <string.h>

/* Bytes from the start of the range's encoding to the tile's. */
static size_t place_of(const gsq_tile *tile, const gsq_coding *coding)
{
    return (tile->offset - tile->begin) / coding->unit * coding->unit_bytes;
}

float *gsq_tile_residual(const gsq_tile *tile)
{
    const gsq_item *item = tile->item;
    if (!item->residual || item->pre.drain)
        return NULL;
    return item->residual + item->part.begin + tile->offset;
}

bool gsq_tile_encode(const gsq_tile *tile, const gsq_coding *coding, const void *values,
                     char *bytes)
{
    bytes += place_of(tile, coding);
    if (!gsq_item_is_wide(tile->item))
        return !coding->codec->block->encode(&coding->view, tile->offset, tile->n, values,
                                             gsq_tile_residual(tile), bytes);
    memcpy(bytes, values, tile->n * sizeof(double));
    return gsq_values_finite(tile->access->kernels, tile->item, tile->n, values);
}

void gsq_tile_decode(const gsq_tile *tile, const gsq_coding *coding, const char *bytes,
                     const void *addend, void *sum)
{
    bytes += place_of(tile, coding);
    if (!gsq_item_is_wide(tile->item))
        coding->codec->block->decode(&coding->view, tile->offset, tile->n, bytes, addend, sum);
    else if (addend)
        gsq_values_add(tile->access->kernels, tile->item, tile->n, addend, bytes, sum);
    else
        memcpy(sum, bytes, tile->n * sizeof(double));
}

static void decode_two(const gsq_tile *tile, const gsq_coding *coding, const char *const bytes[2],
                       void *sum)
{
    size_t place = place_of(tile, coding);
    const char *first = bytes[0] + place, *second = bytes[1] + place;
    if (gsq_item_is_wide(tile->item))
        gsq_values_add(tile->access->kernels, tile->item, tile->n, first, second, sum);
    else
        gsq_block_decode_sum(coding->codec, &coding->view, tile->offset, tile->n, first, second,
                             sum);
}

bool gsq_tiles_encode(gsq_tile tile, const gsq_coding *coding, void *scratch, char *bytes)
{
    bool finite = true;
    while (gsq_tile_next(&tile)) {
        const void *values = gsq_access_read(tile.access, tile.item, tile.offset, tile.n, scratch);
        finite &= gsq_tile_encode(&tile, coding, values, bytes);
    }
    return finite;
}

void gsq_tiles_decode(gsq_tile tile, const gsq_coding *coding, const char *const bytes[], int count,
                      void *scratch)
{
    while (gsq_tile_next(&tile)) {
        void *sum = gsq_access_target(tile.item, tile.offset, tile.n, scratch);
        if (count == 1)
            gsq_tile_decode(&tile, coding, bytes[0], NULL, sum);
        else
            decode_two(&tile, coding, bytes, sum);
        gsq_access_write(tile.access, tile.item, tile.offset, tile.n, sum);
    }
}

void gsq_tiles_write_nan(gsq_tile tile, void *scratch)
{
    while (gsq_tile_next(&tile)) {
        void *values = gsq_access_target(tile.item, tile.offset, tile.n, scratch);
        gsq_values_fill_nan(tile.item, tile.n, values);
        gsq_access_write(tile.access, tile.item, tile.offset, tile.n, values);
    }
}
