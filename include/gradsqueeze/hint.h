/* Tells the drop-in which tensor an MPI_Allreduce carries. Needs no library to link: without the
 * drop-in, the call does nothing. */
#ifndef GRADSQUEEZE_HINT_H
#define GRADSQUEEZE_HINT_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Defined by libgradsqueeze-mpi.so. Other languages may look it up by this name. */
__attribute__((weak, visibility("default"))) void gsq_dropin_hint(const char *name, int ndim,
                                                                  const size_t *shape);

/* Names this thread's next MPI_Allreduce or MPI_Iallreduce. All ranks must give the same hint, or
 * the sum stays exact. The name and the shape are copied; ndim 0 gives no shape. */
static inline void gsq_hint(const char *name, int ndim, const size_t *shape)
{
    if (gsq_dropin_hint)
        gsq_dropin_hint(name, ndim, shape);
}

#ifdef __cplusplus
}
#endif

#endif
