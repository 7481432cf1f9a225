/* Settings that are valid but do nothing: globs that match no name, and keys that nothing reads. */
#ifndef GSQ_OPTIONS_UNUSED_H
#define GSQ_OPTIONS_UNUSED_H

#include "options/settings.h"

/* When `next` replaces `options`: gives it the aliases, and the marks of the globs that it keeps.
 */
void gsq_options_hand_over(gsq_options *options, gsq_options *next);

/* Each prints at most one warning, and returns whether it did. The first is of the globs that are
 * neither marked nor `exempt`, which may be NULL; the second is of those that `next` lacks too. */
bool gsq_options_warn_unmatched(const gsq_options *options, bool (*exempt)(const char *glob));
bool gsq_options_warn_dropped(const gsq_options *options, const gsq_options *next);
/* Of the keys that belong to a codec, policy or feature that is not in use. */
bool gsq_options_warn_unread(const gsq_options *options, bool in_dropin);

#endif
