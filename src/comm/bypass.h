#ifndef GSQ_COMM_BYPASS_H
#define GSQ_COMM_BYPASS_H

#include <stdbool.h>
#include <stddef.h>

/* memcpy that writes past the caches where the CPU can, and is ordered before later stores.
 *
 * For bulk data that another core reads next. Between cores that share no cache, taking each line
 * from the writer and winning it back for the ring's next lap is slower than going through memory.
 */
void gsq_copy_past_caches(void *to, const void *from, size_t size);

/* Which way is faster depends on where the ranks' cores lie, which a virtual machine hides and even
 * changes. So large calls are timed both ways. The choice never affects a result. Starts as {0}. */
typedef struct {
    double cost[2]; /* seconds an element, through the caches and past them; 0 until tried */
    unsigned calls;
} gsq_bypass;

bool gsq_bypass_choose(const gsq_bypass *bypass);
void gsq_bypass_learn(gsq_bypass *bypass, bool bypassed, double cost);

#endif
