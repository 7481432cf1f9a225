/* Starting and stopping the drop-in, with MPI. */
#ifndef GSQ_DROPIN_ENTRY_INIT_H
#define GSQ_DROPIN_ENTRY_INIT_H

/* MPI_Init if `provided` is NULL, else MPI_Init_thread. Wrong options end the process. */
int gsq_job_start(int *argc, char ***argv, int required, int *provided);
int gsq_job_finish(void);

/* After and before a binding of MPI's own that starts or ends it, perhaps without the above. */
void gsq_job_adopt(void);
void gsq_job_stop(void);

/* For an allreduce that comes while the drop-in is not running: says why, if that is news. */
void gsq_job_explain_bypass(void);

#endif
