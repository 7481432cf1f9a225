#include "tools/quantize/draft.h"

#include "base/numbers.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct draft {
    struct draft *older;
    char path[];
} draft;

static draft *volatile newest; /* a folder is older than its files, and so is removed after them */

static void remove_all(void)
{
    for (const draft *at = newest; at; at = at->older)
        if (unlink(at->path) != 0)
            rmdir(at->path);
}

static void end_by_signal(int number)
{
    remove_all();
    signal(number, SIG_DFL);
    raise(number);
}

/* Signals wait while the list changes, and until the handler can know of a new file. */
static sigset_t hold_signals(void)
{
    static const int fatal[] = {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM, SIGXCPU};
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    for (size_t i = 0; i < GSQ_COUNT_OF(fatal); i++)
        if (signal(fatal[i], end_by_signal) == SIG_IGN) /* as under nohup */
            signal(fatal[i], SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* the write then fails, with a cause */
    return before;
}

static char *add(const char *start, size_t length, const char *separator, const char *name)
{
    size_t size = length + strlen(separator) + strlen(name) + 1;
    draft *made = malloc(sizeof *made + size);
    if (!made)
        return NULL;
    snprintf(made->path, size, "%.*s%s%s", (int)length, start, separator, name);
    made->older = newest;
    newest = made;
    return made->path;
}

/* A file if `descriptor` is given, else a folder. */
static const char *create(const char *target, int *descriptor)
{
    sigset_t before = hold_signals();
    const char *slash = strrchr(target, '/');
    size_t folder = slash ? (size_t)(slash - target) + 1 : 0;
    char *path = add(target, folder, "", "gsq-quantize-partial-XXXXXX");
    if (path && (descriptor ? (*descriptor = mkstemp(path)) < 0 : !mkdtemp(path))) {
        *path = '\0'; /* the name may be another program's */
        path = NULL;
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    return path;
}

const char *draft_file(const char *target, int *descriptor)
{
    return create(target, descriptor);
}

const char *draft_folder(const char *target)
{
    return create(target, NULL);
}

const char *draft_member(const char *folder, const char *name)
{
    sigset_t before = hold_signals();
    const char *path = add(folder, strlen(folder), "/", name);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return path;
}

void drafts_end(void)
{
    sigset_t before = hold_signals();
    remove_all();
    while (newest) {
        draft *old = newest;
        newest = old->older;
        free(old);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
}
