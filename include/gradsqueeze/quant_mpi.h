/* Calibrating on several ranks. */
#ifndef GRADSQUEEZE_QUANT_MPI_H
#define GRADSQUEEZE_QUANT_MPI_H

#include <gradsqueeze/quant.h>

#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Collective over an intracommunicator. Gives every rank the merger of all calibrators, byte for
 * byte; their names may differ. If one rank fails, all return its error and keep what they had. */
GSQ_API gsq_status gsq_calibrator_allmerge(gsq_calibrator *calibrator, MPI_Comm comm);

#ifdef __cplusplus
}
#endif

#endif
