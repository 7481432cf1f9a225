/* Converts one file, or a folder of shards. */
#ifndef GSQ_TOOLS_QUANTIZE_JOB_H
#define GSQ_TOOLS_QUANTIZE_JOB_H

#include "base/rules.h"

#include <stdbool.h>

typedef struct {
    const char *input, *output;
    const gsq_rules *rules;
    bool restore, quiet;
} job_settings;

gsq_status job_run(const job_settings *settings);

#endif
