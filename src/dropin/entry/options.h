/* The job's options, in gsq_job. */
#ifndef GSQ_DROPIN_ENTRY_OPTIONS_H
#define GSQ_DROPIN_ENTRY_OPTIONS_H

#include "dropin/job.h"

/* Local, before MPI starts. Errors in the options are left for the next function to report. */
bool gsq_job_asks_for_thread(void);

/* These are collective. The second warns of globs that matched no name on any rank. */
gsq_status gsq_job_load_options(void);
void gsq_job_unload_options(void);

#endif
