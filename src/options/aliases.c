#include "options/aliases.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

gsq_status gsq_alias_create(const char *name, const char *alias, gsq_alias **created)
{
    if (!name || !alias)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "a name or its alias is NULL");
    size_t name_size = strlen(name) + 1, alias_size = strlen(alias) + 1;
    if (name_size > GSQ_MAX_NAME + 1 || alias_size > GSQ_MAX_NAME + 1)
        return GSQ_FAIL(GSQ_ERR_ARGUMENT, "the name '%.200s' or its alias has more than %d bytes",
                        name, GSQ_MAX_NAME);
    gsq_alias *node = gsq_calloc(1, sizeof *node + name_size + alias_size);
    if (!node)
        return GSQ_ERR_MEMORY;
    memcpy(node->name, name, name_size);
    node->alias = memcpy(node->name + name_size, alias, alias_size);
    *created = node;
    return GSQ_OK;
}

void gsq_aliases_free(gsq_alias *list)
{
    for (gsq_alias *next; list; list = next) {
        next = list->next;
        free(list);
    }
}

gsq_alias *gsq_aliases_find(gsq_alias *list, const char *name)
{
    while (list && strcmp(list->name, name) != 0)
        list = list->next;
    return list;
}

void gsq_aliases_add(gsq_alias **list, gsq_alias *added)
{
    gsq_alias *sibling = gsq_aliases_find(*list, added->name);
    gsq_alias **place = sibling ? &sibling->next : list;
    added->next = *place;
    *place = added;
}
