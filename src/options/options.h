/* The options of a context or a stand-alone compressor: parsed once, then asked per tensor name. */
#ifndef GSQ_OPTIONS_OPTIONS_H
#define GSQ_OPTIONS_OPTIONS_H

#include <gradsqueeze/codec.h>

#include <stdbool.h>

typedef struct gsq_options gsq_options;

typedef enum { GSQ_TOPOLOGY_AUTO, GSQ_TOPOLOGY_FLAT } gsq_topology_mode;
typedef enum { GSQ_PROGRESS_AUTO, GSQ_PROGRESS_THREAD, GSQ_PROGRESS_CALLER } gsq_progress_mode;
typedef enum { GSQ_REPORT_ON, GSQ_REPORT_OFF, GSQ_REPORT_ONLY } gsq_report_mode;
typedef enum {
    GSQ_ROLLBACK_AUTO,
    GSQ_ROLLBACK_STEP,
    GSQ_ROLLBACK_CALL,
    GSQ_ROLLBACK_OFF
} gsq_rollback_mode;

enum { GSQ_MAX_PERIOD = 1024 };

/* Keys that only a rule without a glob may set. "Local" ones may differ between ranks. */
typedef struct {
    gsq_simd simd;              /* local; the best available */
    size_t threads;             /* local; 1. `auto` is 0: every core this rank owns */
    size_t host;                /* local; 0. Ranks share memory only if this label is equal */
    bool gpu_staging;           /* local; off */
    gsq_topology_mode topology; /* auto */
    gsq_progress_mode progress; /* auto: a thread if MPI_THREAD_MULTIPLE */
    size_t segment;             /* elements in a message; `auto` is 0 */
    size_t fanout;              /* most ranks that exchange directly; 32, at least 2 */
    double stall, timeout;      /* seconds; 60 and off. `off` is 0 */
    const char *trace;          /* a path, or NULL */
    bool summary;               /* off; sample errors, and print the summary at the end */
    size_t max_names;           /* 1000000 */
    size_t max_state;           /* bytes a rank; `auto` is 0: half the host's memory, shared out */
    gsq_rollback_mode rollback; /* auto: step once a loss scale is declared, else call */
    /* For the drop-in. */
    bool assume_gradients;  /* assume=nothing|gradients */
    size_t period;          /* `auto` is 0 */
    gsq_report_mode report; /* on */
} gsq_context_settings;

typedef enum { GSQ_POLICY_FIXED, GSQ_POLICY_ADAPTIVE, GSQ_POLICY_AUTO } gsq_policy;
typedef enum { GSQ_FEEDBACK_DEFAULT, GSQ_FEEDBACK_OFF, GSQ_FEEDBACK_ON } gsq_feedback;
typedef enum { GSQ_OPTIMIZER_SGD, GSQ_OPTIMIZER_ADAPTIVE } gsq_optimizer;

typedef struct {
    gsq_policy policy;      /* codec=adaptive and codec=auto choose among the codecs */
    const gsq_codec *codec; /* NULL unless the policy is fixed */
    size_t min_size;        /* 4096 */
    gsq_feedback feedback;  /* by default, the codec's own */
    double momentum;        /* 0, below 1 */
    bool nesterov, bias_correction;
    size_t warmup;           /* 0 */
    double clip;             /* `off` is 0 */
    size_t seed;             /* 0 */
    gsq_optimizer optimizer; /* sgd */
    /* adaptive */
    double small;           /* 1e-6: magnitudes below it count as small */
    double topk_share;      /* 0.8 */
    double onebit_variance; /* 1e-4 */
    double onebit_largest;  /* 0.1 */
    double int8_variance;   /* 0.01 */
    size_t interval;        /* 8: steps between looks at a tensor */
    /* auto */
    double error; /* 0.05: budget for the relative L2 error of a step's result */
} gsq_tensor_settings;

/* The three places that options come from, in the order they apply. Each may be NULL. */
typedef struct {
    const char *argument;
    const char *file_path, *file_text; /* GSQ_CONFIG */
    const char *variable;              /* GSQ_OPTIONS */
} gsq_option_sources;

/* Not allowed if the argument says env=off. */
gsq_status gsq_options_use_environment(const char *argument, bool *allowed);

/* Reads an options file as UTF-8 text, which the caller frees. */
gsq_status gsq_options_read_file(const char *path, char **text);

/* Loads the plug-ins they name, and checks every rule, so that later queries cannot fail. */
gsq_status gsq_options_parse(const gsq_option_sources *sources, gsq_options **options);

/* The same, from an argument and this process's own environment. */
gsq_status gsq_options_load(const char *argument, gsq_options **options);
void gsq_options_free(gsq_options *options);

const gsq_context_settings *gsq_options_context(const gsq_options *options);

/* A NULL name, here and below, gets the rules without a glob. The globs that match a name are
 * marked, from any thread. */
void gsq_options_tensor(const gsq_options *options, const char *name, gsq_tensor_settings *out);

/* The values of a codec's own keys for a tensor, whichever codec the rules gave it. They are always
 * in range: a value that suits only other codecs is passed over. */
void gsq_options_codec(const gsq_options *options, const char *name, const gsq_codec *codec,
                       double values[GSQ_CODEC_MAX_OPTIONS]);

/* Refuses settings that are each in range, but that together would ruin this tensor. Parsing has
 * checked the rules without a glob. */
gsq_status gsq_options_check_tensor(const gsq_options *options, const char *name,
                                    const gsq_tensor_settings *settings);

/* One line that parses back to the same settings. Spellings of the same settings give the same
 * text, and local keys are left out, so ranks can compare it. A plug-in's path is local; a closing
 * comment gives the version of each of its codecs in use. */
const char *gsq_options_text(const gsq_options *options);
size_t gsq_options_rules_length(const gsq_options *options); /* of that text, before the comment */

/* Gives `next` the context-wide settings of `current`; fails if it writes out a different one. */
gsq_status gsq_options_inherit(gsq_options *next, const gsq_options *current);

/* When `next` replaces `options`: gives it the aliases, and the marks of the globs that it keeps.
 */
void gsq_options_hand_over(gsq_options *options, gsq_options *next);

/* Whether some rule sets momentum, or a codec that implies it. */
bool gsq_options_have_momentum(const gsq_options *options);

/* Each prints at most one warning, and returns whether it did. The first is of the globs that are
 * neither marked nor `exempt`, which may be NULL; the second is of those that `next` lacks too. */
bool gsq_options_warn_unmatched(const gsq_options *options, bool (*exempt)(const char *glob));
bool gsq_options_warn_dropped(const gsq_options *options, const gsq_options *next);
/* Of the keys that belong to a codec, policy or feature that is not in use. */
bool gsq_options_warn_unread(const gsq_options *options, bool in_dropin);

#endif
