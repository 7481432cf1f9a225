/* Command-line flags, described by a table. */
#ifndef MNIST_FLAGS_H
#define MNIST_FLAGS_H

#include "problem.h"

/* One of the four pointers is set. A table ends with a row that has no name. */
typedef struct {
    const char *name, *help;
    bool *on;
    const char **text;
    long *whole;
    double *real;
    double least, most;
} flag;

/* `tables` ends with NULL. Takes "--name value" and "--name=value". */
bool flags_parse(const flag *const *tables, int argc, char **argv, problem *p);
void flags_print_help(const flag *const *tables);

#endif
