#include "coll/grid.h"

#include <stdbool.h>

static int largest_prime_factor(int n)
{
    for (int factor = 2; factor <= n / factor; factor++)
        while (n % factor == 0 && n > factor)
            n /= factor;
    return n;
}

/* Assigns the prime factors, largest first, each to the level that is smallest so far. */
static bool assign_factors(gsq_grid *grid, int ranks, size_t fanout)
{
    bool fits = true;
    for (int l = 0; l < grid->levels; l++)
        grid->level[l].fanout = 1;
    while (ranks > 1) {
        int factor = largest_prime_factor(ranks);
        gsq_level *smallest = grid->level;
        for (int l = 1; l < grid->levels; l++)
            if (grid->level[l].fanout < smallest->fanout)
                smallest = &grid->level[l];
        fits &= smallest->fanout == 1 || (size_t)smallest->fanout * (size_t)factor <= fanout;
        smallest->fanout *= factor;
        ranks /= factor;
    }
    return fits;
}

gsq_grid gsq_grid_make(int rank, int ranks, size_t fanout)
{
    gsq_grid grid = {.rank = rank, .levels = 1};
    while (!assign_factors(&grid, ranks, fanout) && grid.levels < GSQ_MAX_LEVELS)
        grid.levels++;
    for (int l = 0, stride = ranks; l < grid.levels; l++) {
        gsq_level *level = &grid.level[l];
        stride /= level->fanout;
        level->stride = stride;
        level->digit = rank / stride % level->fanout;
    }
    return grid;
}

gsq_slice_range gsq_grid_range(const gsq_grid *grid, int level, int shift)
{
    const gsq_level *l = &grid->level[level];
    int digit = (l->digit + shift + l->fanout) % l->fanout;
    int peer = grid->rank + (digit - l->digit) * l->stride;
    int first = peer - peer % l->stride;
    return (gsq_slice_range){peer, first, first + l->stride};
}

int gsq_grid_hops(const gsq_grid *grid, int rank)
{
    int hops = 0;
    for (const gsq_level *l = grid->level; l < grid->level + grid->levels; l++)
        hops += rank / l->stride % l->fanout != l->digit;
    return hops;
}
