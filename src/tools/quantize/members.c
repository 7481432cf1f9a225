#include "tools/quantize/members.h"

#include "base/numbers.h"

#include <string.h>

static gsq_status expected(const json_cursor *cursor, const char *what)
{
    int shown = (int)gsq_min((size_t)(cursor->end - cursor->at), 24);
    return GSQ_FAIL(GSQ_ERR_FORMAT, "bad JSON: expected %s at '%.*s'", what, shown, cursor->at);
}

void cursor_skip_space(json_cursor *cursor)
{
    while (cursor->at < cursor->end && *cursor->at && strchr(" \t\r\n", *cursor->at))
        cursor->at++;
}

bool cursor_accept(json_cursor *cursor, const char *word)
{
    size_t length = strlen(word);
    cursor_skip_space(cursor);
    if ((size_t)(cursor->end - cursor->at) < length || memcmp(cursor->at, word, length) != 0)
        return false;
    cursor->at += length;
    return true;
}

gsq_status cursor_take_value(json_cursor *cursor, size_t limit, json_t **value)
{
    enum {
        FLAGS = JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL
    };
    cursor_skip_space(cursor);
    size_t left = (size_t)(cursor->end - cursor->at);
    json_error_t error;
    *value = json_loadb(cursor->at, gsq_min(left, limit), FLAGS, &error);
    if (!*value && left > limit && (size_t)error.position >= limit)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "a name or description is longer than %zu bytes", limit);
    if (!*value)
        return GSQ_FAIL(GSQ_ERR_FORMAT, "bad JSON: %s", error.text);
    cursor->at += error.position;
    return GSQ_OK;
}

gsq_status cursor_take_string(json_cursor *cursor, size_t limit, json_t **value)
{
    if (!cursor_accept(cursor, "\""))
        return expected(cursor, "a string");
    cursor->at--;
    return cursor_take_value(cursor, limit, value);
}

void cursor_skip_string(json_cursor *cursor)
{
    cursor_accept(cursor, "\"");
    while (*cursor->at != '"')
        cursor->at += *cursor->at == '\\' ? 2 : 1;
    cursor->at++;
}

const char *plain_string(const json_t *value)
{
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

static gsq_status take_member(json_cursor *cursor, member_visitor *visit, void *user)
{
    json_t *key;
    GSQ_TRY(cursor_take_string(cursor, MEMBER_MAX_KEY, &key));
    const char *name = plain_string(key);
    gsq_status status = !name ? GSQ_FAIL(GSQ_ERR_FORMAT, "a name holds a NUL character")
                        : cursor_accept(cursor, ":") ? visit(user, name, cursor)
                                                     : expected(cursor, "':'");
    json_decref(key);
    return status;
}

gsq_status cursor_each_member(json_cursor *cursor, member_visitor *visit, void *user)
{
    if (!cursor_accept(cursor, "{"))
        return expected(cursor, "'{'");
    if (cursor_accept(cursor, "}"))
        return GSQ_OK;
    do
        GSQ_TRY(take_member(cursor, visit, user));
    while (cursor_accept(cursor, ","));
    return cursor_accept(cursor, "}") ? GSQ_OK : expected(cursor, "',' or '}'");
}
