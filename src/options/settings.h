/* What options resolve to: the settings of a context, and those of one tensor. */
#ifndef GSQ_OPTIONS_SETTINGS_H
#define GSQ_OPTIONS_SETTINGS_H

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
    bool assume_gradients;   /* assume=nothing|gradients */
    size_t period;           /* `auto` is 0 */
    gsq_report_mode report;  /* on */
    const char *report_file; /* a path, or NULL */
} gsq_context_settings;

typedef enum { GSQ_POLICY_FIXED, GSQ_POLICY_ADAPTIVE, GSQ_POLICY_AUTO } gsq_policy;
typedef enum { GSQ_FEEDBACK_DEFAULT, GSQ_FEEDBACK_OFF, GSQ_FEEDBACK_ON } gsq_feedback;
typedef enum { GSQ_OPTIMIZER_SGD, GSQ_OPTIMIZER_ADAPTIVE } gsq_optimizer;
typedef enum {
    GSQ_ALLGATHER_NONE,
    GSQ_ALLGATHER_BF16,
    GSQ_ALLGATHER_FP16,
    GSQ_ALLGATHER_INT8,
    GSQ_ALLGATHER_INT4
} gsq_allgather_codec;

typedef struct {
    gsq_policy policy;      /* codec=adaptive and codec=auto choose among the codecs */
    const gsq_codec *codec; /* NULL unless the policy is fixed */
    size_t min_size;        /* 4096 */
    gsq_feedback feedback;  /* by default, the codec's own */
    double momentum;        /* 0, below 1 */
    bool nesterov, bias_correction;
    size_t warmup;                 /* 0 */
    double clip;                   /* `off` is 0 */
    size_t seed;                   /* 0 */
    gsq_optimizer optimizer;       /* sgd */
    gsq_allgather_codec allgather; /* none */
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

#endif
