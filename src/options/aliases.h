/* Other names by which the rules know a tensor. */
#ifndef GSQ_OPTIONS_ALIASES_H
#define GSQ_OPTIONS_ALIASES_H

#include <gradsqueeze/types.h>

/* In a list, where those of one name are neighbours. */
typedef struct gsq_alias {
    struct gsq_alias *next;
    const char *alias;
    char name[];
} gsq_alias;

/* A list of one. */
gsq_status gsq_alias_create(const char *name, const char *alias, gsq_alias **created);
void gsq_aliases_free(gsq_alias *list);

/* The first one of that name, or NULL. */
gsq_alias *gsq_aliases_find(gsq_alias *list, const char *name);

/* Takes it over. */
void gsq_aliases_add(gsq_alias **list, gsq_alias *added);

#endif
