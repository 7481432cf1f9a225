/* Quantising tensors and whole models. Needs no MPI.
 *
 * A value x is stored as the code q = clamp(round(x / scale) + zero_point), and comes back as
 * (q - zero_point) * scale, so zero is always exact. Tensors may have any gsq_dtype. One that holds
 * NaN or Inf is refused by name, and a failed call changes neither objects nor outputs.
 *
 * Start settings from their _INIT macro; NULL means the same. Set `size` in a struct that a call
 * fills. Objects are used by one thread at a time. A _destroy call sets the pointer to NULL.
 */
#ifndef GRADSQUEEZE_QUANT_H
#define GRADSQUEEZE_QUANT_H

#include <gradsqueeze/types.h>

#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gsq_qtensor gsq_qtensor;
typedef struct gsq_calibrator gsq_calibrator;
typedef struct gsq_scaler gsq_scaler;
typedef struct gsq_quantizer gsq_quantizer;

/* ---- Schemes ---- */

typedef enum { GSQ_QUANT_INT, GSQ_QUANT_UINT, GSQ_QUANT_FP16 } gsq_quant_type;
typedef enum { GSQ_PER_TENSOR, GSQ_PER_CHANNEL, GSQ_PER_GROUP } gsq_granularity;
typedef enum {
    GSQ_RANGE_MINMAX,
    GSQ_RANGE_PERCENTILE,
    GSQ_RANGE_ENTROPY, /* least KL divergence */
    GSQ_RANGE_MSE,
    GSQ_RANGE_COSINE,
    GSQ_RANGE_AVERAGE /* a calibrator's moving average; for one tensor, the same as MINMAX */
} gsq_range_method;

typedef struct {
    size_t size;
    gsq_quant_type type; /* FP16 has no parameters, and ignores the other fields */
    int bits;            /* 1 to 16; from 2 if symmetric */
    int symmetric;       /* the zero point is the middle code: 0 for INT */
    gsq_granularity per; /* which values share parameters */
    int axis;            /* of the channels; negative counts from the last */
    gsq_range_method method;
    size_t group;      /* consecutive values in a row of the tensor, seen as shape[0] x the rest */
    double percentile; /* 50 to 100: the share of values that the range keeps */
} gsq_scheme;

#define GSQ_SCHEME_INIT                                                                            \
    {                                                                                              \
        sizeof(gsq_scheme), GSQ_QUANT_INT, 8, 1, GSQ_PER_TENSOR, 0, GSQ_RANGE_MINMAX, 64, 99.99    \
    }

typedef struct {
    float scale; /* positive, finite and not denormal */
    int32_t zero_point;
} gsq_qparam;

/* Calls that hand out parameters take the room at `params` in *count, and set it to their number.
 * With NULL params they only give the number. */
GSQ_API gsq_status gsq_choose_params(const gsq_tensor *tensor, const gsq_scheme *scheme,
                                     gsq_qparam *params, size_t *count);

/* ---- Quantised tensors ---- */

/* With NULL params, they are chosen by the scheme's method. */
GSQ_API gsq_status gsq_quantize(const gsq_tensor *tensor, const gsq_scheme *scheme,
                                const gsq_qparam *params, size_t count, gsq_qtensor **quantized);

/* Fills out->data. `out` has the same shape and any type; values beyond that type saturate. */
GSQ_API gsq_status gsq_dequantize(const gsq_qtensor *quantized, const gsq_tensor *out);
GSQ_API void gsq_qtensor_destroy(gsq_qtensor **quantized);

/* All that a quantised tensor stores. Codes follow each other without padding, lowest bit first,
 * in two's complement for INT. Zero points are packed in the same way. */
typedef struct {
    size_t size;
    const gsq_scheme *scheme;
    gsq_tensor original; /* name, type and shape; no data */
    const void *codes;
    size_t code_bytes;
    const float *scales;
    size_t scale_count;
    const void *zero_points;
    size_t zero_point_bytes; /* 0 if symmetric */
    size_t bytes;            /* of the three arrays together */
    double ratio;            /* the original's bytes over those; 1 if it is empty */
} gsq_qtensor_parts;

/* The pointers stay valid while the tensor lives. */
GSQ_API gsq_status gsq_qtensor_get_parts(const gsq_qtensor *quantized, gsq_qtensor_parts *parts);

/* Copies parts, ignoring bytes and ratio. Parts that do not fit together are GSQ_ERR_FORMAT. */
GSQ_API gsq_status gsq_qtensor_from_parts(const gsq_qtensor_parts *parts, gsq_qtensor **quantized);

/* ---- Metrics ---- */

typedef struct {
    size_t size;
    double mse, max_error;
    double snr; /* in dB; infinite without error */
    double cosine;
    double kl;       /* in nats, between histograms of 64 bins over the original's range */
    double sparsity; /* the share of zeros in the approximation */
} gsq_metrics;

GSQ_API gsq_status gsq_compare(const gsq_tensor *original, const gsq_tensor *approximation,
                               gsq_metrics *metrics);

/* The same, with what gsq_dequantize gives in the original's type. */
GSQ_API gsq_status gsq_qtensor_compare(const gsq_tensor *original, const gsq_qtensor *quantized,
                                       gsq_metrics *metrics);

/* ---- Calibration: statistics of named tensors, batch by batch, in 33 KiB a name ---- */

#define GSQ_NO_AXIS 0x7fff
#define GSQ_AVERAGE_RATE 0.01

typedef struct {
    size_t size;
    uint64_t batches, count, zeros;
    double min, max, average_min, average_max, mean, variance;
    double entropy; /* of the histogram, in bits */
    size_t channels;
    const float *channel_min, *channel_max;
    size_t bins;
    const uint64_t *histogram; /* of the values other than zero */
    double histogram_start, bin_width;
} gsq_observation; /* its pointers are valid until the calibrator changes */

/* `rate`, above 0 and at most 1, is the weight of a new batch in the moving averages. */
GSQ_API gsq_status gsq_calibrator_create(double rate, gsq_calibrator **calibrator);
GSQ_API void gsq_calibrator_destroy(gsq_calibrator **calibrator);

/* Unless `axis` is GSQ_NO_AXIS, also keeps the range of each channel along it. A name keeps
 * its first axis and number of channels. */
GSQ_API gsq_status gsq_calibrator_observe(gsq_calibrator *calibrator, const gsq_tensor *batch,
                                          int axis);
GSQ_API gsq_status gsq_calibrator_get(const gsq_calibrator *calibrator, const char *name,
                                      gsq_observation *observation);
GSQ_API gsq_status gsq_calibrator_percentile(const gsq_calibrator *calibrator, const char *name,
                                             double percentile, double *value);

/* Per tensor by any method, or by MINMAX per channel of the axis that was observed. */
GSQ_API gsq_status gsq_calibrator_params(const gsq_calibrator *calibrator, const char *name,
                                         const gsq_scheme *scheme, gsq_qparam *params,
                                         size_t *count);

/* What a per-tensor scheme would do to the values seen, estimated from their histogram. */
GSQ_API gsq_status gsq_calibrator_metrics(const gsq_calibrator *calibrator, const char *name,
                                          const gsq_scheme *scheme, gsq_metrics *metrics);

/* The index-th name by first use, or NULL past the last. Valid until a merge or clear. */
GSQ_API const char *gsq_calibrator_name(const gsq_calibrator *calibrator, size_t index);

/* Forgets one name, or all if it is NULL. */
GSQ_API void gsq_calibrator_clear(gsq_calibrator *calibrator, const char *name);

/* Adds what `from` has seen. gradsqueeze/quant_mpi.h does this across ranks. */
GSQ_API gsq_status gsq_calibrator_merge(gsq_calibrator *into, const gsq_calibrator *from);

/* ---- Dynamic scaling: one scale per name that follows the data slowly ---- */

typedef struct {
    size_t size;
    double rate;      /* of the moving averages of the range */
    uint64_t warmup;  /* steps of a name during which its first scale stands */
    double tolerance; /* the scale moves when it is off by more than this share */
    double max_step;  /* and by at most this share a step */
    double margin;    /* outliers lie more than this share of the averaged range outside it */
} gsq_scaler_settings;

#define GSQ_SCALER_INIT                                                                            \
    {                                                                                              \
        sizeof(gsq_scaler_settings), GSQ_AVERAGE_RATE, 100, 0.1, 0.05, 0.1                         \
    }

typedef struct {
    size_t size;
    gsq_qparam param;
    uint64_t steps;
    double average_min, average_max;
    double outliers; /* their share of the last batch */
} gsq_scaler_state;

/* The scheme is per tensor; its method is not used. */
GSQ_API gsq_status gsq_scaler_create(const gsq_scheme *scheme, const gsq_scaler_settings *settings,
                                     gsq_scaler **scaler);
GSQ_API void gsq_scaler_destroy(gsq_scaler **scaler);
GSQ_API gsq_status gsq_scaler_update(gsq_scaler *scaler, const gsq_tensor *batch);
GSQ_API gsq_status gsq_scaler_get(const gsq_scaler *scaler, const char *name,
                                  gsq_scaler_state *state);

/* ---- Training and reconstruction ---- */

/* Quantises and dequantises into `out`, which is like tensor->data and may be it. `mask` is NULL,
 * or gets a byte per value: 0 where it was clipped, else 1. */
GSQ_API gsq_status gsq_fake_quantize(const gsq_tensor *tensor, const gsq_scheme *scheme,
                                     const gsq_qparam *params, size_t count, void *out,
                                     uint8_t *mask);

/* The straight-through gradient: zeroes `gradient` where the mask is 0. NaN and Inf may pass. */
GSQ_API gsq_status gsq_fake_quantize_backward(const gsq_tensor *gradient, const uint8_t *mask);

/* For each row of logits (the last axis): weight * KL(softmax(teacher / T) || softmax(student /
 * T)). `gradient`, like student->data, gets that of the losses' sum. Either output may be NULL. */
GSQ_API gsq_status gsq_distill_loss(const gsq_tensor *teacher, const gsq_tensor *student,
                                    double temperature, double weight, double *losses,
                                    void *gradient);

typedef struct {
    size_t size;
    size_t iterations;    /* for each block */
    double learning_rate; /* in quantisation steps */
    size_t block;         /* inputs whose weights are learnt together */
} gsq_reconstruct_settings;

#define GSQ_RECONSTRUCT_INIT                                                                       \
    {                                                                                              \
        sizeof(gsq_reconstruct_settings), 500, 0.2, 128                                            \
    }

/* gsq_quantize, with the rounding that keeps inputs x weights' closest. Weights are outputs x K,
 * and inputs are samples x K, with K up to 32768. Weights that are zero stay so. */
GSQ_API gsq_status gsq_reconstruct(const gsq_tensor *weights, const gsq_tensor *inputs,
                                   const gsq_scheme *scheme,
                                   const gsq_reconstruct_settings *settings,
                                   gsq_qtensor **quantized);

typedef struct {
    size_t size;
    double damping;        /* added to the Hessian's diagonal, as a share of its median */
    gsq_dtype scale_dtype; /* holds every scale exactly */
    /* For an asymmetric scheme: every zero point is the middle code or the one below it. A format
     * without zero points stores the latter as a negative scale, with the codes reversed. */
    int mirror;
} gsq_gptq_settings;

#define GSQ_GPTQ_INIT                                                                              \
    {                                                                                              \
        sizeof(gsq_gptq_settings), 0.1, GSQ_F32, 0                                                 \
    }

/* gsq_quantize for a large layer, with each rounding error made up for by the weights not yet
 * rounded (GPTQ). Weights W are outputs x K. For inputs X of samples x K, `hessian` is X'X. The
 * layer is fitted to the outputs XW', or with `drift` = (Y - XW')'X to other outputs Y. The scheme
 * is per group or per channel of axis 0, by MINMAX or MSE. `error` is NULL, or gets the error that
 * rounding adds to the outputs, as a share of their norm, by the damped Hessian.
 *
 * Loads liblapack.so.3, or the library that GSQ_LAPACK names; without it, fails with GSQ_ERR_IO. */
GSQ_API gsq_status gsq_gptq(const gsq_tensor *weights, const gsq_tensor *hessian,
                            const gsq_tensor *drift, const gsq_scheme *scheme,
                            const gsq_gptq_settings *settings, gsq_qtensor **quantized,
                            double *error);

/* ---- Whole models, by rules such as "int8, mode=static; fc*: int4, scale=mse; head.*: none" ----
 */

typedef enum { GSQ_WEIGHT, GSQ_ACTIVATION } gsq_role;

GSQ_API gsq_status gsq_quantizer_create(const char *options, gsq_quantizer **quantizer);
GSQ_API void gsq_quantizer_destroy(gsq_quantizer **quantizer);

/* Quantises one tensor of weights, by reconstruction unless `inputs` is NULL. *quantized becomes
 * NULL if the rules leave the tensor as it is. */
GSQ_API gsq_status gsq_quantizer_weights(gsq_quantizer *quantizer, const gsq_tensor *weights,
                                         const gsq_tensor *inputs, gsq_qtensor **quantized);

/* The same for n tensors. `inputs` is NULL, or holds n pointers that may be NULL. */
GSQ_API gsq_status gsq_quantizer_model(gsq_quantizer *quantizer, const gsq_tensor *weights,
                                       const gsq_tensor *const *inputs, size_t n,
                                       gsq_qtensor **quantized);

/* Where mode=static and mode=qat look up activations; for observing, merging and clearing. It
 * belongs to the quantizer. */
GSQ_API gsq_calibrator *gsq_quantizer_calibrator(gsq_quantizer *quantizer);

/* gsq_fake_quantize by the rules; a plain copy where they or gsq_quantizer_enable say so. */
GSQ_API gsq_status gsq_quantizer_forward(gsq_quantizer *quantizer, gsq_role role,
                                         const gsq_tensor *tensor, void *out, uint8_t *mask);

/* Switches gsq_quantizer_forward's rounding; on at first. */
GSQ_API void gsq_quantizer_enable(gsq_quantizer *quantizer, int on);

/* While frozen, every name keeps the parameters that it last used, or else the first that it gets.
 * With cache=off, only the ranges that mode=qat observes are held. */
GSQ_API void gsq_quantizer_freeze(gsq_quantizer *quantizer, int on);

/* Fails with GSQ_ERR_OPTION if a rule's glob matches none of the n names, as a misspelt one does.
 */
GSQ_API gsq_status gsq_quantizer_check_globs(const gsq_quantizer *quantizer,
                                             const char *const *names, size_t n);

/* The parameters that a name last used. */
GSQ_API gsq_status gsq_quantizer_params(const gsq_quantizer *quantizer, gsq_role role,
                                        const char *name, gsq_qparam *params, size_t *count);

typedef struct {
    size_t size;
    uint64_t steps, count, pruned;
    uint64_t zeros;  /* pruned or not */
    double sparsity; /* zeros / count */
} gsq_sparsity;

/* One step of pruning towards the rules' sparsity, in place. Call it after each update of the
 * weights: unless cache=off, it also zeroes those pruned earlier. `sparsity` may be NULL. */
GSQ_API gsq_status gsq_quantizer_prune(gsq_quantizer *quantizer, const gsq_tensor *weights,
                                       gsq_sparsity *sparsity);

typedef struct {
    size_t size;
    uint64_t tensors, quantized;
    uint64_t original_bytes, bytes;
    double ratio;
} gsq_size_report;

/* Of the weights of one name as last quantised, or of all if it is NULL. */
GSQ_API gsq_status gsq_quantizer_size(const gsq_quantizer *quantizer, const char *name,
                                      gsq_size_report *report);

/* A table of each tensor's format and size. */
GSQ_API gsq_status gsq_quantizer_print(const gsq_quantizer *quantizer, FILE *out);

#ifdef __cplusplus
}
#endif

#endif
