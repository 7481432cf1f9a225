/* Checks that the drop-in is in the company it needs. Both end the job with a message if not. */
#ifndef GSQ_DROPIN_COMPANY_H
#define GSQ_DROPIN_COMPANY_H

/* Before MPI starts: the program uses the MPI that the drop-in was built for. */
void gsq_company_check_library(void);

/* Just after: every rank has the drop-in. */
void gsq_company_check_ranks(void);

#endif
