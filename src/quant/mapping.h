/* A scheme applied to one tensor: its layout and all its parameters. */
#ifndef GSQ_QUANT_MAPPING_H
#define GSQ_QUANT_MAPPING_H

#include "quant/scheme.h"
#include "quant/source.h"

typedef struct {
    gsq_scheme scheme;
    gsq_param_layout layout;
    float *scale, *zero; /* layout.params of each */
} gsq_mapping;

/* Takes the parameters given or, with NULL, chooses them. On failure there is nothing to free. */
gsq_status gsq_mapping_make(const gsq_source *source, const gsq_scheme *scheme,
                            const gsq_qparam *params, size_t count, gsq_mapping *mapping);

/* With parameters still to be set. */
gsq_status gsq_mapping_alloc(const gsq_scheme *scheme, const gsq_param_layout *layout,
                             gsq_mapping *mapping);
void gsq_mapping_free(gsq_mapping *mapping);

gsq_status gsq_mapping_check_scale(const char *name, size_t index, float scale, gsq_status failure);

/* The protocol of gsq_choose_params(): checks the room, and sets *count. */
gsq_status gsq_params_reserve(const gsq_qparam *params, size_t *count, size_t needed);
gsq_status gsq_mapping_export(const gsq_mapping *mapping, gsq_qparam *params, size_t *count);

/* The grid of the elements from `at` on. Lowers *length to the number that it holds for. */
gsq_quant_grid gsq_mapping_grid(const gsq_mapping *mapping, size_t at, size_t *length);

/* The smallest and largest value under each of a layout's parameters. */
gsq_status gsq_param_layout_bounds(const gsq_param_layout *layout, const gsq_source *source,
                                   float *low, float *high);

/* An error unless the values are finite and, for fp16, stay so. */
gsq_status gsq_mapping_check_values(const gsq_mapping *mapping, const gsq_source *source);

/* gsq_fake_quantize(). */
gsq_status gsq_mapping_snap(const gsq_mapping *mapping, const gsq_source *source, void *out,
                            uint8_t *mask);

#endif
