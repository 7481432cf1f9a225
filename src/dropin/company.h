/* Checks that the drop-in is in the company it needs. All end the job with a message if not. */
#ifndef GSQ_DROPIN_COMPANY_H
#define GSQ_DROPIN_COMPANY_H

/* Before MPI starts: the program uses the MPI that the drop-in was built for. */
void gsq_company_check_library(void);

/* Just after: that MPI knows the launcher, and every rank has the drop-in. */
void gsq_company_check_launcher(void);
void gsq_company_check_ranks(void);

/* A symbol of any loaded object, also one that a module has loaded for itself; or NULL. */
void *gsq_company_find(const char *name);

#endif
