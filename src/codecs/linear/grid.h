/* How a tensor is cut into tiles. Columns are cut into panels and rows into bands, so that a tile
 * and the stretch of factors beside it stay in any L2 cache however wide or tall the matrix is.
 * The cut fixes the order of additions, so it depends on the matrix's size alone. */
#ifndef GSQ_CODECS_LINEAR_GRID_H
#define GSQ_CODECS_LINEAR_GRID_H

#include <gradsqueeze/codec.h>

typedef struct {
    size_t columns, full_rows;
    size_t tail; /* elements in a short last row, which is a band of its own */
    size_t panel_width, panels;
    size_t band_height, bands;
} gsq_linear_grid;

/* Some whole bands of any range of columns. */
typedef struct {
    size_t band, band_end;
    size_t column, column_end;
} gsq_linear_region;

gsq_linear_grid gsq_linear_grid_of(size_t count, size_t columns);

static inline gsq_linear_region gsq_linear_grid_whole(const gsq_linear_grid *grid)
{
    return (gsq_linear_region){0, grid->bands, 0, grid->columns};
}

/* A band's tile in these columns of one panel. Beyond the end of a short row it has 0 columns. */
gsq_linear_tile gsq_linear_grid_tile(const gsq_linear_grid *grid, size_t band, size_t column,
                                     size_t column_end);

#endif
