/* A model as both of its files see it: the plain one, and the packed one in which each quantised
 * tensor has become up to three parts. docs/gsq-quantize.md specifies the latter. */
#ifndef GSQ_TOOLS_QUANTIZE_MODEL_H
#define GSQ_TOOLS_QUANTIZE_MODEL_H

#include "base/rules.h"
#include "tools/quantize/header.h"

#include <gradsqueeze/quant.h>

#define OWN_PREFIX "gsq-quantize."
#define VERSION_KEY OWN_PREFIX "version"
#define SEPARATOR_KEY OWN_PREFIX "separator"
#define TENSOR_PREFIX OWN_PREFIX "tensor."
#define FORMAT_VERSION "1"

typedef enum { PART_CODES, PART_SCALES, PART_ZERO_POINTS, PARTS } part_kind;
extern const char *const part_names[PARTS];
extern const char *const code_type_names[GSQ_QUANT_FP16 + 1];
extern const char *const granularity_names[GSQ_PER_GROUP + 1];

typedef struct {
    uint64_t offset, bytes;
} file_span;

typedef struct {
    tensor_entry plain; /* owns its name if the model is being restored */
    bool quantised;
    gsq_scheme scheme;
    file_span parts[PARTS]; /* absent if of 0 bytes; a tensor that is kept is all in the first */
} model_tensor;

typedef struct {
    bool restoring;
    model_tensor *tensors; /* sorted by name */
    size_t count;
    size_t kept_scales; /* of the input's own quantised weights, that the rules would have taken */
    char *separator;    /* between a tensor's name and its part's */
} model;

/* What the plan for one shard must know of all. Starts as {0}. */
typedef struct {
    uint64_t largest;   /* tensor, in bytes */
    size_t underscores; /* after the separator's dot, to keep parts apart from other tensors */
    bool has_codes;
} model_facts;

void model_inspect(const file_header *header, model_facts *facts);

/* What to make of a plain file that has been inspected. Its header must outlive the model. */
gsq_status model_plan(const file_header *header, const gsq_rules *rules, const model_facts *facts,
                      model *planned);

/* What a packed file holds. Like model_plan, it needs model_free also after a failure. */
gsq_status model_read(const file_header *header, model *found);
void model_free(model *old);

/* Refuses bad rules, and keys that need training or sample inputs. */
gsq_status model_check_rules(const gsq_rules *rules);

bool entry_is_quantisable(const tensor_entry *entry);

/* Without data. The entry must be quantisable. */
gsq_tensor entry_as_tensor(const tensor_entry *entry);

/* The sizes of the parts of `tensor`, which has `count` elements. Leaves their offsets alone. */
gsq_status parts_measure(const gsq_tensor *tensor, size_t count, const gsq_scheme *scheme,
                         file_span parts[PARTS]);

/* A part as an entry of the packed file, under the tensor's own name. */
tensor_entry part_as_entry(const model_tensor *tensor, part_kind part);

uint64_t packed_bytes(const model_tensor *tensor);

bool has_prefix(const char *text, const char *prefix);

#endif
