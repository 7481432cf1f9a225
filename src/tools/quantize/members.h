/* Walks a JSON object one member at a time. As one tree, a large header would take twenty times its
 * size in memory. */
#ifndef GSQ_TOOLS_QUANTIZE_MEMBERS_H
#define GSQ_TOOLS_QUANTIZE_MEMBERS_H

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>

enum { MEMBER_MAX_KEY = 65536 };

typedef struct {
    const char *at, *end;
} json_cursor;

/* Called with the cursor at the member's value, which it must take. */
typedef gsq_status member_visitor(void *user, const char *key, json_cursor *cursor);

gsq_status cursor_each_member(json_cursor *cursor, member_visitor *visit, void *user);

/* Takes one value of at most `limit` bytes, which the caller releases. */
gsq_status cursor_take_value(json_cursor *cursor, size_t limit, json_t **value);

/* The same for a string. It may hold NUL. */
gsq_status cursor_take_string(json_cursor *cursor, size_t limit, json_t **value);

/* Passes a string that is known to be sound, without the memory that decoding it takes. */
void cursor_skip_string(json_cursor *cursor);

/* Takes `word` if it comes next. */
bool cursor_accept(json_cursor *cursor, const char *word);
void cursor_skip_space(json_cursor *cursor);

/* NULL unless the value is a string without NUL. */
const char *plain_string(const json_t *value);

#endif
