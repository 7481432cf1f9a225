/* What gsq-run must know of a program before it runs, since the drop-in would get no turn to see
 * it. */
#ifndef GSQ_TOOLS_RUN_PROGRAM_H
#define GSQ_TOOLS_RUN_PROGRAM_H

#include <limits.h>
#include <stdbool.h>

/* All false and empty for a script, or a file that cannot be read. */
typedef struct {
    bool is_static; /* it has no dynamic loader, so nothing can be preloaded */
    bool holds_mpi; /* by its symbols, which a stripped program lacks */
    /* The libmpi that it would load, if it names only Open MPI's Fortran libraries. */
    char indirect_mpi[PATH_MAX];
} program_facts;

/* `name` is looked up as execvp does. */
void program_inspect(const char *name, program_facts *facts);

#endif
