/* One step of a sparse codec on one tensor:
 *
 *     gsq_selection s = gsq_selection_plan(codec, view, warmup, residual, velocity);
 *     s.view.work = gsq_selection_work_size(&s) bytes;
 *     gsq_selection_preview(&s, ...);
 *     gsq_selection_absorb(&s, ...) for each run; stop here if one is not finite
 *     gsq_selection_choose(&s, &list);
 *     gsq_selection_release(&s, &list) for the entries that are really sent
 */
#ifndef GSQ_CODECS_SPARSE_SELECTION_H
#define GSQ_CODECS_SPARSE_SELECTION_H

#include "codecs/sparse/entries.h"

#include <gradsqueeze/codec.h>

typedef struct {
    const gsq_sparse_ops *ops;
    gsq_codec_view view;
    size_t k;                   /* from 1 to view.count */
    float *held;                /* the residual */
    float *velocity;            /* NULL without momentum */
    float momentum, correction; /* the factors on the old velocity and on the new one */
} gsq_selection;

/* The view has at least one element. Its step counts toward `warmup`. */
gsq_selection gsq_selection_plan(const gsq_codec *codec, const gsq_codec_view *view, size_t warmup,
                                 float *held, float *velocity);
size_t gsq_selection_work_size(const gsq_selection *selection);

/* Values in the preview of a tensor; at most GSQ_CODEC_MAX_GRANULE. */
size_t gsq_sample_size(size_t count);

/* Gives an estimate of n inputs, before any momentum: in scratch, or where they already lie. */
typedef const float *(*gsq_peek)(const void *source, size_t offset, size_t n, float *scratch);

/* `scratch` holds gsq_sample_size() floats. */
void gsq_selection_preview(const gsq_selection *selection, gsq_peek peek, const void *source,
                           float *scratch);

/* Adds a run of GSQ_CODEC_MAX_GRANULE inputs, or the shorter last one, to what is held, and then
 * zeroes n elements of `cleared`, which may be the input or NULL. Returns whether the sums are
 * finite. Threads may absorb different runs at once. */
bool gsq_selection_absorb(const gsq_selection *selection, size_t offset, size_t n,
                          const float *input, float *cleared);

/* Fills a list that has room for k entries, ready to be encoded. */
void gsq_selection_choose(const gsq_selection *selection, gsq_entries *list);

/* Takes the entries off what is held, and clears their momentum. */
void gsq_selection_release(const gsq_selection *selection, const gsq_entries *list);

#endif
