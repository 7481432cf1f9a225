/* While it is not clear which tensor a sum is, a codec that needs no state stands in for its own.
 * Each such codec has one name in the library, for sums of any count. */
#ifndef GSQ_DROPIN_STAND_IN_H
#define GSQ_DROPIN_STAND_IN_H

#include "dropin/records.h"

/* The rules for those names, which must come after the user's. */
extern const char gsq_stand_in_rules[];
bool gsq_stand_in_owns(const char *name);

/* The name under which to compress the next sum of this kind. The same on all ranks. A
 * stand-in's noise is never fed back, so it is `precise` where only a few sums will need one. */
const char *gsq_stand_in_next(gsq_record *kind, size_t count, bool precise);

#endif
