/* What a quantizer's rules say about one name. */
#ifndef GSQ_QUANT_RECIPE_H
#define GSQ_QUANT_RECIPE_H

#include "base/rules.h"
#include "base/values.h"

#include <gradsqueeze/quant.h>

typedef enum { GSQ_MODE_PTQ, GSQ_MODE_DYNAMIC, GSQ_MODE_STATIC, GSQ_MODE_QAT } gsq_quant_mode;

typedef struct {
    bool active; /* else tensors of this role stay as they are */
    gsq_scheme scheme;
    gsq_quant_mode mode;
    size_t min_size, min_dims; /* of weights */
    gsq_reconstruct_settings reconstruct;
    double sparsity;
    size_t prune_steps;
    bool cache;
} gsq_recipe;

extern const gsq_key gsq_recipe_keys[];

/* Every key and value of every rule, whether or not a name will match it. */
gsq_status gsq_recipe_check(const gsq_rules *rules);

gsq_status gsq_recipe_find(const gsq_rules *rules, gsq_role role, const char *name,
                           gsq_recipe *recipe);

/* As the rules spell it, such as "int4". Returns `text`. */
const char *gsq_scheme_format(const gsq_scheme *scheme, char text[GSQ_VALUE_TEXT_SIZE]);

#endif
