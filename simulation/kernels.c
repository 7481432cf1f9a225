/* Stands between the library and its kernels. In a timing run, what would pass over a whole tensor
 * is only charged for. Work on sparse entries is charged for and also done, on entries at random
 * places, because it decides the sizes of messages. */
#include "sim.h"

#include "coll/sparse/sparse.h"
#include "kernels/array.h"
#include "kernels/block.h"
#include "kernels/linear.h"

/* Starting on a list of entries is taken to cost as much as this many of them. */
enum { LIST_ENTRIES = 16 };

#define KERNEL(account, units, call)                                                               \
    do {                                                                                           \
        sim_account outer_account = sim_enter_kernel(account, units);                              \
        if (sim.measuring)                                                                         \
            call;                                                                                  \
        sim_switch(outer_account, 0);                                                              \
    } while (0)

/* The units are counted after the call. */
#define ALWAYS(account, units, call)                                                               \
    do {                                                                                           \
        sim_account outer_account = sim_switch(account, 0);                                        \
        call;                                                                                      \
        sim_switch(account, units);                                                                \
        sim_switch(outer_account, 0);                                                              \
    } while (0)

static bool in_gradient(const float *values)
{
    return (uintptr_t)values - (uintptr_t)sim.gradients < sim.gradient_count * sizeof(float);
}

/* ---- State ---- */

SIM_WRAP(gsq_array_alloc);
SIM_WRAP(gsq_array_free);

void *wrap_gsq_array_alloc(size_t count, size_t size)
{
    return sim.measuring ? real_gsq_array_alloc(count, size) : sim.shared;
}

void wrap_gsq_array_free(void *array)
{
    if (array != sim.shared)
        real_gsq_array_free(array);
}

/* ---- Block codecs and plain additions ---- */

SIM_WRAP(gsq_array_kernels_for);
SIM_WRAP(gsq_block_kernels_for);
static const gsq_array_kernels *array;
static const gsq_block_kernels *block;

static void add(size_t n, const float *a, const float *b, float *out)
{
    KERNEL(SIM_add, n, array->add(n, a, b, out));
}

const gsq_array_kernels *wrap_gsq_array_kernels_for(gsq_simd simd)
{
    static gsq_array_kernels table;
    array = real_gsq_array_kernels_for(simd);
    table = *array;
    table.add = add;
    return &table;
}

static bool encode(const gsq_block_format *format, size_t n, const float *input, float *residual,
                   uint8_t *bytes)
{
    sim_account warm = format->type == GSQ_BLOCK_F32 ? SIM_pack_warm : SIM_encode_warm;
    bool finite = true;
    KERNEL(warm + in_gradient(input), n, finite = block->encode(format, n, input, residual, bytes));
    return finite;
}

static void decode(const gsq_block_format *format, size_t n, const uint8_t *bytes,
                   const float *addend, float *output)
{
    sim_account warm = format->type == GSQ_BLOCK_F32 ? SIM_unpack_warm : SIM_decode_warm;
    KERNEL(warm + (!addend && in_gradient(output)), n,
           block->decode(format, n, bytes, addend, output));
}

/* Only two hosts take this path, and prices are measured on more: it is charged as two passes. */
static void decode_sum(const gsq_block_format *format, size_t n, const uint8_t *first,
                       const uint8_t *second, float *output)
{
    decode(format, n, first, NULL, output);
    decode(format, n, second, output, output);
}

const gsq_block_kernels *wrap_gsq_block_kernels_for(gsq_simd simd)
{
    static const gsq_block_kernels table = {encode, decode, decode_sum};
    block = real_gsq_block_kernels_for(simd);
    return &table;
}

/* ---- PowerSGD ---- */

SIM_WRAP(gsq_linear_kernels_for);
static const gsq_linear_kernels *linear;

static void times_right(const gsq_product *p, const float *m, const float *r, float *l)
{
    KERNEL(SIM_project_left, p->rows * p->columns, linear->times_right(p, m, r, l));
}

static void add_times_right(const gsq_product *p, const float *input, float *m, const float *r,
                            float *l)
{
    KERNEL(SIM_project_left, p->rows * p->columns, linear->add_times_right(p, input, m, r, l));
}

static void times_left(const gsq_product *p, const float *m, const float *l, float *r)
{
    KERNEL(SIM_project_right, p->rows * p->columns, linear->times_left(p, m, l, r));
}

static void outer(const gsq_product *p, const float *l, const float *r, gsq_linear_mode mode,
                  float *m)
{
    KERNEL(mode == GSQ_LINEAR_ADD ? SIM_withdraw : SIM_expand, p->rows * p->columns,
           linear->outer(p, l, r, mode, m));
}

const gsq_linear_kernels *wrap_gsq_linear_kernels_for(gsq_simd simd)
{
    static const gsq_linear_kernels table = {times_right, add_times_right, times_left, outer};
    linear = real_gsq_linear_kernels_for(simd);
    return &table;
}

/* ---- Sparse selection ---- */

SIM_WRAP(gsq_selection_preview);
SIM_WRAP(gsq_selection_absorb);
SIM_WRAP(gsq_selection_choose);

void wrap_gsq_selection_preview(const gsq_selection *selection, gsq_peek peek, const void *source,
                                float *scratch)
{
    KERNEL(SIM_preview, gsq_sample_size(selection->view.count),
           real_gsq_selection_preview(selection, peek, source, scratch));
}

bool wrap_gsq_selection_absorb(const gsq_selection *selection, size_t offset, size_t n,
                               const float *input, float *cleared)
{
    bool finite = true;
    KERNEL(SIM_absorb, n, finite = real_gsq_selection_absorb(selection, offset, n, input, cleared));
    return finite;
}

/* One entry in each of k equal stretches. Ranks choose independently, the worst case for owners. */
static void invent_entries(const gsq_selection *selection, gsq_entries *list)
{
    size_t stretch = selection->view.count / selection->k;
    *list = (gsq_entries){.indices = list->indices, .values = list->values};
    for (size_t i = 0; i < selection->k; i++) {
        uint64_t bits = gsq_mix(selection->view.local_seed, i);
        gsq_entries_push(list, i * stretch + ((bits >> 32) * stretch >> 32),
                         (float)(bits & 0xff) + 1);
    }
}

void wrap_gsq_selection_choose(const gsq_selection *selection, gsq_entries *list)
{
    KERNEL(SIM_choose, selection->k, real_gsq_selection_choose(selection, list));
    if (!sim.measuring)
        invent_entries(selection, list);
}

/* ---- Sparse entries ---- */

SIM_WRAP(gsq_owners_scatter);
SIM_WRAP(gsq_owners_reduce);
SIM_WRAP(gsq_owners_collect);
SIM_WRAP(gsq_entries_encode);
SIM_WRAP(gsq_entries_decode);
SIM_WRAP(gsq_entries_scatter);

void wrap_gsq_owners_scatter(gsq_sparse *s, const gsq_sparse_part *part, gsq_entries chosen,
                             gsq_sparse_slot *slot)
{
    ALWAYS(SIM_sort_by_owner, chosen.count + s->ranks,
           real_gsq_owners_scatter(s, part, chosen, slot));
}

void wrap_gsq_owners_reduce(gsq_sparse *s, const gsq_sparse_part *part, gsq_sparse_slot *slot)
{
    ALWAYS(SIM_select_again, part->share * s->ranks, real_gsq_owners_reduce(s, part, slot));
}

void wrap_gsq_owners_collect(gsq_sparse *s, const gsq_sparse_part *part, gsq_sparse_slot *slot)
{
    ALWAYS(SIM_collect, part->share * s->ranks, real_gsq_owners_collect(s, part, slot));
}

size_t wrap_gsq_entries_encode(const gsq_entries *list, void *bytes)
{
    size_t size;
    ALWAYS(SIM_put_entries, list->count + LIST_ENTRIES,
           size = real_gsq_entries_encode(list, bytes));
    return size;
}

size_t wrap_gsq_entries_decode(const void *bytes, size_t size, size_t limit, size_t range,
                               gsq_entries *list)
{
    size_t before = list->count, used;
    ALWAYS(SIM_take_entries, list->count - before + LIST_ENTRIES,
           used = real_gsq_entries_decode(bytes, size, limit, range, list));
    if (!used || list->nonfinite)
        sim_fail("a list of entries arrived damaged, so messages are not their real size");
    return used;
}

bool wrap_gsq_entries_scatter(const gsq_entries *list, size_t offset, size_t n, float *out)
{
    bool finite = true;
    ALWAYS(SIM_scatter_entries, gsq_entries_within(list, offset, n).count,
           finite = !sim.measuring || real_gsq_entries_scatter(list, offset, n, out));
    return finite;
}
