/* While it is not clear which tensor a sum is, it gets a fallback codec that needs no state; the
 * report calls that "standing in". Each such codec has one name in the library, for any count. */
#ifndef GSQ_DROPIN_COMPRESS_FALLBACK_H
#define GSQ_DROPIN_COMPRESS_FALLBACK_H

#include "dropin/compress/records.h"

/* The rules for those names, which must come after the user's. */
extern const char gsq_fallback_rules[];
bool gsq_fallback_owns(const char *name);

typedef enum {
    GSQ_FALLBACK_ROT05,
    GSQ_FALLBACK_ROT1,
    GSQ_FALLBACK_ROT2,
    GSQ_FALLBACK_ROT4,
    GSQ_FALLBACK_INT8,
    GSQ_FALLBACKS
} gsq_fallback;

/* For the next sum of this kind. The same on all ranks. A fallback's noise is never fed back, so it
 * is `precise` where only a few sums will need one. */
gsq_fallback gsq_fallback_choose(const gsq_sum_record *kind, size_t count, bool precise);
const char *gsq_fallback_name(gsq_fallback fallback);

#endif
