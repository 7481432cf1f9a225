/* The threaded cases of the preloaded program, with the drop-in linked in. This is quick enough for
 * ThreadSanitizer. */
#include <stdlib.h>

__attribute__((constructor)) static void choose_cases(void)
{
    setenv("GSQ_DROPIN_OPTIONS", "int8", 1);
    setenv("CK_INCLUDE_TAGS", "threads", 1);
}
