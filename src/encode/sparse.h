/* Runs a sparse codec over a tensor, for collectives and messages alike. Between reading and
 * writing, the caller chooses, releases and sends the entries (codecs/sparse/selection.h).
 * `scratch` holds GSQ_CHUNK floats. Threads may work on different chunks at once. */
#ifndef GSQ_ENCODE_SPARSE_H
#define GSQ_ENCODE_SPARSE_H

#include "codecs/sparse/selection.h"
#include "tensor/access.h"

enum { GSQ_SPARSE_MOST_LISTS = 4 };

/* Enough to tell k and the size of the work, which are needed before there is any state. */
gsq_selection gsq_sparse_selection(const gsq_item *item);

/* Gives the selection the item's state and its work, and shows the codec a sample. */
void gsq_sparse_begin(gsq_selection *selection, const gsq_access *access, const gsq_item *item,
                      void *work, float *scratch);

/* Adds a chunk of the input to the residual, and returns whether the sums are finite. Also zeroes
 * that chunk of `cleared`, which is the whole output or NULL. */
bool gsq_sparse_read_chunk(const gsq_selection *selection, const gsq_access *access,
                           const gsq_item *item, size_t offset, float *cleared, float *scratch);

/* Whether one of the lists stands for Inf or NaN. */
bool gsq_sparse_is_flagged(const gsq_entries *lists, size_t count);

/* Writes a chunk of the sum of up to GSQ_SPARSE_MOST_LISTS lists, or NaN if one of them is flagged.
 * Returns whether the sums are finite. */
bool gsq_sparse_write_chunk(const gsq_entries *lists, size_t count, const gsq_access *access,
                            const gsq_item *item, size_t offset, float *scratch);

/* The same for any n elements of `cleared`, and lists that are not flagged. It touches only their
 * entries, and may overwrite their values. */
bool gsq_sparse_write_entries(const gsq_entries *lists, size_t count, const gsq_item *item,
                              size_t offset, size_t n, float *cleared);

#endif
