#ifndef GSQ_TOOLS_QUANTIZE_CONVERT_H
#define GSQ_TOOLS_QUANTIZE_CONVERT_H

#include "tools/quantize/files.h"
#include "tools/quantize/report.h"

/* Quantises, restores or copies each tensor, into an output that has its header. */
gsq_status convert_tensors(const model *all, const input_file *input, output_file *output,
                           report *progress);

#endif
