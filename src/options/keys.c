#include "options/keys.h"

#include <float.h>

#define TENSOR(field, kind, value)                                                                 \
    .name = #field, GSQ_FIELD(gsq_tensor_settings, field), .type = GSQ_VALUE_##kind,               \
    .initial = (value)
#define CONTEXT(field, kind, value)                                                                \
    .name = #field, GSQ_FIELD(gsq_context_settings, field), .type = GSQ_VALUE_##kind,              \
    .initial = (value)
#define ANY GSQ_VALUE_MAX_INTEGER

const gsq_key gsq_tensor_keys[] = {
    {.name = "codec",
     .type = GSQ_VALUE_TEXT,
     .initial = "int8",
     .help = "a codec's name, adaptive or auto"},
    {TENSOR(min_size, INTEGER, "4096"), .max = ANY,
     .help = "tensors with fewer elements are reduced exactly"},
    {TENSOR(feedback, CHOICE, "auto"), .words = "auto|off|on",
     .help = "error feedback; auto is the codec's own default"},
    {TENSOR(momentum, REAL, "0"), .max = 1, .below_max = true,
     .help = "momentum applied by the library; the optimizer must then use none"},
    {TENSOR(nesterov, SWITCH, "off"), .help = "Nesterov's form of that momentum"},
    {TENSOR(bias_correction, SWITCH, "off"), .help = "divide that momentum by 1 - momentum^step"},
    {TENSOR(warmup, INTEGER, "0"), .max = ANY,
     .help = "steps over which a sparse ratio falls from 25%; exact steps for other codecs"},
    {TENSOR(clip, REAL, "off"), .max = DBL_MAX, .words = "off",
     .help = "limit on the L2 norm of this rank's input to a call"},
    {TENSOR(seed, INTEGER, "0"), .max = ANY, .help = "seed of the codecs' random numbers"},
    {TENSOR(optimizer, CHOICE, "sgd"), .words = "sgd|adaptive",
     .help = "adaptive, or a name such as adamw, keeps auto and adaptive to codecs that suit it, "
             "and warns of others"},
    {TENSOR(allgather, CHOICE, "none"), .words = "none|bf16|fp16|int8|int4",
     .help = "the codec of an all-gather, such as that of FSDP's weights"},
    {TENSOR(small, REAL, "1e-06"), .max = DBL_MAX,
     .help = "adaptive: magnitudes below this count as small"},
    {TENSOR(topk_share, REAL, "0.8"), .max = 1,
     .help = "adaptive: topk above this share of small values"},
    {TENSOR(onebit_variance, REAL, "0.0001"), .max = DBL_MAX,
     .help = "adaptive: onebit needs a variance below this"},
    {TENSOR(onebit_largest, REAL, "0.1"), .max = DBL_MAX,
     .help = "adaptive: onebit needs all magnitudes below this"},
    {TENSOR(int8_variance, REAL, "0.01"), .max = DBL_MAX,
     .help = "adaptive: int8 below this variance, else fp16"},
    {TENSOR(interval, INTEGER, "8"), .min = 1, .max = ANY,
     .help = "adaptive: steps between looks at a tensor"},
    {TENSOR(error, REAL, "0.05"), .max = 10,
     .help = "auto: budget for the relative L2 error of a step's result"},
    {0}};

const gsq_key gsq_context_keys[] = {
    {CONTEXT(topology, CHOICE, "auto"), .words = "auto|flat",
     .help = "flat treats every rank as a host of its own"},
    {CONTEXT(progress, CHOICE, "auto"), .words = "auto|thread|caller",
     .help = "who advances non-blocking calls; auto is a thread under MPI_THREAD_MULTIPLE"},
    {CONTEXT(segment, INTEGER, "auto"), .min = 1, .max = 1 << 26, .words = "auto",
     .help = "elements in a message"},
    {CONTEXT(fanout, INTEGER, "32"), .min = 2, .max = 1 << 20,
     .help = "most ranks that exchange directly"},
    {CONTEXT(stall, SECONDS, "60"), .max = 1e9, .words = "off",
     .help = "warn when a call has waited this long"},
    {CONTEXT(timeout, SECONDS, "off"), .max = 1e9, .words = "off",
     .help = "fail when a call has waited this long"},
    {CONTEXT(trace, TEXT, NULL), .help = "path for a trace of the calls"},
    {CONTEXT(summary, SWITCH, "off"), .help = "sample errors, and print a summary at the end"},
    {CONTEXT(max_names, INTEGER, "1000000"), .min = 1, .max = ANY,
     .help = "most tensor names in a context"},
    {CONTEXT(max_state, BYTES, "auto"), .min = 1, .max = ANY, .words = "auto",
     .help = "most state on a rank; auto shares out half the host's memory"},
    {CONTEXT(rollback, CHOICE, "auto"), .words = "auto|step|call|off",
     .help = "how much of a step with Inf or NaN is undone; step doubles the state, and auto is "
             "step with a loss scale, else call"},
    {.name = "assume",
     GSQ_FIELD(gsq_context_settings, assume_gradients),
     .type = GSQ_VALUE_CHOICE,
     .initial = "nothing",
     .words = "nothing|gradients",
     .help = "drop-in: gradients skips the check that a sum is a gradient"},
    {CONTEXT(period, INTEGER, "auto"), .min = 1, .max = GSQ_MAX_PERIOD, .words = "auto",
     .help = "drop-in: sums of at least min_size elements in one training step"},
    {CONTEXT(report, CHOICE, "on"), .words = "on|off|only",
     .help = "only changes no result, and reports whether compression would help; off silences "
             "the drop-in's report"},
    {CONTEXT(report_file, TEXT, NULL),
     .help = "path for JSON of the drop-in's report, or of the PyTorch hook's under report=only"},
    {0}};

const gsq_key gsq_local_keys[] = {
    {CONTEXT(simd, CHOICE, "auto"), .words = "scalar|avx2|avx512|neon|auto",
     .help = "instruction set; auto is the best available"},
    {CONTEXT(threads, INTEGER, "1"), .min = 1, .max = 1024, .words = "auto",
     .help = "threads that encode and decode; auto is every core this rank owns"},
    {CONTEXT(gpu_staging, SWITCH, "off"),
     .help = "take all GPU tensors through host memory, and use no GPU kernels"},
    {CONTEXT(host, INTEGER, "0"), .max = INT32_MAX,
     .help = "ranks share memory only if this label is equal"},
    {.name = "plugin",
     .type = GSQ_VALUE_TEXT,
     .help = "a shared object with more codecs; may be repeated"},
    {.name = "env",
     .type = GSQ_VALUE_SWITCH,
     .initial = "on",
     .help = "off, in the options argument, ignores GSQ_CONFIG and GSQ_OPTIONS"},
    {0}};

const char *gsq_choice_name(gsq_policy policy, const gsq_codec *codec)
{
    if (policy == GSQ_POLICY_FIXED)
        return codec->name;
    return policy == GSQ_POLICY_ADAPTIVE ? "adaptive" : "auto";
}
