/* Failures are a status plus a sentence kept per thread. */
#ifndef GSQ_BASE_ERROR_H
#define GSQ_BASE_ERROR_H

#include <gradsqueeze/types.h>

#define GSQ_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

enum { GSQ_ERROR_SIZE = 1024 };

/* Sets the text of gsq_last_error(), which may itself be among the arguments. */
void gsq_error_set(const char *format, ...) GSQ_PRINTF(1, 2);

/* `return GSQ_FAIL(GSQ_ERR_IO, "cannot read %s", path);` A macro, so analysers see the status. */
#define GSQ_FAIL(status, ...) (gsq_error_set(__VA_ARGS__), (status))

/* Returns from the calling function if `call` fails. */
#define GSQ_TRY(call)                                                                              \
    do {                                                                                           \
        gsq_status tried_ = (call);                                                                \
        if (tried_ != GSQ_OK)                                                                      \
            return tried_;                                                                         \
    } while (0)

/* One line on standard error. */
void gsq_warn(const char *format, ...) GSQ_PRINTF(1, 2);

#endif
