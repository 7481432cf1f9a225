#ifndef GSQ_QUANT_QUANTIZER_H
#define GSQ_QUANT_QUANTIZER_H

#include "quant/calibrator.h"
#include "quant/recipe.h"

enum { GSQ_OWNED_PARAMS, GSQ_OWNED_PRUNE_MASK };

/* One name in one role. */
typedef struct {
    gsq_named named;
    gsq_recipe recipe;
    size_t param_count;
    uint64_t calibrator_version; /* from which the parameters came */
    gsq_sparsity pruning;
    gsq_size_report report; /* empty until the weights have been through the quantizer */
} gsq_quant_layer;

struct gsq_quantizer {
    gsq_rules rules;
    gsq_calibrator calibrator;
    gsq_name_table layers[GSQ_ACTIVATION + 1];
    bool disabled, frozen;
};

#endif
