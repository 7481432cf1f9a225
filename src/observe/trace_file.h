#ifndef GSQ_OBSERVE_TRACE_FILE_H
#define GSQ_OBSERVE_TRACE_FILE_H

#include <gradsqueeze/types.h>

#include <stdio.h>

/* Opens `path`, or else the first of NAME.1.EXT, NAME.2.EXT, ... that is free: not locked by
 * a live context of any process, and not written by an earlier one of this process. It then holds
 * the start of a JSON object, up to a comma. */
gsq_status gsq_trace_file_open(const char *path, FILE **file);

#endif
