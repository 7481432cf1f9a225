#include "base/rules.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

#define RULE_END ";#\r\n"

typedef struct {
    const char *at; /* the next character of the text */
    char *out;      /* where the next string goes */
    gsq_pair *pair; /* where the next pair goes */
} scanner;

static bool is_among(char c, const char *set)
{
    return c && strchr(set, c);
}

/* The length of the character at `at`, with its backslash if it has one. */
static size_t width(const char *at)
{
    if (at[0] != '\\' || !at[1])
        return 1;
    return at[1] == '\r' && at[2] == '\n' ? 3 : 2;
}

/* The length of the space at `at`, or 0. Byte-order marks and no-break spaces count, and so does an
 * escaped line end outside a glob, which continues the line. */
static size_t space(const char *at, bool in_glob)
{
    if (is_among(*at, " \t\v\f"))
        return 1;
    if (!strncmp(at, "\xC2\xA0", 2))
        return 2;
    if (!strncmp(at, "\xEF\xBB\xBF", 3))
        return 3;
    return !in_glob && at[0] == '\\' && is_among(at[1], "\r\n") ? width(at) : 0;
}

static const char *skip_spaces(const char *at, bool in_glob)
{
    while (space(at, in_glob))
        at += space(at, in_glob);
    return at;
}

/* The first unescaped character among `stops`, or the end of the text. */
static const char *find(const char *at, const char *stops)
{
    while (*at && !is_among(*at, stops))
        at += width(at);
    return at;
}

/* Where [at, end) ends without its trailing spaces. */
static const char *trim(const char *at, const char *end, bool in_glob)
{
    const char *last = at;
    while ((at = skip_spaces(at, in_glob)) < end) {
        at += width(at);
        last = at;
    }
    return last;
}

static const char *store(scanner *s, const char *at, const char *end, bool keep_escapes)
{
    const char *string = s->out;
    while (at < end) {
        if (!keep_escapes && *at == '\\' && at + 1 < end)
            at++;
        *s->out++ = *at++;
    }
    *s->out++ = '\0';
    return string;
}

static gsq_status scan_glob(scanner *s, const char **glob)
{
    const char *colon = NULL;
    for (const char *at = s->at; *(at = find(at, ":=" RULE_END)) == ':'; at++)
        colon = at;
    if (!colon)
        return GSQ_OK;
    const char *start = skip_spaces(s->at, true);
    const char *end = trim(start, colon, true);
    if (start == end)
        return GSQ_FAIL(GSQ_ERR_OPTION, "the glob before ':' is missing");
    if (is_among(*start, "\"'") && find(start + 1, (char[]){*start, '\0'}) == end - 1)
        start++, end--;
    *glob = store(s, start, end, true);
    s->at = colon + 1;
    return GSQ_OK;
}

static gsq_status scan_quoted(scanner *s, const char **value)
{
    const char *end = find(s->at + 1, (char[]){*s->at, '\r', '\n', '\0'});
    if (*end != *s->at)
        return GSQ_FAIL(GSQ_ERR_OPTION, "the closing quote is missing");
    *value = store(s, s->at + 1, end, false);
    s->at = skip_spaces(end + 1, false);
    if (*s->at && !is_among(*s->at, "," RULE_END))
        return GSQ_FAIL(GSQ_ERR_OPTION, "a comma is missing after the quoted '%.200s'", *value);
    return GSQ_OK;
}

static gsq_status scan_value(scanner *s, const char **value)
{
    const char *start = s->at = skip_spaces(s->at, false);
    if (is_among(*start, "\"'"))
        return scan_quoted(s, value);
    s->at = find(start, "," RULE_END);
    *value = store(s, start, trim(start, s->at, false), false);
    const char *gap = find(start, " \t," RULE_END);
    if (*find(gap, "=," RULE_END) == '=')
        return GSQ_FAIL(GSQ_ERR_OPTION, "a comma is missing in '%.200s'", *value);
    return GSQ_OK;
}

static gsq_status scan_pair(scanner *s, gsq_pair *pair)
{
    const char *equals = find(s->at, "=," RULE_END);
    if (*equals != '=')
        return scan_value(s, &pair->value);
    pair->key = store(s, s->at, trim(s->at, equals, false), false);
    s->at = equals + 1;
    GSQ_TRY(scan_value(s, &pair->value));
    if (!*pair->key)
        return GSQ_FAIL(GSQ_ERR_OPTION, "the key before '=%.200s' is missing", pair->value);
    if (!*pair->value)
        return GSQ_FAIL(GSQ_ERR_OPTION, "'%.200s=' has no value", pair->key);
    return GSQ_OK;
}

/* Stops on the character that ends the rule, past any comment. */
static gsq_status scan_rule(scanner *s, gsq_rule *rule)
{
    GSQ_TRY(scan_glob(s, &rule->glob));
    rule->pairs = s->pair;
    while (*(s->at = skip_spaces(s->at, false)) && !is_among(*s->at, RULE_END)) {
        if (*s->at == ',')
            s->at++;
        else
            GSQ_TRY(scan_pair(s, s->pair++));
    }
    rule->count = (size_t)(s->pair - rule->pairs);
    if (rule->glob && !rule->count)
        return GSQ_FAIL(GSQ_ERR_OPTION, "nothing is set after '%.200s:'", rule->glob);
    if (*s->at == '#')
        s->at += strcspn(s->at, "\r\n");
    return GSQ_OK;
}

static size_t count_line_ends(const char *at, const char *end)
{
    size_t count = 0;
    for (; at < end; at++)
        count += *at == '\n' || (*at == '\r' && at[1] != '\n');
    return count;
}

static gsq_status scan_rules(const char *text, const char *source, gsq_rules *rules)
{
    scanner s = {text, stpcpy(rules->strings, source) + 1, rules->pairs};
    size_t line = strpbrk(text, "\r\n") ? 1 : 0;
    while (*s.at) {
        const char *start = s.at;
        gsq_rule rule = {.source = rules->strings, .line = line};
        GSQ_TRY(gsq_rule_locate(&rule, scan_rule(&s, &rule)));
        if (rule.count)
            rules->items[rules->count++] = rule;
        s.at += *s.at != '\0';
        line += count_line_ends(start, s.at);
    }
    return GSQ_OK;
}

gsq_status gsq_rules_parse(const char *text, const char *source, gsq_rules *rules)
{
    *rules = (gsq_rules){0};
    if (!text)
        return GSQ_OK;
    size_t length = strnlen(text, GSQ_RULES_MAX_BYTES + 1);
    if (length > GSQ_RULES_MAX_BYTES)
        return GSQ_FAIL(GSQ_ERR_OPTION, "%s: longer than the limit of %d MiB", source,
                        GSQ_RULES_MAX_BYTES >> 20);
    size_t most = 1; /* rules, and pairs */
    for (const char *at = text; (at = strpbrk(at, ",;\r\n")); at++)
        most++;
    rules->items = gsq_calloc(most, sizeof *rules->items);
    rules->pairs = gsq_calloc(most, sizeof *rules->pairs);
    /* Each string's terminator takes the place of the character that ended it. */
    rules->strings = gsq_calloc(strlen(source) + length + 2, 1);
    gsq_status status = GSQ_ERR_MEMORY;
    if (rules->items && rules->pairs && rules->strings)
        status = scan_rules(text, source, rules);
    if (status != GSQ_OK)
        gsq_rules_free(rules);
    return status;
}

void gsq_rules_free(gsq_rules *rules)
{
    free(rules->items);
    free(rules->pairs);
    free(rules->strings);
    *rules = (gsq_rules){0};
}

gsq_status gsq_rule_locate(const gsq_rule *rule, gsq_status status)
{
    if (status == GSQ_OK)
        return GSQ_OK;
    if (rule->line)
        return GSQ_FAIL(status, "%s, line %zu: %s", rule->source, rule->line, gsq_last_error());
    return GSQ_FAIL(status, "%s: %s", rule->source, gsq_last_error());
}
