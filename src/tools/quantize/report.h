/* The table on standard output, and the progress on standard error if that is a terminal. */
#ifndef GSQ_TOOLS_QUANTIZE_REPORT_H
#define GSQ_TOOLS_QUANTIZE_REPORT_H

#include "tools/quantize/model.h"

typedef struct {
    double signal, noise; /* sums of squares */
    double largest;
} tensor_error;

typedef struct {
    const model *all;
    bool quiet, live;
    uint64_t total, done; /* bytes of the plain model */
    int shown;            /* the percentage on the terminal, or -1 */
} report;

void report_begin(report *out, const model *all, bool quiet);
void report_advance(report *out, uint64_t plain_bytes);
void report_tensor(report *out, const model_tensor *tensor, const tensor_error *error);
gsq_status report_end(report *out, uint64_t input_size, uint64_t output_size);
void report_hide_progress(report *out);

#endif
