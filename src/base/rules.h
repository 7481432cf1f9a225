/* The grammar of options: text in, rules out. What the keys mean is the caller's business.
 *
 *     codec=topk, ratio=1%; embed.*: powersgd, rank=8   # a comment
 */
#ifndef GSQ_BASE_RULES_H
#define GSQ_BASE_RULES_H

#include <gradsqueeze/types.h>

#include <stdbool.h>

enum { GSQ_RULES_MAX_BYTES = 16 << 20 };

/* Trimmed, with escapes and quotes removed. */
typedef struct {
    const char *key; /* NULL for a bare word, which is then the value */
    const char *value;
} gsq_pair;

typedef struct {
    const char *glob; /* NULL if the rule has none; its escapes are kept for fnmatch */
    const gsq_pair *pairs;
    size_t count; /* at least 1 */
    const char *source;
    size_t line; /* from 1; 0 if the text is a single line */
} gsq_rule;

typedef struct {
    gsq_rule *items; /* in the order written */
    size_t count;
    gsq_pair *pairs;
    char *strings;
} gsq_rules;

/* `text` may be NULL. `source` names it in messages. Both are copied. On failure there is nothing
 * to free. */
gsq_status gsq_rules_parse(const char *text, const char *source, gsq_rules *rules);
void gsq_rules_free(gsq_rules *rules);

/* Puts the rule's place before this thread's last error, unless `status` is GSQ_OK; returns it. */
gsq_status gsq_rule_locate(const gsq_rule *rule, gsq_status status);

#endif
