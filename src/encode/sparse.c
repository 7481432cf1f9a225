#include "encode/sparse.h"

#include "base/numbers.h"
#include "codecs/sparse/topk.h"

gsq_selection gsq_sparse_selection(const gsq_item *item)
{
    return gsq_selection_plan(item->codec, &item->view, item->warmup, NULL, NULL);
}

typedef struct {
    const gsq_access *access;
    const gsq_item *item;
} source;

/* The other ranks' input is not here yet; this rank's own stands in for their sum. */
static const float *peek(const void *argument, size_t offset, size_t n, float *scratch)
{
    const source *from = argument;
    return gsq_values_load(from->access->kernels, from->item, from->item->part.begin + offset, n,
                           scratch);
}

void gsq_sparse_begin(gsq_selection *selection, const gsq_access *access, const gsq_item *item,
                      void *work, float *scratch)
{
    selection->view = item->view;
    selection->view.work = work;
    selection->held = item->residual + item->part.begin;
    selection->velocity = item->pre.velocity ? item->pre.velocity + item->part.begin : NULL;
    selection->momentum = item->pre.momentum;
    selection->correction = item->pre.correction;
    gsq_selection_preview(selection, peek, &(source){access, item}, scratch);
}

static size_t chunk_length(const gsq_item *item, size_t offset)
{
    return gsq_min(GSQ_CHUNK, item->view.count - offset);
}

/* Whether reading gives just the new velocity of this rank's own input. */
static bool has_plain_momentum(const gsq_access *access, const gsq_preprocessing *pre)
{
    return pre->velocity && !pre->nesterov && pre->correction == 1 && !pre->drain &&
           !access->add_inputs;
}

bool gsq_sparse_read_chunk(const gsq_selection *selection, const gsq_access *access,
                           const gsq_item *item, size_t offset, float *cleared, float *scratch)
{
    size_t n = chunk_length(item, offset);
    cleared = cleared ? cleared + offset : NULL;
    if (selection->ops == &gsq_topk_ops && has_plain_momentum(access, &item->pre)) {
        gsq_addend addend = {
            .input = gsq_values_load(access->kernels, item, item->part.begin + offset, n, scratch),
            .velocity = selection->velocity + offset,
            .momentum = item->pre.momentum,
            .cleared = cleared};
        return !gsq_topk_absorb(&selection->view, offset, n, &addend, selection->held + offset);
    }
    const float *input = gsq_access_read(access, item, offset, n, scratch);
    return gsq_selection_absorb(selection, offset, n, input, cleared);
}

bool gsq_sparse_is_flagged(const gsq_entries *lists, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (lists[i].nonfinite)
            return true;
    return false;
}

static bool add_lists(const gsq_entries *lists, size_t count, size_t offset, size_t n, float *out)
{
    bool finite = true;
    for (size_t i = 0; i < count; i++)
        finite &= gsq_entries_scatter(&lists[i], offset, n, out);
    return finite;
}

/* Lists may share an index, so all quotients are taken before any is stored. */
static void divide_entries(const gsq_entries *lists, size_t count, size_t offset, size_t n,
                           float divisor, float *tensor)
{
    gsq_entries stretches[GSQ_SPARSE_MOST_LISTS];
    for (size_t i = 0; i < count; i++) {
        stretches[i] = gsq_entries_within(&lists[i], offset, n);
        for (size_t e = 0; e < stretches[i].count; e++)
            stretches[i].values[e] = tensor[stretches[i].indices[e]] / divisor;
    }
    for (size_t i = 0; i < count; i++)
        for (size_t e = 0; e < stretches[i].count; e++)
            tensor[stretches[i].indices[e]] = stretches[i].values[e];
}

bool gsq_sparse_write_entries(const gsq_entries *lists, size_t count, const gsq_item *item,
                              size_t offset, size_t n, float *cleared)
{
    bool finite = add_lists(lists, count, offset, n, cleared + offset);
    if (item->post.divisor != 1)
        divide_entries(lists, count, offset, n, item->post.divisor, cleared);
    return finite;
}

bool gsq_sparse_write_chunk(const gsq_entries *lists, size_t count, const gsq_access *access,
                            const gsq_item *item, size_t offset, float *scratch)
{
    size_t n = chunk_length(item, offset);
    bool flagged = gsq_sparse_is_flagged(lists, count), finite = true;
    float *out = gsq_access_target(item, offset, n, scratch);
    if (flagged) {
        gsq_values_fill_nan(item, n, out);
    } else {
        memset(out, 0, n * sizeof *out);
        finite = add_lists(lists, count, offset, n, out);
    }
    gsq_access_write(access, item, offset, n, out);
    return finite && !flagged;
}
