/* What the public calls share: their arguments' checks, and the floating-point mode. */
#ifndef GSQ_QUANT_CALL_H
#define GSQ_QUANT_CALL_H

#include "base/error.h"
#include "sys/cpu.h"

#include <gradsqueeze/quant.h>

/* Returns GSQ_ERR_ARGUMENT from the calling function unless the condition holds. */
#define GSQ_QUANT_NEED(condition, ...)                                                             \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return GSQ_FAIL(GSQ_ERR_ARGUMENT, __VA_ARGS__);                                        \
    } while (0)

#define GSQ_QUANT_NEED_POINTER(pointer) GSQ_QUANT_NEED(pointer, "%s is NULL", #pointer)

/* For a public struct that starts with its size. One from a newer header may be longer. */
#define GSQ_QUANT_NEED_SIZED(pointer)                                                              \
    GSQ_QUANT_NEED((pointer) && (pointer)->size >= sizeof *(pointer),                              \
                   "%s is NULL, or its size field is not set to its sizeof", #pointer)

/* Returns the status of `call`, made in the mode that kernels assume. */
#define GSQ_QUANT_RETURN(call)                                                                     \
    do {                                                                                           \
        uint64_t mode_ = gsq_fp_enter();                                                           \
        gsq_status status_ = (call);                                                               \
        gsq_fp_leave(mode_);                                                                       \
        return status_;                                                                            \
    } while (0)

#endif
