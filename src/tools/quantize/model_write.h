#ifndef GSQ_TOOLS_QUANTIZE_MODEL_WRITE_H
#define GSQ_TOOLS_QUANTIZE_MODEL_WRITE_H

#include "tools/quantize/files.h"
#include "tools/quantize/model.h"

/* Gives the tensors their places in the output, writes its header with the metadata of `source`,
 * and reserves the space for the rest. */
gsq_status model_write_header(model *all, const file_header *source, output_file *output);

#endif
