/* Options for a whole job. mpirun does not forward the environment, so rank 0 reads GSQ_CONFIG and
 * GSQ_OPTIONS for every rank that has none of its own. */
#ifndef GSQ_CORE_ENVIRONMENT_H
#define GSQ_CORE_ENVIRONMENT_H

#include "options/options.h"
#include "transport/transport.h"

/* What rank 0 found in its environment, or this rank in its own. Each may be NULL. */
typedef struct {
    char *file_path, *file_text, *variable;
} gsq_environment;

/* Collective; it takes part even when it fails on this rank. */
gsq_status gsq_environment_share(gsq_environment *environment, const gsq_group *world,
                                 const char *argument);
void gsq_environment_free(gsq_environment *environment);

/* Parses the argument with the environment, and gives the statement that all ranks must share for
 * `function`, which the caller frees. `current` are the options being replaced, or NULL. */
gsq_status gsq_environment_parse(const gsq_environment *environment, const char *argument,
                                 const gsq_options *current, const char *function,
                                 gsq_options **options, char **statement);

#endif
