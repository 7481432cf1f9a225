/* Copying bulk data that another core reads next, either through the caches or past them.
 *
 * Between cores that share no cache, taking each line from the writer and winning it back for the
 * next lap of a buffer is slower than going through memory. Where the ranks' cores lie is something
 * that a virtual machine hides and even changes, so large calls are timed both ways. The choice
 * never affects a result.
 */
#ifndef GSQ_SHM_NONTEMPORAL_H
#define GSQ_SHM_NONTEMPORAL_H

#include <stdbool.h>
#include <stddef.h>

/* Starts as {0}. */
typedef struct {
    double cost[2]; /* seconds an element, through the caches and past them; 0 until tried */
    unsigned calls;
    bool active;     /* this call writes past the caches */
    size_t elements; /* of this call, if it is large enough to time; else 0 */
    double started;  /* 0 until then */
} gsq_nontemporal;

/* Chooses the way for a call. */
void gsq_nontemporal_open(gsq_nontemporal *nontemporal, size_t elements);

/* The clock runs from the call's first start to its first stop. */
void gsq_nontemporal_start(gsq_nontemporal *nontemporal);
void gsq_nontemporal_stop(gsq_nontemporal *nontemporal);

/* memcpy, ordered before later stores either way. */
void gsq_nontemporal_copy(const gsq_nontemporal *nontemporal, void *to, const void *from,
                          size_t size);

#endif
