/* The table on standard output, and the progress on standard error if that is a terminal. */
#ifndef GSQ_TOOLS_QUANTIZE_REPORT_H
#define GSQ_TOOLS_QUANTIZE_REPORT_H

#include "tools/quantize/model.h"

typedef struct {
    double signal, noise; /* sums of squares */
    double largest;
} tensor_error;

typedef struct {
    bool restoring, quiet, live;
    size_t tensors, quantised;
    uint64_t total, done; /* bytes of the plain model */
    uint64_t input_size, output_size;
    int shown; /* the percentage on the terminal, or -1 */
} report;

report report_make(bool restoring, bool quiet);

/* Counts a file's tensors, before the first is converted. */
void report_expect(report *out, const model *all);
void report_begin(const report *out);
void report_advance(report *out, uint64_t plain_bytes);
void report_tensor(report *out, const model_tensor *tensor, const tensor_error *error);
void report_file(report *out, uint64_t input_size, uint64_t output_size);
gsq_status report_end(const report *out);
void report_hide_progress(report *out);

#endif
