/* While it is not clear which tensor a sum is, it gets a fallback codec that needs no state; the
 * report calls that "standing in". Each such codec has one name in the library, for any count. */
#ifndef GSQ_DROPIN_COMPRESS_FALLBACK_H
#define GSQ_DROPIN_COMPRESS_FALLBACK_H

#include "dropin/compress/records.h"

/* The rules for those names, which must come after the user's. */
extern const char gsq_fallback_rules[];
bool gsq_fallback_owns(const char *name);

/* The name under which to compress the next sum of this kind. The same on all ranks. A
 * fallback's noise is never fed back, so it is `precise` where only a few sums will need one. */
const char *gsq_fallback_next(gsq_sum_record *kind, size_t count, bool precise);

#endif
