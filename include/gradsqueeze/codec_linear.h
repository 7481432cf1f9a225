/* The callbacks of a linear codec. Part of gradsqueeze/codec.h.
 *
 * A linear codec maps a tensor to a few floats that the library sums exactly over the ranks, so its
 * traffic does not grow with their number. With x = input + residual, a step is
 *
 *     begin()
 *     basis    = sum over ranks of project(x)           the first round, which is optional
 *     refine(basis)
 *     factors  = sum over ranks of project(x, basis)    the second round
 *     residual = x - expand(basis, this rank's own factors)
 *     finish(basis, factors)
 *     output   = expand(basis, factors)
 *
 * A sketch or a random projection needs only `factors` and `expand`. After Inf or NaN in x or in a
 * sum, the library skips what is left of the step.
 */
#include <gradsqueeze/codec.h>

#ifndef GRADSQUEEZE_CODEC_LINEAR_H
#define GRADSQUEEZE_CODEC_LINEAR_H

#ifdef __cplusplus
extern "C" {
#endif

/* A rectangle of the tensor, seen as a matrix, of at most GSQ_CODEC_MAX_GRANULE elements. Its
 * element (i, j) is values[i * stride + j] in a callback's array. Unless a round says otherwise,
 * how a tensor is tiled and the order of the tiles depend on the matrix's size alone. */
typedef struct {
    size_t size;
    size_t row, column; /* of its first element */
    size_t rows, columns;
    size_t stride;
} gsq_linear_tile;

/* Which tiles of a round threads may project at once. */
typedef enum {
    GSQ_LINEAR_SERIAL,
    /* Different rows add to different sums. Tiles may then be cut between any two rows. */
    GSQ_LINEAR_BY_ROWS,
    /* Different columns add to different sums. Tiles may then be cut between any two columns. */
    GSQ_LINEAR_BY_COLUMNS
} gsq_linear_split;

typedef enum {
    GSQ_LINEAR_ADD,
    GSQ_LINEAR_STORE,
    GSQ_LINEAR_STORE_COLD /* the same, with the hint that the values will not stay in the caches */
} gsq_linear_mode;

typedef struct {
    size_t size;
    /* Floats that the round sums. If that is 0, or if both rounds together sum more than half the
     * tensor's elements, the tensor is sent exactly. May not use state or work. */
    size_t (*count)(const gsq_codec_view *view);
    /* Adds a tile's share to `sums`, which start at zero. basis is NULL in the round that a
     * codec starts with. */
    void (*project)(const gsq_codec_view *view, const gsq_linear_tile *tile, const float *values,
                    const float *basis, float *sums);
    gsq_linear_split split;
    /* An optional shortcut for the round that a codec starts with: values += input, then project,
     * in one pass and with the same result. Inf or NaN among those values must reach some sum. */
    void (*add_and_project)(const gsq_codec_view *view, const gsq_linear_tile *tile,
                            const float *input, float *values, float *sums);
} gsq_linear_round;

struct gsq_linear_ops {
    size_t size;
    const gsq_linear_round *basis; /* may be NULL */
    const gsq_linear_round *factors;

    /* Adds to `values`, or stores there, a tile of what the factors stand for. This must be
     * linear in the factors. It may depend on the basis, options, shape, step and shared_seed, but
     * not on state, work or local_seed, and any floats must be safe. Threads may expand different
     * tiles at once. */
    void (*expand)(const gsq_codec_view *view, const gsq_linear_tile *tile, const float *basis,
                   const float *factors, gsq_linear_mode mode, float *values);

    /* The rest are optional. */

    /* The matrix's width, 1 to view->count; its last row may be short. By default the tensor is one
     * row, so a tile is the `columns` elements from offset `column`. */
    size_t (*columns)(const gsq_codec_view *view);
    /* Bytes of view->work, which start a step with any contents. */
    size_t (*work_size)(const gsq_codec_view *view);
    void (*begin)(const gsq_codec_view *view);
    /* Changes the summed basis in place. All ranks must get the same values. */
    void (*refine)(const gsq_codec_view *view, float *basis);
    /* The place to carry something over in view->state. */
    void (*finish)(const gsq_codec_view *view, const float *basis, const float *factors);
};

#ifdef __cplusplus
}
#endif

#endif
