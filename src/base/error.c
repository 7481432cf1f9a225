#include "base/error.h"

#include "base/utf8.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[GSQ_ERROR_SIZE];

/* A long name is cut off wherever its room ends, and callers decode the message as UTF-8. Names
 * come from model files, and must not steer a terminal or split a log's line. Backslashes stay as
 * they are, since one message is often quoted in the next. */
__attribute__((format(printf, 2, 0))) static void format_message(char text[GSQ_ERROR_SIZE],
                                                                 const char *format, va_list args)
{
    char raw[GSQ_ERROR_SIZE];
    vsnprintf(raw, sizeof raw, format, args);
    size_t used = 0;
    for (const unsigned char *c = (const unsigned char *)raw; *c;) {
        char shown[sizeof "\\u0000"] = "?";
        size_t length = gsq_utf8_length(c);
        if (gsq_control_length(c))
            snprintf(shown, sizeof shown, "\\u%04x", c[length - 1]);
        else
            memcpy(shown, c, length);
        size_t size = strlen(shown);
        if (used + size >= GSQ_ERROR_SIZE)
            break;
        memcpy(text + used, shown, size);
        used += size;
        c += length ? length : 1;
    }
    text[used] = '\0';
}

void gsq_error_set(const char *format, ...)
{
    char text[GSQ_ERROR_SIZE];
    va_list args;
    va_start(args, format);
    format_message(text, format, args);
    va_end(args);
    memcpy(last_error, text, strlen(text) + 1);
}

void gsq_warn(const char *format, ...)
{
    char text[GSQ_ERROR_SIZE];
    va_list args;
    va_start(args, format);
    format_message(text, format, args);
    va_end(args);
    fprintf(stderr, "gradsqueeze: %s\n", text);
}

const char *gsq_last_error(void)
{
    return last_error;
}

const char *gsq_strerror(gsq_status status)
{
    switch (status) {
    case GSQ_OK: return "success";
    case GSQ_ERR_ARGUMENT: return "bad argument";
    case GSQ_ERR_OPTION: return "bad option";
    case GSQ_ERR_MISMATCH: return "the ranks disagree";
    case GSQ_ERR_MEMORY: return "out of memory";
    case GSQ_ERR_MPI: return "MPI failed";
    case GSQ_ERR_IO: return "input or output failed";
    case GSQ_ERR_FORMAT: return "bad data format";
    case GSQ_ERR_TIMEOUT: return "timed out";
    case GSQ_ERR_DEVICE: return "the GPU failed";
    }
    return "unknown status";
}

const char *gsq_version(void)
{
    return PACKAGE_VERSION;
}
