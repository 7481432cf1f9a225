/* Preflight checks: whether the job was started rightly. They end it with a message if not. */
#ifndef GSQ_DROPIN_ENTRY_PREFLIGHT_H
#define GSQ_DROPIN_ENTRY_PREFLIGHT_H

/* Before MPI starts: the program uses the MPI that the drop-in was built for. */
void gsq_preflight_library(void);

/* Just after: that MPI knows the launcher, and every rank has the drop-in. */
void gsq_preflight_job(void);

/* A symbol of any loaded object, also one that a module has loaded for itself; or NULL. */
void *gsq_find_loaded_symbol(const char *name);

#endif
