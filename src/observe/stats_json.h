/* The text of gsq_print_stats_json. docs/observing.md has the schema. */
#ifndef GSQ_OBSERVE_STATS_JSON_H
#define GSQ_OBSERVE_STATS_JSON_H

#include "observe/stats.h"

/* Call it between gsq_c_numbers_enter and gsq_c_numbers_leave. */
gsq_status gsq_stats_print_json(FILE *out, const gsq_stats *totals, const gsq_store *store,
                                int rank, int ranks);

#endif
