/* Ranks as a grid, so that each talks to a few peers on each level and not to all at once.
 *
 * A round has one slice per rank. On level 0 a rank is responsible for all slices, splits them into
 * `fanout` ranges, keeps the one that holds its own, and sends the others to their peers. The next
 * level does the same within the kept range, until only its own slice is left.
 */
#ifndef GSQ_COLL_GRID_H
#define GSQ_COLL_GRID_H

#include <stddef.h>

enum { GSQ_MAX_LEVELS = 7 };

typedef struct {
    int fanout; /* peers on this level, this rank included */
    int stride; /* between their ranks, and slices in each one's range */
    int digit;  /* which of them this rank is */
} gsq_level;

typedef struct {
    int rank, levels;
    gsq_level level[GSQ_MAX_LEVELS];
} gsq_grid;

typedef struct {
    int peer;
    int first, end; /* slices */
} gsq_slice_range;

/* The fewest levels whose fanouts stay within `fanout`, as far as the factors of `ranks` allow. */
gsq_grid gsq_grid_make(int rank, int ranks, size_t fanout);

/* The range of the peer `shift` places after this rank, wrapping round. 0 gives its own. */
gsq_slice_range gsq_grid_range(const gsq_grid *grid, int level, int shift);

/* The levels on which a rank's digit differs from this one's. */
int gsq_grid_hops(const gsq_grid *grid, int rank);

#endif
