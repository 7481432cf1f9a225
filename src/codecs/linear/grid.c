#include "codecs/linear/grid.h"

#include "base/numbers.h"

enum {
    TILE = GSQ_CODEC_MAX_GRANULE,
    /* More rows would share each load of a factor, but cutting rows slows memory by more. */
    MIN_HEIGHT = 3,
    LINE = 16 /* floats in a cache line */
};

gsq_linear_grid gsq_linear_grid_of(size_t count, size_t columns)
{
    gsq_linear_grid grid = {
        .columns = columns, .full_rows = count / columns, .tail = count % columns};
    size_t widest = TILE / gsq_min(grid.full_rows, MIN_HEIGHT) / LINE * LINE;
    size_t even_width = gsq_div_up(columns, gsq_div_up(columns, widest));
    grid.panel_width = gsq_min(gsq_round_up(even_width, LINE), columns);
    grid.panels = gsq_div_up(columns, grid.panel_width);
    grid.band_height = gsq_min(TILE / grid.panel_width, grid.full_rows);
    grid.bands = gsq_div_up(grid.full_rows, grid.band_height) + (grid.tail != 0);
    return grid;
}

gsq_linear_tile gsq_linear_grid_tile(const gsq_linear_grid *grid, size_t band, size_t column,
                                     size_t column_end)
{
    gsq_linear_tile tile = {.size = sizeof tile, .column = column, .stride = grid->columns};
    tile.row = gsq_min(band * grid->band_height, grid->full_rows);
    if (tile.row < grid->full_rows) {
        tile.rows = gsq_min(grid->band_height, grid->full_rows - tile.row);
        tile.columns = column_end - column;
    } else {
        tile.rows = 1;
        tile.columns = gsq_min(column_end, grid->tail) - gsq_min(column, grid->tail);
    }
    return tile;
}
