/* Runs a block codec over a range of a tensor, for collectives and messages alike.
 *
 * A range is worked in tiles that stay in the cache from conversion to encoding, so each element
 * crosses the memory bus once in each direction. Tiles are whole granules, so their size does not
 * change the bytes. */
#ifndef GSQ_ENCODE_BLOCK_H
#define GSQ_ENCODE_BLOCK_H

#include "base/numbers.h"
#include "tensor/access.h"

/* How a range is encoded. The codec differs from the item's for sums with return_bits. */
typedef struct {
    const gsq_codec *codec;
    gsq_codec_view view;
    size_t unit, unit_bytes; /* some whole granules, in elements and encoded */
} gsq_coding;

/* Walks through a range: `while (gsq_tile_next(&tile))`. */
typedef struct {
    const gsq_access *access;
    const gsq_item *item;
    size_t begin, end; /* of the range, in the item's part */
    size_t length;     /* of every tile but the last: whole units, and at most GSQ_CHUNK */
    size_t offset, n;  /* of this tile */
} gsq_tile;

static inline bool gsq_tile_next(gsq_tile *tile)
{
    tile->offset = tile->n ? tile->offset + tile->n : tile->begin;
    tile->n = gsq_min(tile->end - tile->offset, tile->length);
    return tile->n != 0;
}

/* Below, `bytes` is the encoding of the whole range, and `scratch` holds a tile. */

/* Reads the range and encodes it. Returns whether all its values were finite. */
bool gsq_tiles_encode(gsq_tile tile, const gsq_coding *coding, void *scratch, char *bytes);

/* Writes the sum of one or two encodings to the range's output. */
void gsq_tiles_decode(gsq_tile tile, const gsq_coding *coding, const char *const bytes[], int count,
                      void *scratch);

/* Writes NaN instead. */
void gsq_tiles_write_nan(gsq_tile tile, void *scratch);

/* For an owner, who adds encodings and encodes their sum, one tile at a time. */
bool gsq_tile_encode(const gsq_tile *tile, const gsq_coding *coding, const void *values,
                     char *bytes);
__attribute__((nonnull(5))) void gsq_tile_decode(const gsq_tile *tile, const gsq_coding *coding,
                                                 const char *bytes, const void *addend, void *sum);

/* NULL without feedback. */
float *gsq_tile_residual(const gsq_tile *tile);

#endif
