#ifndef GSQ_QUANT_RECONSTRUCT_H
#define GSQ_QUANT_RECONSTRUCT_H

#include "quant/mapping.h"

enum { GSQ_RECONSTRUCT_MAX_WIDTH = 32768 };

/* gsq_reconstruct() with its parameters already chosen. */
gsq_status gsq_reconstruct_mapped(const gsq_source *weights, const gsq_mapping *mapping,
                                  const gsq_tensor *inputs,
                                  const gsq_reconstruct_settings *settings,
                                  gsq_qtensor **quantized);

#endif
