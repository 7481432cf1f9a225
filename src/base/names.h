/* Matching names: keys and codecs loosely, tensors by glob. None of it depends on the locale. */
#ifndef GSQ_BASE_NAMES_H
#define GSQ_BASE_NAMES_H

#include <gradsqueeze/types.h>

#include <stdbool.h>

/* What must be escaped to stay part of a glob or a value. The last two bytes begin a no-break space
 * and a byte-order mark, which would be trimmed. */
#define GSQ_RULE_SYNTAX "=,;#\"' \t\v\f\r\n\xC2\xEF"

/* Ignores case, '-' and '_'. */
bool gsq_names_equal(const char *a, const char *b);

/* Finds the known name nearest to an unknown one. Starts as {.unknown = name}. */
typedef struct {
    const char *unknown;
    const char *best;
    size_t distance;
} gsq_nearest;

void gsq_nearest_offer(gsq_nearest *nearest, const char *known);

/* GSQ_ERR_OPTION: "unknown `what` 'ratoi'; did you mean 'ratio'?" */
gsq_status gsq_nearest_fail(const gsq_nearest *nearest, const char *what);

/* fnmatch, byte by byte. */
bool gsq_glob_matches(const char *glob, const char *name);

/* Text for a rule's glob that matches only `name`. The caller frees it; NULL without memory. */
char *gsq_glob_escape(const char *name);

#endif
