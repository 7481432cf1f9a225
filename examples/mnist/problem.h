/* Why something failed, as a sentence for the user. */
#ifndef MNIST_PROBLEM_H
#define MNIST_PROBLEM_H

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>

typedef struct {
    char text[1024]; /* empty while all is well */
} problem;

/* Keeps the first problem. Returns false, so that a failing function can return the call. */
__attribute__((format(printf, 2, 3))) static inline bool complain(problem *p, const char *format,
                                                                  ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!p->text[0])
        vsnprintf(p->text, sizeof p->text, format, arguments);
    va_end(arguments);
    return false;
}

#endif
