/* A caller's tensor of any type, read and written as tiles of floats. */
#ifndef GSQ_QUANT_SOURCE_H
#define GSQ_QUANT_SOURCE_H

#include "base/numbers.h"
#include "kernels/array.h"
#include "kernels/quant.h"
#include "quant/call.h"

/* Stays in the L1 cache. A multiple of 8, so that tiles of packed codes start on a byte. */
enum { GSQ_TILE = 2048 };

typedef struct {
    const gsq_tensor *tensor;
    const char *name; /* for messages; never NULL */
    size_t count;
    const gsq_array_kernels *array;
    const gsq_quant_kernels *quant;
} gsq_source;

/* Loops over tiles: `n` elements from `at` on. */
#define GSQ_EACH_TILE(at, n, count)                                                                \
    for (size_t at = 0, n; (n = gsq_min(GSQ_TILE, (count)-at)) > 0; at += n)

gsq_status gsq_source_open(const gsq_tensor *tensor, gsq_source *source);

/* The same for a tensor whose name selects state, and so must be there. */
gsq_status gsq_source_open_named(const gsq_tensor *tensor, gsq_source *source);

/* Gives n elements from `at` on: in place if they are floats, else converted into `scratch`. */
const float *gsq_source_read(const gsq_source *source, size_t at, size_t n, float *scratch);

/* Where to put results for `out`, an array of the source's type, before gsq_source_write(). */
float *gsq_source_target(const gsq_source *source, void *out, size_t at, float *scratch);
void gsq_source_write(const gsq_source *source, void *out, size_t at, size_t n, const float *tile);

/* Rounds a tile to one of the 16-bit types, and leaves it as floats. */
void gsq_source_round(const gsq_source *source, gsq_dtype dtype, size_t n, const float *in,
                      float *out);

void gsq_source_zero(const gsq_source *source, size_t at);

/* The largest finite value of the source's type. */
float gsq_source_limit(const gsq_source *source);

/* The smallest and largest value; an error if any is not finite. */
gsq_status gsq_source_bounds(const gsq_source *source, gsq_interval *range);
gsq_status gsq_source_check_finite(const gsq_source *source);
gsq_status gsq_source_not_finite(const gsq_source *source);

gsq_status gsq_source_match(const gsq_source *source, const gsq_tensor *other);

static inline gsq_interval gsq_interval_join(gsq_interval a, gsq_interval b)
{
    return (gsq_interval){gsq_lane_min(a.low, b.low), gsq_lane_max(a.high, b.high)};
}

static inline float gsq_interval_magnitude(gsq_interval range)
{
    return gsq_lane_max(-range.low, range.high);
}

#endif
