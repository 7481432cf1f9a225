/* The text of gsq_print_summary and gsq_print_choices. Numbers follow the thread's locale. */
#ifndef GSQ_OBSERVE_SUMMARY_H
#define GSQ_OBSERVE_SUMMARY_H

#include "observe/stats.h"
#include "transport/transport.h"

void gsq_summary_print(FILE *out, const gsq_stats *totals, const gsq_store *store,
                       const gsq_group *world);
gsq_status gsq_summary_print_choices(FILE *out, gsq_store *store);

/* For report=only: how much of the calls' time compression could shorten. */
void gsq_summary_print_waiting(FILE *out, const gsq_stats *totals);

#endif
